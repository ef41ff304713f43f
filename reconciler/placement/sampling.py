"""Which nodes the scheduler looks at, where there are too many to score them all.

It goes round the nodes with their zones interleaved, from where it stopped for the last pod, until enough
have passed its filters. We know neither where it stopped nor the exact order.
"""

from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import chain, zip_longest
from operator import attrgetter

from reconciler.model.nodes import Node

ALWAYS_SCORED = 100


def sample_size(nodes: int, percentage: int = 0) -> int:
    """How many feasible nodes the scheduler scores. `percentage` is its percentageOfNodesToScore."""
    return max(ALWAYS_SCORED, nodes * (percentage or max(5, 50 - nodes // 125)) // 100)


def likely_orders(nodes: Collection[Node]) -> list[list[str]]:
    """The two extremes of its order. It lists the nodes by name at its start, and appends later ones."""
    by_name = sorted(nodes, key=attrgetter("name"))
    orders = [_interleaved(by_name), _interleaved(sorted(by_name, key=attrgetter("created")))]
    return orders[:1] if orders[0] == orders[1] else orders


def order_key(node: Node) -> Hashable:
    """All that `likely_orders` reads of a node, besides its name."""
    return _zone(node), node.created


def _zone(node: Node) -> Hashable:
    return node.labels.get("topology.kubernetes.io/region"), node.labels.get("topology.kubernetes.io/zone")


def _interleaved(nodes: Iterable[Node]) -> list[str]:
    zones: dict[Hashable, list[str]] = {}
    for node in nodes:
        zones.setdefault(_zone(node), []).append(node.name)
    return list(filter(None, chain.from_iterable(zip_longest(*zones.values()))))


class Samples:
    """The places from which the scheduler may start, each as one bit of an integer."""

    def __init__(self, order: Collection[str], feasible: Collection[str], percentage: int = 0) -> None:
        self._size, self._starts = sample_size(len(order), percentage), len(order)
        self.all = (1 << len(order)) - 1
        self._places: Mapping[str, int] = {}
        self._feasible: Sequence[int] = ()  # These are the feasible nodes' places, if no sample has them all.
        if len(feasible) > self._size:
            self._places = {name: place for place, name in enumerate(order)}
            self._feasible = sorted(self._places[name] for name in feasible)

    @staticmethod
    def at_places(places: Mapping[str, int], feasible: Sequence[int], percentage: int) -> "Samples":
        """The samples if every node's place is known already, and those of the feasible ones in order."""
        samples = Samples(places, (), percentage)
        if len(feasible) > samples._size:
            samples._places, samples._feasible = places, feasible
        return samples

    def including(self, nodes: Collection[Node]) -> int:
        """The starts whose sample has any of these feasible nodes in it."""
        if not nodes or not self._feasible:
            return self.all if nodes else 0
        starts, places = 0, sorted([self._places[node.name] for node in nodes])
        first = last = places[0]
        for place in places:
            if place - last > self._size:  # No sample fits between two nodes that are closer than this.
                starts, first = starts | self._reaching(first, last), place
            last = place
        starts |= self._reaching(first, last)
        return (starts | starts >> self._starts) & self.all

    def _reaching(self, first: int, last: int) -> int:
        """The starts from the earliest whose sample has the node at `first`, to `last`, over two rounds."""
        before = self._feasible[bisect_left(self._feasible, first) - self._size]
        earliest = (before + 1) % self._starts
        length = (first - earliest) % self._starts + last - first + 1
        return ((1 << min(length, self._starts)) - 1) << earliest


ONE_SAMPLE = Samples([""], ())  # It has every feasible node.
