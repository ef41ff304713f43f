"""Values of many nodes as lists, so that scoring a large cluster calls no function for each node."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from itertools import compress, count
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import Node
from reconciler.model.quantities import Resources
from reconciler.placement.sampling import Samples, likely_orders, order_key

MAX_COLUMNS = 48  # Each takes 8 bytes a node.
MAX_STALE = 600  # A column that is this many nodes behind is dropped, and read again if it is needed.

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Columns(ABC):
    """Some nodes in order of name, each with a load. A column is a list with one value for each of them.

    `read(rows, *args)` makes a column. It must be a module's function, its arguments must be hashable, and
    each value may depend only on them and on that one node. Nobody may change a column that they are given.
    """

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def of_nodes(self, read: Callable[["Rows", *Args], list[T]], *args: *Args) -> list[T]:
        """A column that does not depend on the loads."""

    @abstractmethod
    def of_loads(self, read: Callable[["Rows", *Args], list[T]], *args: *Args) -> list[T]:
        """A column that depends on the loads too."""

    @abstractmethod
    def places_of(self, names: Collection[str]) -> list[int]:
        """The places, in order, of those of these nodes that are here."""

    @abstractmethod
    def nodes_at(self, places: Iterable[int]) -> list[Node]: ...

    def labels(self, key: str) -> list[str | None]:
        return self.of_nodes(_labels, key)

    def allocatable(self, resource: str) -> list[int]:
        return self.of_nodes(_allocatable, resource)

    def free(self, resource: str) -> list[int]:
        """The amounts that are left. One is negative if more is taken than the node has."""
        return self.of_loads(_free, resource)


class Rows(Columns):
    """Nodes and their loads, for one prediction."""

    def __init__(self, names: list[str], nodes: list[Node], taken: list[Resources]) -> None:
        self.names, self.nodes, self.taken = names, nodes, taken
        self._read: dict[Hashable, list[Any]] = {}

    def __len__(self) -> int:
        return len(self.names)

    def of_nodes(self, read: Callable[["Rows", *Args], list[T]], *args: *Args) -> list[T]:
        if (column := self._read.get(key := (read, args))) is None:
            column = self._read[key] = read(self, *args)
        return column

    def of_loads(self, read: Callable[["Rows", *Args], list[T]], *args: *Args) -> list[T]:
        return read(self, *args)

    def places_of(self, names: Collection[str]) -> list[int]:
        if len(names) * 16 > len(self.names):
            return list(compress(count(), map(names.__contains__, self.names)))
        places = ((bisect_left(self.names, name), name) for name in names)
        return sorted(place for place, name in places if self.names[place : place + 1] == [name])

    def nodes_at(self, places: Iterable[int]) -> list[Node]:
        return list(map(self.nodes.__getitem__, places))

    def at(self, places: Sequence[int], loads: Mapping[str, Resources] | None = None) -> "Rows":
        """The nodes at these places. Those that `loads` names have that load instead."""
        names, taken = [self.names[place] for place in places], [self.taken[place] for place in places]
        return Rows(names, self.nodes_at(places), list(map(loads.get, names, taken)) if loads else taken)

    def select(self, kept: list[bool], loads: Mapping[str, Resources]) -> Columns:
        """The nodes that are marked as kept. Those that `loads` names have that load instead."""
        rows = self.at(list(compress(count(), kept)), loads)
        if len(rows.names) == len(self.names):
            rows._read = self._read
        return rows


def shared(values: list[T]) -> list[T]:
    """The column with one object for all equal values, which takes less memory and is quicker to read."""
    return list(map(dict[T, T]().setdefault, values, values))


def _labels(rows: Rows, key: str) -> list[str | None]:
    return [node.labels.get(key) for node in rows.nodes]


def _allocatable(rows: Rows, resource: str) -> list[int]:
    return shared([node.allocatable.get(resource, 0) for node in rows.nodes])


def _free(rows: Rows, resource: str) -> list[int]:
    rooms = zip(rows.allocatable(resource), rows.taken, strict=True)
    return [total - taken.get(resource, 0) for total, taken in rooms]


class _KeptColumn(NamedTuple):
    """A column that outlasts a prediction."""

    values: list[Any]
    reads_loads: bool
    stale: set[str]  # The values of these nodes must be read again.


class _Order(NamedTuple):
    """An order in which the scheduler may go through the nodes, of which there are several."""

    places: dict[str, int]
    rearranged: Callable[[list[bool]], Iterable[bool]]  # It puts a column into this order.

    @staticmethod
    def of(order: list[str], nodes: "ClusterColumns") -> "_Order":
        in_columns = dict(zip(nodes.names, nodes.places, strict=True))
        places = dict(zip(order, nodes.places, strict=True))
        return _Order(places, itemgetter(*map(in_columns.__getitem__, order)))


class ClusterColumns(Rows):
    """All nodes of one view, with their settled loads. It keeps the columns that were used last.

    `refresh` follows the room log. A column is patched when it is next used, at the nodes that have changed.
    """

    def __init__(self, cluster: ClusterView) -> None:
        super().__init__([], [], [])
        self._cluster = cluster
        self._read_until = -1  # The room log knows nothing of this time, so the first refresh reads all.
        self._kept: OrderedDict[Hashable, _KeptColumn] = OrderedDict()
        self._orders: list[_Order] | None = None
        self.places: list[int] = []  # It counts from zero. Copying numbers is quicker than making them.
        self.unsettled: set[str] = set()  # These nodes have pods that are leaving.

    def of_nodes(self, read: Callable[[Rows, *Args], list[T]], *args: *Args) -> list[T]:
        return self._column(False, read, *args)

    def of_loads(self, read: Callable[[Rows, *Args], list[T]], *args: *Args) -> list[T]:
        return self._column(True, read, *args)

    def select(self, kept: list[bool], loads: Mapping[str, Resources]) -> Columns:
        return _Selection(self, kept, loads)

    def samples(self, feasible: list[bool], percentage: int) -> list[Samples]:
        """The samples of the feasible nodes, for each order in which the scheduler may go through all."""
        if self._orders is None:
            self._orders = [_Order.of(each, self) for each in likely_orders(self.nodes)]
        samples = []
        for places, rearranged in self._orders:
            passing = list(compress(places.values(), rearranged(feasible)))
            samples.append(Samples.at_places(places, passing, percentage))
        return samples

    def refresh(self) -> None:
        changed, self._read_until = self._cluster.room_changes(self._read_until)
        if changed is None:
            changed = sorted({*self.names, *self._cluster.nodes})
        replaced = [name for name in changed if self._read_again(name)]
        if len(self.places) != len(self.names):
            self.places = list(range(len(self.names)))
        for key, column in list(self._kept.items()) if changed else ():
            column.stale.update(changed if column.reads_loads else replaced)
            if len(column.stale) > MAX_STALE:
                del self._kept[key]

    def _read_again(self, name: str) -> bool:
        """Take a node and its load from the view. True if more than its load has changed."""
        place, node = bisect_left(self.names, name), self._cluster.nodes.get(name)
        was_here = self.names[place : place + 1] == [name]
        self.unsettled.discard(name)
        if node is None:
            if was_here:
                self._orders = None
                for values in self._all_lists():
                    del values[place]
            return was_here
        if not was_here:
            for values in self._all_lists():
                values.insert(place, None)
        old, load = self.nodes[place], self._cluster.load(name)
        self.names[place], self.nodes[place], self.taken[place] = node.name, node, load.settled
        if self.taken[place] is not load.taken:
            self.unsettled.add(name)
        if old is not node and not (was_here and order_key(old) == order_key(node)):
            self._orders = None
        return old is not node

    def _all_lists(self) -> Iterable[list[Any]]:
        return self.names, self.nodes, self.taken, *(each.values for each in self._kept.values())

    def _column(self, reads_loads: bool, read: Callable[[Rows, *Args], list[T]], *args: *Args) -> list[T]:
        key = read, args
        if (column := self._kept.get(key)) is None:
            # The list is copied, since `read` may return another column.
            column = self._kept[key] = _KeptColumn(read(self, *args).copy(), reads_loads, set())
            if len(self._kept) > MAX_COLUMNS:
                self._kept.popitem(last=False)
        elif column.stale:
            places = self.places_of(column.stale)
            _patch(column.values, places, read(self.at(places), *args))
            column.stale.clear()
        self._kept.move_to_end(key)
        return column.values


class _Selection(Columns):
    """Some of a cluster's nodes, whose columns are cut from the cluster's."""

    def __init__(self, whole: ClusterColumns, kept: list[bool], loads: Mapping[str, Resources]) -> None:
        self._whole, self._is_kept = whole, kept
        self._sources = list(compress(whole.places, kept))  # These are the nodes' places in the whole.
        self._reloaded = self.places_of(loads)
        self._reloaded_rows = whole.at([self._sources[place] for place in self._reloaded], loads)

    def __len__(self) -> int:
        return len(self._sources)

    def of_nodes(self, read: Callable[[Rows, *Args], list[T]], *args: *Args) -> list[T]:
        return list(compress(self._whole.of_nodes(read, *args), self._is_kept))

    def of_loads(self, read: Callable[[Rows, *Args], list[T]], *args: *Args) -> list[T]:
        values = list(compress(self._whole.of_loads(read, *args), self._is_kept))
        _patch(values, self._reloaded, read(self._reloaded_rows, *args))
        return values

    def places_of(self, names: Collection[str]) -> list[int]:
        sources = filter(self._is_kept.__getitem__, self._whole.places_of(names))
        return [bisect_left(self._sources, source) for source in sources]

    def nodes_at(self, places: Iterable[int]) -> list[Node]:
        return self._whole.nodes_at(map(self._sources.__getitem__, places))


def _patch(values: list[T], places: list[int], new: list[T]) -> None:
    for place, value in zip(places, new, strict=True):
        values[place] = value
