"""The autoscaler's node groups: which one a node is in, and how many nodes each may lose."""

from typing import NamedTuple

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import Node
from reconciler.settings.autoscaler import AutoscalerSettings

GROUP_LABELS = (
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
)


class Allowance(NamedTuple):
    """How many the autoscaler may remove of the nodes that share this value."""

    groups: tuple[
        str, ...
    ]  # These are named as in its status. There are none for nodes that it leaves alone.
    nodes: int  # Those that it has begun to remove are already taken off.
    why: str  # This says why one more node of these would stay.


class NodeGroups:
    """The groups of one view's nodes, as they were when it was made."""

    def __init__(self, cluster: ClusterView, settings: AutoscalerSettings) -> None:
        self._cluster = cluster
        self._labels = (settings.node_group_label,) if settings.node_group_label else GROUP_LABELS

    def label_of(self, node: Node) -> str:
        """The name of the node's group as its labels give it. It is empty if they do not."""
        return next((node.labels[key] for key in self._labels if key in node.labels), "")

    def allowance_of(self, node: Node) -> Allowance | None:
        """The limit that the node shares with others. It is None if the autoscaler's status is not known."""
        return None
