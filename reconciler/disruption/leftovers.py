"""Our writes on nodes and pods that no move needs any more.

They are found in the store, and never remembered. So those of a move that has ended, of an earlier leader,
and of a policy that has since changed are all undone in the same way.
"""

from collections.abc import Iterator

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.store import Store
from reconciler.disruption.steps import UNDOABLE
from reconciler.disruption.steps.base import Target
from reconciler.disruption.tracker import CommandTracker
from reconciler.model.marks import Author, UndoRecord

GRACE = 60.0  # An undo record lasts this much longer than its move may take.


def written(store: Store) -> Iterator[tuple[Target, UndoRecord]]:
    """Every write that the watches show, whichever installation made it."""
    for kind in UNDOABLE:
        yield from kind.written(store)


class Leftovers:
    """The writes that one author is to undo."""

    def __init__(self, author: Author, overlay: Overlay, tracker: CommandTracker) -> None:
        self._author, self._overlay, self._tracker = author, overlay, tracker

    def __iter__(self) -> Iterator[Target]:
        return (target for target, record in written(self._overlay.store) if self.includes(target, record))

    def is_needed(self, target: Target, expired: bool = False) -> bool:
        return self._tracker.needs(target) or target.kind.is_kept(target, self._overlay, expired)

    def includes(self, target: Target, record: UndoRecord) -> bool:
        expired = self._overlay.store.now() >= record.until
        return self.may_change(target, record) and not self.is_needed(target, expired)

    def may_change(self, target: Target, record: UndoRecord) -> bool:
        """Whether the write is this author's to undo or renew."""
        store = self._overlay.store
        pod = store.pods.get(target.uid)
        return self._author.may_undo(record, pod.node if pod else target.name, store.now())
