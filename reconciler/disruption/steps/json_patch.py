"""The parts of a JSON patch. Each first tests what it rests on, so that nobody else's write is lost."""

from collections.abc import Mapping
from typing import Any

from reconciler.model.marks import MOVE, UndoRecord
from reconciler.wire.marks import write_undo_record

Raw = dict[str, Any]
Patch = list[Raw]


def require(path: str, value: object) -> Raw:
    return {"op": "test", "path": path, "value": value}


def metadata_path(section: str, key: str) -> str:
    return f"/metadata/{section}/{key.replace('/', '~1')}"


def remove(raw: Raw, section: str, *keys: str) -> Patch:
    """The operations that remove those of these labels or annotations that the object has."""
    patch, present = [], raw["metadata"].get(section) or {}
    for key in keys:
        if key in present:
            path = metadata_path(section, key)
            patch += [require(path, present[key]), {"op": "remove", "path": path}]
    return patch


def set_annotations(values: Mapping[str, str]) -> Patch:
    """The operations that set annotations. They must follow those that write the undo record."""
    return [
        {"op": "add", "path": metadata_path("annotations", key), "value": value}
        for key, value in values.items()
    ]


def set_undo_record(raw: Raw, record: UndoRecord) -> Patch:
    """The operations that write the record, on an object that may have no annotations yet."""
    if raw["metadata"].get("annotations"):
        return set_annotations({MOVE: write_undo_record(record)})
    return add_first_undo_record(False, record)


def add_first_undo_record(has_annotations: bool, record: UndoRecord) -> Patch:
    """The operations that write the record, and fail on an object that has one."""
    annotations = {MOVE: write_undo_record(record)}
    if has_annotations:
        return [require(metadata_path("annotations", MOVE), None), *set_annotations(annotations)]
    return [
        require("/metadata/annotations", None),
        {"op": "add", "path": "/metadata/annotations", "value": annotations},
    ]
