"""Removes every soft taint of ours and puts back every released pod, whoever wrote them."""

from collections.abc import AsyncIterator

from reconciler.disruption.steps import WRITES
from reconciler.disruption.steps.base import Target
from reconciler.kube import patches
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.model.marks import UndoRecord


async def clean_up(client: Client, only_of: str | None, dry_run: bool) -> AsyncIterator[tuple[str, bool]]:
    """Undo our writes, and yield for each object a sentence and whether it worked. A failure stops nothing.

    With `only_of`, the writes of other installations are left alone.
    """

    def may_undo(record: UndoRecord) -> bool:
        return only_of is None or record.by in (only_of, "")

    for kind in reversed(WRITES):
        verb, past = kind.undo_words
        query = {"labelSelector": kind.label} if kind.label else {}
        try:
            async for raw in client.list_all(f"/api/v1/{kind.resource}", query):
                target = Target(kind, raw["metadata"]["name"], raw["metadata"].get("namespace", ""))
                if not target.undo_patch(raw, may_undo):
                    continue
                try:
                    if dry_run:
                        yield f"Would {verb} the {target}.", True
                    elif await patches.undo(client, target, may_undo) is not None:
                        yield f"{past} the {target}.", True
                except ApiError as error:
                    yield f"Cannot {verb} the {target}: {error}", False
        except ApiError as error:
            yield f"Cannot list {kind.resource}: {error}", False
