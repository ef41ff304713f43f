"""Sends the writes of a move's steps, and undoes them.

Each sends one JSON patch that also writes or removes the undo record. So an undo needs nothing but the
object. All raise ApiError; with `only_if`, also Withdrawn.
"""

from collections.abc import Callable
from functools import partial

from reconciler.disruption.steps.base import Operations, Target
from reconciler.disruption.steps.json_patch import Patch
from reconciler.kube.client import WRITE_TIMEOUT, Client, Raw
from reconciler.kube.errors import ApiError
from reconciler.model.marks import UndoRecord
from reconciler.wire.marks import read_undo_record

_TRIES = 4
_READ_TIMEOUT = 8.0

Condition = Callable[[], bool]


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods/{name}"


async def write(
    client: Client,
    target: Target,
    operations: Operations,
    record: UndoRecord,
    needed_until: float,
    only_if: Condition,
    may_renew: Callable[[UndoRecord], bool] = lambda record: True,
) -> None:
    """Make a write, unless it is there already with a record that lasts long enough or is another's."""

    def whole_patch(raw: Raw) -> Patch:
        if (patch := target.patch(raw, operations, record, needed_until, may_renew)) is None:
            raise ApiError(409, "Conflict", "it has changed, and our watch has yet to show it")
        return patch

    await _patch(client, target, whole_patch, only_if)


async def write_unread(client: Client, target: Target, patch: Patch, only_if: Condition) -> bool:
    """Send a patch that was made from the store. False if the object has changed, so that it must be read."""
    try:
        await send(client, target, patch, only_if)
    except ApiError as error:
        if not is_conflict(error):
            raise
        return False
    return True


async def undo(client: Client, target: Target, may_undo: Callable[[UndoRecord], bool]) -> UndoRecord | None:
    """Undo a write with one patch. Returns its record, if there was anything to undo."""
    before = await _patch(client, target, partial(target.undo_patch, may_undo=may_undo), None)
    return read_undo_record(before["metadata"]) if before else None


async def read(client: Client, target: Target) -> Raw:
    return await client.request("GET", _path(target), timeout=_READ_TIMEOUT)


async def send(
    client: Client, target: Target, patch: Patch, only_if: Condition | None = None, dry_run: bool = False
) -> None:
    await client.request(
        "PATCH",
        _path(target),
        query={"dryRun": "All"} if dry_run else None,
        body=patch,
        content_type="application/json-patch+json",
        timeout=WRITE_TIMEOUT,
        only_if=only_if,
        throttle=False,
    )


def is_conflict(error: ApiError) -> bool:
    """Whether the object changed after it was read. A patch whose test fails gets a 422 with no detail."""
    return error.status in (409, 422) and not error.is_denial


def _path(target: Target) -> str:
    return pod_path(target.namespace, target.name) if target.namespace else f"/api/v1/nodes/{target.name}"


async def _patch(
    client: Client, target: Target, operations: Callable[[Raw], Patch], only_if: Condition | None
) -> Raw | None:
    """Patch an object, and return it as it was before. None if no patch was needed."""
    tries = 0
    while True:
        raw = await read(client, target)
        if not (patch := operations(raw)):
            return None
        try:
            await send(client, target, patch, only_if)
        except ApiError as error:
            tries += 1
            if not is_conflict(error) or tries == _TRIES:
                raise
        else:
            return raw
