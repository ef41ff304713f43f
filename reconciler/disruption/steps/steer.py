"""Puts our soft taint on a pod's node, so that the scheduler picks another for the replacement."""

from collections.abc import Iterator

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.store import Store
from reconciler.disruption.steps.base import SHOWS_WITHIN, Abort, Target, Wait, Write
from reconciler.disruption.steps.json_patch import Patch, Raw, add_first_undo_record, require
from reconciler.guards.holds import Route
from reconciler.model.marks import AVOID, MOVE, UndoRecord
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.wire.objects import is_our_taint

_TAINT = {"key": AVOID, "effect": "PreferNoSchedule"}


class Steer(Write):
    """The soft taint on one node."""

    name, resource = "steer", "nodes"
    while_sending, while_waiting = "soft-tainting its node", "its node is soft-tainted"
    log_written, log_undone = "Soft-tainted the pod's node", "Removed our soft taint"
    undo_words = "remove our taint from", "Removed our taint from"
    lag = 0.1  # The scheduler's watch may show a taint this much later than ours.

    @staticmethod
    def is_needed(pod: Pod, route: Route) -> bool:
        return route.steer

    @staticmethod
    def operations(raw: Raw) -> Patch:
        taints = raw["spec"].get("taints") or []
        if any(map(is_our_taint, taints)):
            return []
        return _set_taints(raw, [*taints, _TAINT])

    @staticmethod
    def patch_unread(node: Node, record: UndoRecord) -> Patch:
        """The whole patch for a node that the store shows with neither our taint nor a record.

        The API server refuses it if the node has gained either, or if it would overwrite anything.
        """
        if node.taints:  # A second taint with the same key and effect is invalid, so this needs no test.
            taint: Patch = [{"op": "add", "path": "/spec/taints/-", "value": _TAINT}]
        else:
            taint = _set_taints({"spec": {}}, [_TAINT])
        return [*add_first_undo_record(node.annotated, record), *taint]

    @staticmethod
    def undo_operations(raw: Raw) -> Patch | None:
        taints = raw["spec"].get("taints") or []
        if any(map(is_our_taint, taints)):
            return _set_taints(raw, [each for each in taints if not is_our_taint(each)])
        return [] if MOVE in (raw["metadata"].get("annotations") or {}) else None

    @classmethod
    def written(cls, store: Store) -> Iterator[tuple[Target, UndoRecord]]:
        return ((Target(cls, name), record) for name, record in store.nodes.index.moves.items())

    @staticmethod
    def is_kept(target: Target, overlay: Overlay, expired: bool) -> bool:
        # A pod that takes hours to exit does not keep its node tainted past the record's end.
        return target.name in overlay.avoided or (target.name in overlay.steered and not expired)

    def progress(self, now: float) -> Wait | Abort | None:
        node = self.reservation.owner.accounting.cluster.nodes.get(self.eviction.pod.node)
        if node and node.steered:
            return None
        if now > self.written_at + self.lag + SHOWS_WITHIN:
            return Abort("the watch has not shown our taint on its node")
        return Wait("its taint")

    def denied(self, why: str, now: float) -> bool:
        self.reservation.owner.accounting.taints.refuse(self.eviction.pod.node, why)
        return False


def _set_taints(node: Raw, taints: list[Raw]) -> Patch:
    return [
        require("/spec/taints", node["spec"].get("taints")),
        {"op": "add", "path": "/spec/taints", "value": taints},
    ]
