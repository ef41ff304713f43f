"""What a review can wait for besides time. The router wakes whoever waits on a topic."""

from collections.abc import Hashable

from reconciler.model.nodes import Node

Topic = Hashable

READY_NODES = "ready nodes"
ANY_NODE_CHANGE = "any node"
ANY_NAMESPACE = "any namespace"
PRIORITY_CLASSES = "priority classes"
VOLUMES = "volumes"
UNSCHEDULED = "unscheduled pods"


def about(what: str, which: Hashable) -> Topic:
    """`what` is node, pods on, held on, namespace, budgets, claims, workload, owner, peers or limit."""
    return what, which


class NodeWish:
    """A topic that is tried against each node that changes or gains room."""

    __slots__ = ()

    def granted_by(self, node: Node, taken: dict[str, int]) -> bool:
        raise NotImplementedError
