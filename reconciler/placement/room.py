"""Free room on nodes, sorted so that a full cluster answers without a scan."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Mapping

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import Node
from reconciler.model.quantities import Resources

MAX_SORTED_RESOURCES = 16


def lacking(requests: Iterable[tuple[str, int]], node: Node, taken: Mapping[str, int]) -> str | None:
    """A resource of which the node has too little."""
    allocatable = node.allocatable
    for name, amount in requests:
        if amount > allocatable.get(name, 0) - taken.get(name, 0):
            return name
    return None


def too_little(resource: str) -> str:
    return "too many pods" if resource == "pods" else f"too little {resource}"


class RoomIndex:
    """The nodes of one view, in order of their free room."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._read_until = 0
        # Per resource: (minus the free amount, node) in order, and each node's entry in that list.
        self._sorted: dict[str, list[tuple[int, str]]] = {}
        self._entries: dict[str, dict[str, tuple[int, str]]] = {}

    def scarcest(self, requests: Resources) -> tuple[str, list[tuple[int, str]], int]:
        """The resource that rules out most nodes, nodes by it (roomiest first), and how many suffice."""
        self.refresh()
        if len(self._sorted) > MAX_SORTED_RESOURCES:
            self.clear()
        options = []
        for name, amount in requests.items():
            if name not in self._sorted:
                self._entries[name] = {node: self._entry(name, node) for node in self._cluster.nodes}
                self._sorted[name] = sorted(self._entries[name].values())
            options.append((bisect_right(self._sorted[name], (-amount, "\U0010ffff")), name))
        enough, name = min(options)
        return name, self._sorted[name], enough

    def position(self, resource: str, node: str) -> tuple[int, str]:
        return self._entries[resource][node]

    def refresh(self) -> None:
        changed, self._read_until = self._cluster.room_changes(self._read_until)
        if changed is None or len(changed) > max(500, len(self._cluster.nodes) // 3):
            self.clear()  # Sorting afresh is quicker.
            return
        for name, order in self._sorted.items():
            entries = self._entries[name]
            for node in changed:
                if old := entries.pop(node, None):
                    del order[bisect_left(order, old)]
                if node in self._cluster.nodes:
                    entries[node] = self._entry(name, node)
                    insort(order, entries[node])

    def clear(self) -> None:
        self._sorted.clear()
        self._entries.clear()

    def _entry(self, resource: str, node: str) -> tuple[int, str]:
        taken = self._cluster.load(node).taken.get(resource, 0)
        return taken - self._cluster.nodes[node].allocatable.get(resource, 0), node
