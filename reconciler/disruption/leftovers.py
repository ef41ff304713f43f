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
AVOIDED_FOR = 3600.0  # The record of a taint that stays between moves lasts this long, unless it is renewed.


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

    def taints_due(self) -> Iterator[tuple[str, str]]:
        """The avoided nodes that lack our taint, or whose record is half over; each with who avoids it."""
        store = self._overlay.store
        soon = store.now() + AVOIDED_FOR / 2
        for instance, names in self._overlay.avoided_by.items():
            for node in filter(None, map(store.nodes.get, names)):
                if not (node.steered and node.move and node.move.until >= soon):
                    yield node.name, instance

    def is_needed(self, target: Target, expired: bool = False) -> bool:
        return self._tracker.needs(target) or target.kind.is_kept(target, self._overlay, expired)

    def includes(self, target: Target, record: UndoRecord) -> bool:
        now, pod = self._overlay.store.now(), self._overlay.store.pods.get(target.uid)
        is_ours = self._author.may_undo(record, pod.node if pod else target.name, now)
        return is_ours and not self.is_needed(target, expired=now >= record.until)
