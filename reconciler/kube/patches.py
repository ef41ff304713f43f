"""Sends the writes of a move's steps, and undoes them.

Each reads the object, and sends one JSON patch that also writes or removes the undo record. So an undo needs
nothing but the object. All raise ApiError; with `only_if`, also Withdrawn.
"""

from collections.abc import Callable
from functools import partial

from reconciler.disruption.steps.base import Target
from reconciler.disruption.steps.json_patch import Patch
from reconciler.kube.client import Client, Raw
from reconciler.kube.errors import ApiError
from reconciler.model.marks import UndoRecord
from reconciler.wire.marks import read_undo_record

_TRIES = 4
_TIMEOUT = 8.0

Condition = Callable[[], bool]


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods/{name}"


async def write(
    client: Client, target: Target, record: UndoRecord, needed_until: float, only_if: Condition
) -> None:
    """Make a write, unless it is there already with a record that lasts long enough."""

    def operations(raw: Raw) -> Patch:
        if (patch := target.patch(raw, record, needed_until)) is None:
            raise ApiError(409, "Conflict", "it has changed, and our watch has yet to show it")
        return patch

    await _patch(client, target, operations, only_if)


async def undo(client: Client, target: Target, may_undo: Callable[[UndoRecord], bool]) -> UndoRecord | None:
    """Undo a write. Returns its record, if there was anything to undo."""
    try:
        before = await _patch(client, target, partial(target.undo_patch, may_undo=may_undo), None)
    except ApiError as error:
        if error.reason != "NotFound":
            raise
        return None
    return read_undo_record(before["metadata"]) if before else None


async def _patch(
    client: Client, target: Target, operations: Callable[[Raw], Patch], only_if: Condition | None
) -> Raw | None:
    """Patch an object, and return it as it was before. None if no patch was needed."""
    path = pod_path(target.namespace, target.name) if target.namespace else f"/api/v1/nodes/{target.name}"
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
            # A failed test is a 422 with no detail. An admission policy's denial is a 422 that names it.
            tries += 1
            if (
                error.status not in (409, 422)
                or "ValidatingAdmissionPolicy" in error.message
                or tries == _TRIES
            ):
                raise
        else:
            return raw
