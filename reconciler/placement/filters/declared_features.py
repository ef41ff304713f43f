"""The rule that a node must declare the features of the kubelet that a pod uses."""

from collections.abc import Iterable

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import WakeCondition
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.model.schedulers import DECLARED_FEATURES
from reconciler.model.versions import Feature
from reconciler.placement.filters.base import SpecFilter
from reconciler.placement.room import Room


class DeclaredFeatures(SpecFilter):
    """The node's `status.declaredFeatures` must list each feature that the pod uses."""

    plugins = (DECLARED_FEATURES,)

    @staticmethod
    def applies_to(cluster: ClusterView, pod: Pod) -> bool:
        return bool(pod.template.needs.node_features) and cluster.has(Feature.DECLARED_FEATURES)

    def refusal(self, node: Node, room: Room | None) -> str | None:
        lacking = (each for each in self.pod.template.needs.node_features if each not in node.features)
        return next((f"without the feature {each}" for each in lacking), None)

    def wakes(self) -> Iterable[WakeCondition]:
        return ()  # NodeWithRoom is tried on each node that changes.
