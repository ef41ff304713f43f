"""How much room a node has for pods' requests, and which nodes have the most."""

from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import Node
from reconciler.model.quantities import Resources, add_to
from reconciler.placement.columns import ClusterColumns

MAX_SORTED_RESOURCES = 16


@dataclass(slots=True)
class Room:
    """A node's room at one moment, real or supposed. Its methods leave it unchanged."""

    node: Node
    taken: Resources

    @staticmethod
    def now(cluster: ClusterView, node: Node) -> "Room":
        """The room that is left by every unfinished pod, leaving or not, and by the bookings."""
        return Room(node, cluster.load(node.name).taken)

    @staticmethod
    def settled(cluster: ClusterView, node: Node) -> "Room":
        """The room once the leaving pods have gone and the booked ones have come."""
        return Room(node, cluster.load(node.name).settled)

    @staticmethod
    def empty(node: Node) -> "Room":
        return Room(node, {})

    def after_adding(self, requests: Resources, times: int = 1) -> "Room":
        taken = dict(self.taken)
        add_to(taken, requests, times)
        return Room(self.node, taken)

    def after_removing(self, requests: Resources) -> "Room":
        return self.after_adding(requests, -1)

    def free(self, resource: str) -> int:
        """The amount that is left. It is negative if more is taken than the node has."""
        return self.node.allocatable.get(resource, 0) - self.taken.get(resource, 0)

    def share_taken(self, resource: str) -> float:
        total = self.node.allocatable.get(resource)
        return self.taken.get(resource, 0) / total if total else 0

    def lacking(self, requests: Resources) -> str | None:
        """The first resource of which too little is left. It runs for every node, so it inlines `free`."""
        allocatable, taken = self.node.allocatable, self.taken
        for name, amount in requests.items():
            if amount > allocatable.get(name, 0) - taken.get(name, 0):
                return name
        return None

    def shortfall(self, requests: Resources) -> dict[str, int]:
        """How much is missing of each resource of which too little is left."""
        missing = ((name, amount - self.free(name)) for name, amount in requests.items())
        return {name: amount for name, amount in missing if amount > 0}


class RoomIndex:
    """The nodes of one view, in order of their free room and as columns. Both follow the room log."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._read_until = 0
        # Each resource has a sorted list of (minus the free amount, node), and each node's entry in it.
        self._sorted: dict[str, list[tuple[int, str]]] = {}
        self._entries: dict[str, dict[str, tuple[int, str]]] = {}
        self._columns = ClusterColumns(cluster)  # It is empty until it is asked for.

    def columns(self) -> ClusterColumns:
        self._columns.refresh()
        return self._columns

    def scarcest(self, requests: Resources) -> tuple[str, list[tuple[int, str]], int]:
        """The resource that rules out most nodes, nodes by it (roomiest first), and how many suffice."""
        self.refresh()
        if len(self._sorted) > MAX_SORTED_RESOURCES:
            self._forget_order()
        if unsorted := [name for name in requests if name not in self._sorted]:
            self._sort_by(unsorted)
        enough, name = min(
            (bisect_right(self._sorted[name], (-amount, "\U0010ffff")), name)
            for name, amount in requests.items()
        )
        return name, self._sorted[name], enough

    def position(self, resource: str, node: str) -> tuple[int, str]:
        return self._entries[resource][node]

    def refresh(self) -> None:
        changed, self._read_until = self._cluster.room_changes(self._read_until)
        if changed is None or len(changed) > max(500, len(self._cluster.nodes) // 3):
            self._forget_order()  # Sorting afresh is quicker.
            return
        for name, order in self._sorted.items():
            entries = self._entries[name]
            for node in changed:
                if old := entries.pop(node, None):
                    del order[bisect_left(order, old)]
                if node in self._cluster.nodes:
                    entries[node] = self._entry(name, node)
                    insort(order, entries[node])

    def prune(self) -> None:
        """Let go of the nodes that have changed or gone."""
        self.refresh()
        if self._columns.names:
            self._columns.refresh()

    def clear(self) -> None:
        self._forget_order()
        self._columns = ClusterColumns(self._cluster)

    def _sort_by(self, resources: list[str]) -> None:
        """This runs for every node, so it reads each load once, and inlines `_entry`."""
        load = self._cluster.load
        rooms = [(name, node.allocatable, load(name).taken) for name, node in self._cluster.nodes.items()]
        for each in resources:
            entries = {name: (taken.get(each, 0) - total.get(each, 0), name) for name, total, taken in rooms}
            self._entries[each], self._sorted[each] = entries, sorted(entries.values())

    def _forget_order(self) -> None:
        self._sorted.clear()
        self._entries.clear()

    def _entry(self, resource: str, node: str) -> tuple[int, str]:
        return -Room.now(self._cluster, self._cluster.nodes[node]).free(resource), node
