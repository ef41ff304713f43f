"""Adds up the cluster's free room, to rule out cheaply the moves for which there is too little."""

from collections import Counter
from collections.abc import Collection, Iterable

from reconciler.cluster.view import ClusterView
from reconciler.model.pods import Pod
from reconciler.model.quantities import Resources
from reconciler.placement.devices.shortfall import devices_asked, devices_held_by
from reconciler.placement.devices.usage import devices_settled, is_extended
from reconciler.placement.room import Room
from reconciler.strategies.base import Steps

NODES_A_STEP = 100


class FreeRoom:
    """The room of the ready nodes once leaving pods have gone. Claimed devices go by their driver's name."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._by_node: dict[str, Resources] = {}
        self._total: Counter[str] = Counter()
        self._drivers: set[str] = set()
        self._most: dict[str, int] = {}  # This is the most that any one node has free, unless it is barred.

    def add_up(self) -> Steps[None]:
        cluster, has_slices = self._cluster, bool(self._cluster.devices.slices)
        for place, node in enumerate(list(cluster.nodes.values())):
            if place % NODES_A_STEP == 0:
                yield
            if not node.ready:
                continue
            room = Room.settled(cluster, node)
            free = self._by_node[node.name] = {name: max(0, room.free(name)) for name in node.allocatable}
            if has_slices and not cluster.devices.slices.has_unattached:
                counts = devices_settled(cluster, node).items()
                free.update({name: each.total - each.used for name, each in counts if name not in free})
            self._total.update(free)
            self._drivers |= free.keys() - node.allocatable.keys()

    def bar(self, nodes: Collection[str]) -> None:
        """Leave these nodes out of `is_too_large` from here on."""
        others = [free for node, free in self._by_node.items() if node not in nodes]
        self._most = {name: max((free.get(name, 0) for free in others), default=0) for name in self._total}

    def size_of(self, pod: Pod) -> float:
        """The pod's size as a share of the free room, so that the scarcest resources count most."""
        return sum(amount / max(1, self._total[name]) for name, amount in self._amounts(pod).items())

    def is_too_large(self, pod: Pod) -> bool:
        """Whether it needs more of something than any node has free."""
        return any(amount > self._most[name] for name, amount in self._amounts(pod).items())

    def shortage(self, pod: Pod, earlier: Collection[Pod]) -> str | None:
        """Why there is too little for a pending pod after the earlier ones, even in total."""
        left = "once the earlier pending pods have theirs, " if earlier else ""
        for name, amount in pod.template.needs.requests.items():
            free = self._total[name] - sum(each.template.needs.requests.get(name, 0) for each in earlier)
            if free < amount and name in self._total:
                counts = f": {max(0, free)} of the {amount} that it needs" if is_extended(name) else ""
                return f"{left}all nodes together have too little {name} free{counts}"
        free = sum(self._total[name] for name in self._drivers)
        free -= sum(devices_asked(self._cluster, each.template) for each in earlier)
        if self._drivers and max(0, free) < (amount := devices_asked(self._cluster, pod.template)):
            counts = f"{max(0, free)} of the {amount} that it claims"
            return f"{left}all nodes together have too few devices free: {counts}"
        return None

    def lacking_for(self, pods: Iterable[Pod], without: Collection[str]) -> str | None:
        """The resource of which the other nodes have too little for these pods, even in total."""
        needed: Counter[str] = Counter()
        for pod in pods:
            needed.update(self._amounts(pod))
        barred = [self._by_node.get(node, {}) for node in without]
        for name, amount in needed.items():
            if amount > self._total[name] - sum(each.get(name, 0) for each in barred):
                return name
        return None

    def _amounts(self, pod: Pod) -> Resources:
        needs = pod.template.needs
        drivers = (
            Counter(each[0] for each in devices_held_by(self._cluster, pod)) if needs.has_devices else {}
        )
        return {name: amount for name, amount in {**needs.requests, **drivers}.items() if name in self._total}
