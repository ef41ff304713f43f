"""Nodes by name, label and topology domain."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping

from reconciler.cluster.indexes import Groups, count
from reconciler.model.nodes import Node, NodeChoice, NodeTerm, Taint
from reconciler.model.pods import Topology
from reconciler.model.selectors import Selector

MAX_DOMAIN_MAPS = 64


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


class NodeIndex:
    def __init__(self) -> None:
        self.by_name: dict[str, Node] = {}
        self.ready = 0
        self.unreadable = 0
        self.version = 0
        self._by_label: dict[str, Groups[str, str]] = {}  # Only keys that were asked for.
        self._domains: OrderedDict[tuple[Topology, Selector | None], Domains] = OrderedDict()
        self._tainted_at: dict[str, dict[Taint, float]] = {}

    def replace(self, name: str, new: Node | None, now: float) -> None:
        old = self.by_name.get(name)
        self.version += 1
        for node, step in ((old, -1), (new, 1)):
            if node:
                self.ready += step * node.ready
                self.unreadable += step * bool(node.unreadable)
                for key, by_value in self._by_label.items():
                    if key in node.labels:
                        (by_value.add if step > 0 else by_value.discard)(node.labels[key], name)
        for domains in self._domains.values():
            domains.stale.add(name)
        seen = self._tainted_at.pop(name, {})
        if new is None:
            del self.by_name[name]
            for domains in self._domains.values():
                domains.refresh(self.by_name)  # Or the names of departed nodes would pile up.
            return
        self.by_name[name] = new
        if new.taints:
            self._tainted_at[name] = {taint: seen.get(taint, now) for taint in new.taints}

    def tainted_since(self, node: Node, taint: Taint) -> float:
        """The taint's own time, or else when we first saw it."""
        seen = self._tainted_at[node.name][taint]
        return min(seen, taint.added or seen)

    def with_label(self, key: str, value: str) -> Collection[str]:
        if key not in self._by_label:
            by_value = self._by_label[key] = Groups()
            for node in self.by_name.values():
                if key in node.labels:
                    by_value.add(node.labels[key], node.name)
        return self._by_label[key][value]

    def tidy(self) -> None:
        """Stop indexing the label keys that no node has."""
        self._by_label = {key: by_value for key, by_value in self._by_label.items() if by_value}

    def narrowed(self, choice: NodeChoice) -> Collection[str] | None:
        """A superset of the nodes that match, or None if the index cannot tell."""
        if (found := self._anchored(NodeTerm(choice.selector))) is not None or choice.terms is None:
            return found
        parts = [part for term in choice.terms if (part := self._anchored(term)) is not None]
        return _union(parts) if len(parts) == len(choice.terms) else None

    def matching(self, choice: NodeChoice) -> Iterator[Node]:
        names = self.narrowed(choice)
        nodes = self.by_name.values() if names is None else (self.by_name[name] for name in names)
        return filter(choice.matches, nodes)

    def domains(self, topology: Topology, pool: Selector | None = None) -> Domains:
        key = topology, pool
        if key not in self._domains:
            names = self.narrowed(topology.choice)
            self._domains[key] = Domains(topology, pool, self.by_name if names is None else names)
            if len(self._domains) > MAX_DOMAIN_MAPS:
                self._domains.popitem(last=False)
        self._domains.move_to_end(key)
        self._domains[key].refresh(self.by_name)
        return self._domains[key]

    def _anchored(self, term: NodeTerm) -> Collection[str] | None:
        for each in term.names:
            if each.operator == "In":
                return [name for name in each.values if name in self.by_name]
        anchor = term.labels.anchor()
        return anchor and _union([self.with_label(anchor.key, value) for value in anchor.values])


def _union(parts: list[Collection[str]]) -> Collection[str]:
    return parts[0] if len(parts) == 1 else {name for part in parts for name in part}
