"""What a review can wait for besides time. The router wakes whoever waits on a topic."""

from collections.abc import Hashable
from typing import Protocol, runtime_checkable

from reconciler.model.nodes import Node

Topic = Hashable

READY_NODES = "ready nodes"
ANY_NODE_CHANGE = "any node"
ANY_NAMESPACE = "any namespace"
PRIORITY_CLASSES = "priority classes"
VOLUMES = "volumes"
UNSCHEDULED = "unscheduled pods"


def about(what: str, which: Hashable) -> Topic:
    """`what` is node, pods on, namespace, budgets, claims, workload, owner, peers or limit."""
    return what, which


@runtime_checkable
class NodeWish(Protocol):
    """A topic that is tried against each node that changes or gains room."""

    def granted_by(self, node: Node, taken: dict[str, int]) -> bool: ...

    def __hash__(self) -> int: ...
