"""Keeps room for the pods that a choice moves later.

The default scheduler spreads pods evenly, which leaves each node a little room and none enough for a large
pod. In a small pool that would often cost a whole node, so such a landing counts as harmful.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import ge, sub

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.planners.node_pool import NodePool

MOST_PODS, MOST_NODES = 150, 16  # No room is kept while more pods are to move, or more nodes stay.

Vector = Sequence[float]  # It has an amount of each of the pool's resources, with CPU and memory first.


class LaterPods:
    """The pods of the chosen nodes, and the nodes that stay."""

    def __init__(self, pool: NodePool, staying: Sequence[Node], pods: Iterable[Pod]) -> None:
        """`pods` has the largest first."""
        self._pool, self._staying = pool, staying
        self._needs = {pod.uid: self._vector(pod) for pod in pods}
        self._moment: Hashable = None  # The next three are for this version of a view, and this pod.
        self._rooms: dict[str, Vector] = {}
        self._later: list[Vector] = []
        self._verdicts: dict[str, bool] = {}

    def all_fit(self) -> bool:
        """Whether some way was found to pack them by their requests alone."""
        return _can_pack(list(self._needs.values()), list(map(self._pool.spare, self._staying)))

    def are_tight(self) -> bool:
        """Whether some landings could leave one of them no node, though there is room in total."""
        rooms, pods = list(map(self._pool.spare, self._staying)), list(self._needs.values())
        for room, needs in zip(zip(*rooms, strict=True), zip(*pods, strict=True), strict=False):
            if sum(room) - sum(needs) < (len(rooms) - 1) * max(needs):
                return True
        return False

    def lose_room(self, cluster: ClusterView, pod: Pod, node: Node, would_do: Callable[[Node], bool]) -> bool:
        """Whether they would not fit with the pod on this node, but would with it on one that `would_do`."""
        if self._moment != (moment := (cluster.version, pod.uid)):
            self._moment, self._verdicts = moment, {}
            self._rooms = {each.name: self._pool.spare(each, cluster) for each in self._staying}
            left = ((cluster.pod(uid), needs) for uid, needs in self._needs.items() if uid != pod.uid)
            self._later = [needs for other, needs in left if other and not other.leaving]
        if node.name not in self._rooms or self._fit_beside(pod, node.name):
            return False
        return any(self._fit_beside(pod, each.name) and would_do(each) for each in self._staying)

    def _fit_beside(self, pod: Pod, node: str) -> bool:
        if node not in self._verdicts:
            rooms = self._rooms | {node: list(map(sub, self._rooms[node], self._vector(pod)))}
            self._verdicts[node] = min(rooms[node]) >= 0 and _can_pack(self._later, list(rooms.values()))
        return self._verdicts[node]

    def _vector(self, pod: Pod) -> Vector:
        return [pod.template.needs.requests.get(name, 0) for name in self._pool.resources]


def _can_pack(pods: list[Vector], rooms: list[Vector]) -> bool:
    """Whether the pods fit if each goes to the roomiest node, or else if each goes to the tightest."""
    return _packs(pods, list(rooms), 1) or _packs(pods, list(rooms), -1)


def _packs(pods: list[Vector], rooms: list[Vector], sign: int) -> bool:
    for needs in pods:
        cpu, memory = needs[0] or 1e-9, needs[1] or 1e-9
        fitting = [
            (sign * min(room[0] / cpu, room[1] / memory), place)
            for place, room in enumerate(rooms)
            if room[0] >= needs[0] and all(map(ge, room, needs))
        ]
        if not fitting:
            return False
        _, place = max(fitting)
        rooms[place] = list(map(sub, rooms[place], needs))
    return True
