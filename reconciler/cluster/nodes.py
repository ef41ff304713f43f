"""Nodes by name, label and topology domain."""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from reconciler.cluster.change_queue import ChangeQueue
from reconciler.cluster.changes import NodeChange
from reconciler.cluster.indexes import Groups, count
from reconciler.cluster.room_log import RoomLog
from reconciler.cluster.table import Table
from reconciler.model.marks import UndoRecord
from reconciler.model.nodes import Node, NodeChoice, NodeTerm, Taint
from reconciler.model.pods import Topology
from reconciler.model.selectors import Selector

MAX_DOMAIN_MAPS = 64
_VERSIONS = itertools.count(1)  # A fork's nodes never have the version of the real ones.


class Domains:
    """A topology's domains. With a pool, only its ready nodes count."""

    def __init__(self, topology: Topology, pool: Selector | None, names: Iterable[str]) -> None:
        self._topology, self._pool = topology, pool
        self.stale = set(names)
        self.of_node: dict[str, str] = {}
        self.sizes: dict[str, int] = {}

    def refresh(self, nodes: Mapping[str, Node]) -> None:
        while self.stale:
            name = self.stale.pop()
            if (old := self.of_node.pop(name, None)) is not None:
                count(self.sizes, old, -1)
            if (new := domain_in(self._topology, self._pool, nodes.get(name))) is not None:
                self.of_node[name] = new
                count(self.sizes, new, 1)


def domain_in(topology: Topology, pool: Selector | None, node: Node | None) -> str | None:
    if node is None or (pool is not None and not (node.ready and pool.matches(node.labels))):
        return None
    return topology.domain_of(node)


class NodeQueries:
    """The questions about many nodes that an index can answer. It can only be read."""

    def __init__(self, by_name: Mapping[str, Node]) -> None:
        self._by_name = by_name
        self.version = 0  # It goes up whenever a node changes.
        self.ready = 0
        self.unreadable = 0
        self.image_holders: dict[str, int] = {}  # It counts the nodes that have each image.
        self.steered: set[str] = set()  # These nodes have our soft taint.
        self.moves: dict[str, UndoRecord] = {}  # These have that taint or its annotation.
        self.due_for_removal: set[str] = set()
        self._by_label: dict[str, Groups[str, str]] = {}  # It has only the keys that were asked for.
        self._domains: OrderedDict[tuple[Topology, Selector | None], Domains] = OrderedDict()
        self._tainted_at: dict[str, dict[Taint, float]] = {}

    def tainted_since(self, node: Node, taint: Taint) -> float:
        """The taint's own time, or else when we first saw it."""
        seen = self._tainted_at[node.name][taint]
        return min(seen, taint.added or seen)

    def with_label(self, key: str, value: str) -> Collection[str]:
        if key not in self._by_label:
            by_value = self._by_label[key] = Groups()
            for node in self._by_name.values():
                if key in node.labels:
                    by_value.add(node.labels[key], node.name)
        return self._by_label[key][value]

    def narrowed(self, choice: NodeChoice) -> Collection[str] | None:
        """A superset of the nodes that match, or None if the index cannot tell."""
        if (found := self._narrowed_by(NodeTerm(choice.selector))) is not None or choice.terms is None:
            return found
        parts = [part for term in choice.terms if (part := self._narrowed_by(term)) is not None]
        return _union(parts) if len(parts) == len(choice.terms) else None

    def matching(self, choice: NodeChoice) -> Iterator[Node]:
        names = self.narrowed(choice)
        nodes = self._by_name.values() if names is None else (self._by_name[name] for name in names)
        return filter(choice.matches, nodes)

    def domains(self, topology: Topology, pool: Selector | None = None) -> Domains:
        key = topology, pool
        if not (domains := self._domains.get(key)):
            names = self.narrowed(topology.choice)
            domains = self._domains[key] = Domains(topology, pool, self._by_name if names is None else names)
            if len(self._domains) > MAX_DOMAIN_MAPS:
                self._domains.popitem(last=False)
        self._domains.move_to_end(key)
        domains.refresh(self._by_name)
        return domains

    def _narrowed_by(self, term: NodeTerm) -> Collection[str] | None:
        for each in term.names:
            if each.operator == "In":
                return [name for name in each.values if name in self._by_name]
        found = [
            [self.with_label(key, value) for value in values] for key, _, values in term.labels.anchors()
        ]
        return _union(min(found, key=lambda groups: sum(map(len, groups)))) if found else None


class NodeIndex(NodeQueries):
    """The index of nodes, with the means to keep it up to date."""

    def replace(self, name: str, old: Node | None, new: Node | None, now: float) -> None:
        self.version = next(_VERSIONS)
        for node, step in ((old, -1), (new, 1)):
            if node:
                self.ready += step if node.ready else 0
                self.unreadable += step if node.unreadable else 0
                for key, by_value in self._by_label.items():
                    if key in node.labels:
                        (by_value.add if step > 0 else by_value.discard)(node.labels[key], name)
        self._index_scores(name, old, new)
        (self.due_for_removal.add if new and new.is_due_for_removal else self.due_for_removal.discard)(name)
        for domains in self._domains.values():
            domains.stale.add(name)
            if new is None:
                domains.refresh(self._by_name)  # Otherwise removed nodes would stay in `stale`.
        seen = self._tainted_at.pop(name, {})
        if new and new.taints:
            self._tainted_at[name] = {taint: seen.get(taint, now) for taint in new.taints}

    def _index_scores(self, name: str, old: Node | None, new: Node | None) -> None:
        if not (old and new and old.images == new.images):
            for node, step in ((old, -1), (new, 1)):
                for image in node.images if node else ():
                    count(self.image_holders, image, step)
        (self.steered.add if new and new.steered else self.steered.discard)(name)
        self.moves.pop(name, None)
        if new and new.move:
            self.moves[name] = new.move

    def prune(self) -> None:
        """Stop indexing the label keys that no node has."""
        self._by_label = {key: by_value for key, by_value in self._by_label.items() if by_value}


class NodeTable(Table[str, Node]):
    """The nodes by name, with their index."""

    def __init__(self, changes: ChangeQueue, room_log: RoomLog, now: Callable[[], float]) -> None:
        super().__init__(changes, NodeChange)
        self._room_log, self._now = room_log, now
        self.index = NodeIndex(self)

    def forked(self) -> "NodeTable":
        """A copy, whose changes nobody hears of."""
        copy = NodeTable(ChangeQueue(), RoomLog(), self._now)
        for name, node in self.items():
            copy.put(name, node)
        return copy

    def _reindex(self, key: str, old: Node | None, new: Node | None) -> None:
        self.index.replace(key, old, new, self._now())
        self._room_log.note(key)


def _union(parts: list[Collection[str]]) -> Collection[str]:
    return parts[0] if len(parts) == 1 else {name for part in parts for name in part}
