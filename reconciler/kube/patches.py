"""Puts our soft taint on nodes and releases pods, and undoes both.

Each reads the object, and sends one JSON patch that first tests what it rests on. So nobody else's write is
lost, and an undo needs nothing but the object. All raise ApiError; with `only_if`, also Withdrawn.
"""

from collections.abc import Callable

from reconciler.kube.client import Client, Raw
from reconciler.kube.errors import ApiError
from reconciler.model.marks import AVOID, MOVE, RELEASED_FROM, TEMPLATE_HASH, UndoRecord
from reconciler.wire import marks
from reconciler.wire.objects import is_our_taint

_TRIES = 4
_TIMEOUT = 8.0

Condition = Callable[[], bool]
MayUndo = Callable[[UndoRecord], bool]


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods/{name}"


async def taint(
    client: Client, node: str, record: UndoRecord, needed_until: float, only_if: Condition
) -> None:
    """It writes nothing if the taint is there already, and its record lasts long enough."""

    def operations(raw: Raw) -> list[Raw]:
        taints = raw["spec"].get("taints") or []
        if any(map(is_our_taint, taints)) and marks.read_undo_record(raw["metadata"]).until >= needed_until:
            return []
        others = [each for each in taints if not is_our_taint(each)]
        return [
            *_set_taints(raw, [*others, {"key": AVOID, "effect": "PreferNoSchedule"}]),
            *_annotate(raw, record),
        ]

    await _patch(client, f"/api/v1/nodes/{node}", operations, only_if)


async def untaint(client: Client, node: str, may_undo: MayUndo) -> UndoRecord | None:
    """Returns the record of what was undone, if anything was."""

    def operations(raw: Raw) -> list[Raw]:
        taints = raw["spec"].get("taints") or []
        others = [each for each in taints if not is_our_taint(each)]
        if not may_undo(marks.read_undo_record(raw["metadata"])):
            return []
        return [*(_set_taints(raw, others) if others != taints else ()), *_annotate(raw, None)]

    return await _undo(client, f"/api/v1/nodes/{node}", operations)


async def release(
    client: Client, namespace: str, name: str, uid: str, record: UndoRecord, only_if: Condition
) -> None:
    """Take the pod out of its ReplicaSet, which then starts another. The pod goes on serving."""

    def operations(raw: Raw) -> list[Raw]:
        metadata = raw["metadata"]
        controlled = [each.get("controller") for each in metadata.get("ownerReferences") or ()] == [True]
        labelled = TEMPLATE_HASH in (metadata.get("labels") or {})
        if metadata["uid"] != uid or metadata.get("deletionTimestamp") or not (controlled and labelled):
            raise ApiError(409, "Conflict", "the pod has changed, and our watch has yet to show it")
        return [*_move_label(raw, TEMPLATE_HASH, RELEASED_FROM, controller=False), *_annotate(raw, record)]

    await _patch(client, pod_path(namespace, name), operations, only_if)


async def put_back(client: Client, namespace: str, name: str, may_undo: MayUndo) -> UndoRecord | None:
    """Give the pod back to its ReplicaSet, which then deletes one. Returns the record, if it was released."""

    def operations(raw: Raw) -> list[Raw]:
        metadata = raw["metadata"]
        released = marks.is_released(metadata) and not metadata.get("deletionTimestamp")
        if not released or not may_undo(marks.read_undo_record(metadata)):
            return []
        return [*_move_label(raw, RELEASED_FROM, TEMPLATE_HASH, controller=True), *_annotate(raw, None)]

    return await _undo(client, pod_path(namespace, name), operations)


async def _undo(client: Client, path: str, operations: Callable[[Raw], list[Raw]]) -> UndoRecord | None:
    try:
        before = await _patch(client, path, operations, None)
    except ApiError as error:
        if error.reason != "NotFound":
            raise
        return None
    return marks.read_undo_record(before["metadata"]) if before else None


async def _patch(
    client: Client, path: str, operations: Callable[[Raw], list[Raw]], only_if: Condition | None
) -> Raw | None:
    """The object as it was before the patch; None if none was needed."""
    tries = 0
    while True:
        raw = await client.request("GET", path, timeout=_TIMEOUT)
        if not (body := operations(raw)):
            return None
        try:
            await client.request(
                "PATCH",
                path,
                body=body,
                content_type="application/json-patch+json",
                timeout=_TIMEOUT,
                only_if=only_if,
                throttle=False,
            )
        except ApiError as error:
            # A failed test is a 422 with no detail, like a denial by an admission policy. That names itself.
            tries += 1
            if (
                error.status not in (409, 422)
                or "ValidatingAdmissionPolicy" in error.message
                or tries == _TRIES
            ):
                raise
        else:
            return raw


def _test(path: str, value: object) -> Raw:
    return {"op": "test", "path": path, "value": value}


def _key(section: str, key: str) -> str:
    return f"/metadata/{section}/{key.replace('/', '~1')}"


def _set_taints(node: Raw, taints: list[Raw]) -> list[Raw]:
    return [
        _test("/spec/taints", node["spec"].get("taints")),
        {"op": "add", "path": "/spec/taints", "value": taints},
    ]


def _move_label(pod: Raw, old: str, new: str, controller: bool) -> list[Raw]:
    metadata = pod["metadata"]
    return [
        _test("/metadata/uid", metadata["uid"]),
        _test("/metadata/deletionTimestamp", None),
        _test("/metadata/ownerReferences", metadata["ownerReferences"]),
        _test(_key("labels", old), metadata["labels"][old]),
        {"op": "move", "from": _key("labels", old), "path": _key("labels", new)},
        {"op": "add", "path": "/metadata/ownerReferences/0/controller", "value": controller},
    ]


def _annotate(raw: Raw, record: UndoRecord | None) -> list[Raw]:
    annotations, path = raw["metadata"].get("annotations"), _key("annotations", MOVE)
    if record is None:
        present = MOVE in (annotations or {})
        return [_test(path, annotations[MOVE]), {"op": "remove", "path": path}] if present else []
    text = marks.write_undo_record(record)
    if annotations:
        return [{"op": "add", "path": path, "value": text}]
    return [
        _test("/metadata/annotations", None),
        {"op": "add", "path": "/metadata/annotations", "value": {MOVE: text}},
    ]
