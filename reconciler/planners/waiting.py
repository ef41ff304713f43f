"""Finds the nodes that ConsolidateNodes must leave as they are, since their room could help a Pending pod."""

from collections.abc import Iterator

from reconciler.cluster.wakeups import ScoresChanged
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.placement.devices.usage import is_extended
from reconciler.placement.pending import unschedulable_pods
from reconciler.placement.room import Room
from reconciler.placement.search import NoFit, Placement
from reconciler.planners.make_room import MakeRoom
from reconciler.planners.node_pool import NodePool, daemon_load, residents
from reconciler.strategies.base import Review, Steps

NODES_A_STEP = 100


def wanted_nodes(placement: Placement, pool: NodePool, review: Review) -> Steps[dict[str, Pod]]:
    """The nodes of the pool whose room could help a pod that fits nowhere, each with such a pod."""
    wanted: dict[str, Pod] = {}

    def want(fitting: Pod, waiting: Pod) -> Steps[list[Node]]:
        others = [node for name, node in pool.nodes.items() if name not in wanted]
        found = yield from _if_emptied(placement, fitting, others)
        wanted.update((node.name, waiting) for node in found)
        return found

    suitable = {}
    for pod in {pod.template: pod for pod in unschedulable_pods(placement.cluster)[::-1]}.values():
        yield
        review.wait_for(ScoresChanged())
        if len(wanted) < len(pool.nodes) and isinstance(placement.search(pod), NoFit):
            suitable[pod.uid] = pod, (yield from want(pod, pod))
    # MakeRoomForPendingPods also needs somewhere to put the pods that make way.
    for pod, nodes in suitable.values() if suitable and review.planning.enabled(MakeRoom.name) else ():
        smallest: dict[object, Pod] = {}
        for node in nodes if len(wanted) < len(pool.nodes) else ():
            yield
            for each in _in_the_way(placement, pod, node):
                smallest[_rules(each)] = min(smallest.get(_rules(each), each), each, key=_size)
        for each in smallest.values():
            yield from want(each, pod)
    return wanted


def _if_emptied(placement: Placement, pod: Pod, nodes: list[Node]) -> Steps[list[Node]]:
    """The nodes that might take the pod, if they had only the pods that go with their node."""
    found = []
    for start in range(0, len(nodes), NODES_A_STEP):
        yield
        fit, cluster = placement.fit(pod), placement.cluster
        for node in nodes[start : start + NODES_A_STEP]:
            is_suitable = node.name in cluster.nodes and fit.may_land(node, Room.empty(node))
            if is_suitable and fit.may_land(node, Room(node, daemon_load(cluster, node.name))):
                found.append(node)
    return found


def _in_the_way(placement: Placement, pod: Pod, node: Node) -> Iterator[Pod]:
    """The node's pods that hold some of each device that the pod lacks there. If it lacks none, all do."""
    needs = pod.template.needs
    lacking = set(filter(is_extended, Room.settled(placement.cluster, node).shortfall(needs.requests)))
    for other in residents(placement.cluster, node.name):
        theirs = other.template.needs
        if lacking <= theirs.requests.keys() and (theirs.has_devices or not needs.has_devices):
            yield other


def _size(pod: Pod) -> list[tuple[str, int]]:
    return sorted(pod.template.needs.requests.items())


def _rules(pod: Pod) -> object:
    """What mostly decides which nodes would take the pod, were they empty."""
    needs = pod.template.needs
    return needs.choice, needs.tolerations, frozenset(needs.requests), needs.has_devices
