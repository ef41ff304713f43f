"""Which nodes the scheduler looks at, where there are too many to score them all.

It goes round the nodes with their zones interleaved, from where it stopped for the last pod, until enough
have passed its filters. We know neither where it stopped nor the exact order.
"""

from collections.abc import Collection, Iterable
from itertools import zip_longest

from reconciler.model.nodes import Node

ALWAYS_SCORED = 100

_ZONE = "topology.kubernetes.io/region", "topology.kubernetes.io/zone"


def sample_size(nodes: int) -> int:
    """How many feasible nodes the scheduler scores, with the default percentageOfNodesToScore."""
    return max(ALWAYS_SCORED, nodes * max(5, 50 - nodes // 125) // 100)


def likely_orders(nodes: Collection[Node]) -> list[list[str]]:
    """The two extremes of its order. It lists the nodes by name at its start, and appends later ones."""
    by_name = sorted(nodes, key=lambda node: node.name)
    orders = [_interleaved(by_name), _interleaved(sorted(by_name, key=lambda node: node.created))]
    return orders[:1] if orders[0] == orders[1] else orders


def _interleaved(nodes: Iterable[Node]) -> list[str]:
    zones: dict[tuple[str | None, ...], list[str]] = {}
    for node in nodes:
        zones.setdefault(tuple(map(node.labels.get, _ZONE)), []).append(node.name)
    return [name for row in zip_longest(*zones.values()) for name in row if name]


class Samples:
    """The places from which the scheduler may start, each as one bit of an integer."""

    def __init__(self, order: list[str], feasible: Collection[str]) -> None:
        self._places = len(order)
        self._size = sample_size(len(order))
        self._feasible = [place for place, name in enumerate(order) if name in feasible]
        self._rank = {order[place]: rank for rank, place in enumerate(self._feasible)}
        self.all = (1 << len(order)) - 1

    def including(self, node: str) -> int:
        """The starts whose sample has this feasible node in it."""
        if len(self._feasible) <= self._size:
            return self.all
        rank = self._rank[node]
        first = (self._feasible[rank - self._size] + 1) % self._places
        run = ((1 << (self._feasible[rank] - first) % self._places + 1) - 1) << first
        return (run | run >> self._places) & self.all
