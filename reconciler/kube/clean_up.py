"""Removes every soft taint of ours and puts back every released pod, whoever wrote them."""

from collections.abc import AsyncIterator

from reconciler.disruption.steps import UNDOABLE
from reconciler.disruption.steps.base import Target, Undoable
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.put_back import MayUndo, Undone, undo
from reconciler.model.marks import UndoRecord


async def clean_up(client: Client, only_of: str | None, dry_run: bool) -> AsyncIterator[tuple[str, bool]]:
    """Undo our writes, and yield for each object a sentence and whether it worked. A failure stops nothing.

    With `only_of`, the writes of other installations are left alone.
    """

    def may_undo(record: UndoRecord) -> bool:
        return only_of is None or record.by in (only_of, "")

    for kind in reversed(UNDOABLE):
        verb = kind.undo_words[0]
        try:
            for target in await _targets(client, kind, may_undo):
                try:
                    if dry_run:
                        yield f"Would {verb} the {target}.", True
                        continue
                    undone = await undo(client, target, may_undo, may_evict=lambda: True)
                    if undone and not undone.is_gone:
                        yield _sentence(target, undone), True
                except ApiError as error:
                    yield f"Cannot {verb} the {target}: {error}", False
        except ApiError as error:
            yield f"Cannot list {kind.resource}: {error}", False


def _sentence(target: Target, undone: Undone) -> str:
    if undone.evicted_because:
        return f"Evicted the released {target}, as {undone.evicted_because}."
    if undone.is_copy:
        return f"Removed our marks from the {target}, which is a copy of a released one."
    return f"{target.kind.undo_words[1]} the {target}."


async def _targets(client: Client, kind: type[Undoable], may_undo: MayUndo) -> list[Target]:
    """The writes to undo. They are all listed first, since slow patches would let the list expire."""
    found = []
    async for raw in client.list_all(f"/api/v1/{kind.resource}", {}, metadata_only=kind.resource == "pods"):
        target = Target(kind, raw["metadata"]["name"], raw["metadata"].get("namespace", ""))
        if target.undo_patch(raw, may_undo):
            found.append(target)
    return found
