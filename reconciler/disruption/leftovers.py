"""Our taints and released pods that no move needs any more.

They are found in the store, and never remembered. So those of a move that has ended, of an earlier leader,
and of a policy that has since changed are all undone in the same way.
"""

from collections.abc import Iterator
from typing import NamedTuple

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.store import Store
from reconciler.disruption.steps import Action
from reconciler.disruption.tracker import CommandTracker
from reconciler.model.marks import UndoRecord

GRACE = 60.0  # An undo record lasts this much longer than its move may take.
AVOIDED_FOR = 3600.0  # How long the record of a taint that stays between moves lasts, unless it is renewed.


class Target(NamedTuple):
    """A node that was tainted, or a pod that was released."""

    action: Action
    name: str
    namespace: str = ""
    uid: str = ""

    def __str__(self) -> str:
        return f"pod {self.namespace}/{self.name}" if self.namespace else f"node {self.name}"


def written(store: Store) -> Iterator[tuple[Target, UndoRecord]]:
    """Every taint and released pod that the watches show, whichever installation wrote it."""
    for name, record in store.nodes.index.moves.items():
        yield Target(Action.STEER, name), record
    released = store.pods.released.of_workload
    for pod in (store.pods[uid] for workload in released for uid in released[workload]):
        if pod.template.marks.released:
            yield Target(Action.SURGE, pod.name, pod.namespace, pod.uid), pod.template.marks.released


class Leftovers:
    """The judge of which writes one installation is to undo."""

    def __init__(self, installation: str, overlay: Overlay, tracker: CommandTracker) -> None:
        self._installation, self._overlay, self._tracker = installation, overlay, tracker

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

    def is_needed(self, target: Target) -> bool:
        if target.action is Action.SURGE:
            return self._tracker.is_surging(target.uid)
        return target.name in self._overlay.steered or target.name in self._overlay.avoided

    def includes(self, target: Target, record: UndoRecord) -> bool:
        """A pod that takes hours to exit does not keep its node tainted past the record's end."""
        now = self._overlay.store.now()
        renewed = target.name in self._overlay.avoided
        overdue = target.action is Action.STEER and now >= record.until and not renewed
        return record.may_be_undone_by(self._installation, now) and (overdue or not self.is_needed(target))
