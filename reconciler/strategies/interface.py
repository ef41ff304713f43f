"""What another package may import from `reconciler` to write a strategy. A released name stays."""

from reconciler.cluster.changes import (
    BookingChange,
    Field,
    NamespaceChange,
    NodeChange,
    PodChange,
    UsageChange,
)
from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import (
    AnyNodeChanged,
    NodeChanged,
    PeersChanged,
    PodsOfOwnerChanged,
    PodsOnNodeChanged,
    Until,
    WorkloadChanged,
)
from reconciler.guards.holds import Hold, Motive, Proposal
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.placement.search import Goal
from reconciler.settings.section import Duration, LabelSelector, Section
from reconciler.strategies.base import CommonArgs, NamespacedArgs, Review, Strategy, Trigger, on
from reconciler.strategies.group_rule import Candidate, GroupRule
from reconciler.strategies.pod_rule import PodRule

__all__ = [
    "AnyNodeChanged",
    "BookingChange",
    "Candidate",
    "ClusterView",
    "CommonArgs",
    "Duration",
    "Field",
    "Goal",
    "GroupRule",
    "Hold",
    "LabelSelector",
    "Motive",
    "NamespaceChange",
    "NamespacedArgs",
    "Node",
    "NodeChange",
    "NodeChanged",
    "PeersChanged",
    "Pod",
    "PodChange",
    "PodRule",
    "PodsOfOwnerChanged",
    "PodsOnNodeChanged",
    "Proposal",
    "Review",
    "Section",
    "Strategy",
    "Trigger",
    "Until",
    "UsageChange",
    "WorkloadChanged",
    "on",
]
