"""The rule that a replacement whose template sets `nodeName` can be on no other node."""

from collections.abc import Iterable

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import WakeCondition, WorkloadChanged, WorkloadWatchChanged
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.placement.filters.base import SpecFilter
from reconciler.placement.room import Room

NOT_NAMED = "not the nodeName of its owner's template"


class NamedNode(SpecFilter):
    """The node must be the one that the owner's template names."""

    @staticmethod
    def applies_to(cluster: ClusterView, pod: Pod) -> bool:
        return bool(pod.template.needs.named_node)

    def refusal(self, node: Node, room: Room | None) -> str | None:
        return None if node.name == self.pod.template.needs.named_node else NOT_NAMED

    def wakes(self) -> Iterable[WakeCondition]:
        return WorkloadChanged(self.pod.template.workload), WorkloadWatchChanged()
