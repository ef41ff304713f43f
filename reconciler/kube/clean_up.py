"""Removes every soft taint of ours and puts back every released pod, whoever wrote them."""

from collections.abc import AsyncIterator

from reconciler.kube import patches
from reconciler.kube.client import Client, Raw
from reconciler.kube.errors import ApiError
from reconciler.model.marks import RELEASED_FROM, UndoRecord
from reconciler.wire.objects import read_node
from reconciler.wire.pods import read_pod

_PAGE = 200


async def clean_up(client: Client, only_of: str | None, dry_run: bool) -> AsyncIterator[tuple[str, bool]]:
    """A sentence for each object, and whether all went well with it. One failure stops nothing else.

    With `only_of`, the writes of other installations are left alone.
    """

    def may_undo(record: UndoRecord) -> bool:
        return only_of is None or record.by in (only_of, "")

    try:
        async for raw in _list(client, "/api/v1/pods", {"labelSelector": RELEASED_FROM}):
            pod = read_pod(raw)
            record = None if raw["metadata"].get("deletionTimestamp") else pod.template.marks.released
            if record is None or not may_undo(record):
                continue
            try:
                if dry_run:
                    yield f"Would put back the pod {pod}.", True
                elif await patches.put_back(client, pod.namespace, pod.name, may_undo) is not None:
                    yield f"Put back the pod {pod}.", True
            except ApiError as error:
                yield f"Cannot put back the pod {pod}: {error}", False
    except ApiError as error:
        yield f"Cannot list pods: {error}", False
    try:
        async for raw in _list(client, "/api/v1/nodes", {}):
            if (node := read_node(raw)).move is None or not may_undo(node.move):
                continue
            try:
                if dry_run:
                    yield f"Would remove our taint from the node {node.name}.", True
                elif await patches.untaint(client, node.name, may_undo) is not None:
                    yield f"Removed our taint from the node {node.name}.", True
            except ApiError as error:
                yield f"Cannot remove our taint from the node {node.name}: {error}", False
    except ApiError as error:
        yield f"Cannot list nodes: {error}", False


async def _list(client: Client, path: str, query: dict[str, str]) -> AsyncIterator[Raw]:
    token = ""
    while True:
        page = await client.request(
            "GET", path, query={**query, "limit": _PAGE, "continue": token}, timeout=60
        )
        for item in page.get("items") or ():
            yield item
        if not (token := page["metadata"].get("continue") or ""):
            return
