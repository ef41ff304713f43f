"""The parts of a JSON patch. Each first tests what it rests on, so that nobody else's write is lost."""

from typing import Any

from reconciler.model.marks import MOVE, UndoRecord
from reconciler.wire.marks import write_undo_record

Raw = dict[str, Any]
Patch = list[Raw]


def require(path: str, value: object) -> Raw:
    return {"op": "test", "path": path, "value": value}


def metadata_path(section: str, key: str) -> str:
    return f"/metadata/{section}/{key.replace('/', '~1')}"


def set_undo_record(raw: Raw, record: UndoRecord | None) -> Patch:
    """The operations that write the record, or with None remove it."""
    annotations, path = raw["metadata"].get("annotations"), metadata_path("annotations", MOVE)
    if record is None:
        present = MOVE in (annotations or {})
        return [require(path, annotations[MOVE]), {"op": "remove", "path": path}] if present else []
    text = write_undo_record(record)
    if annotations:
        return [{"op": "add", "path": path, "value": text}]
    return [
        require("/metadata/annotations", None),
        {"op": "add", "path": "/metadata/annotations", "value": {MOVE: text}},
    ]
