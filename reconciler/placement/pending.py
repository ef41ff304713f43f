"""The pods that the scheduler has found unschedulable, and the nodes on which room is all that they lack."""

from collections.abc import Iterable, Iterator

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import Node
from reconciler.model.pods import Condition, Pod
from reconciler.placement.room import Room
from reconciler.placement.search import Placement

_UNSCHEDULABLE = Condition("PodScheduled", "False", "Unschedulable")


def is_unschedulable(pod: Pod) -> bool:
    return not (pod.node or pod.leaving or pod.status.finished) and _UNSCHEDULABLE in pod.status.conditions


def unschedulable_pods(cluster: ClusterView) -> list[Pod]:
    """Those pods in the scheduler's order: the highest priority first, then the oldest."""
    pods = filter(is_unschedulable, cluster.pods_on(""))
    return sorted(pods, key=lambda pod: (-(pod.template.priority or 0), pod.created, pod.namespace, pod.name))


def unschedulable_since(pod: Pod) -> float:
    return pod.transitions[pod.status.conditions.index(_UNSCHEDULABLE)] or pod.created


def nodes_if_emptied(placement: Placement, pod: Pod, nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes that would take the pod, were no other pod's requests in the way."""
    fit = placement.fit(pod)
    return (node for node in nodes if not fit.refusal(node, Room.empty(node)))
