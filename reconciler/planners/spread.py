"""Keeps ConsolidateNodes from undoing the spread that a workload asks for, however softly."""

from collections import Counter
from collections.abc import Collection, Iterator

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import ANY_NODE, Node
from reconciler.model.pods import Pod, Spread, Topology


class SpreadCheck:
    """Judges landings while some nodes are being emptied."""

    def __init__(self, staying: Collection[Node], keeps_soft_skew: bool) -> None:
        """With `keeps_soft_skew`, another strategy moves pods that exceed a soft constraint's `maxSkew`."""
        self._staying, self._keeps_soft_skew = staying, keeps_soft_skew
        self._domains: dict[Topology, set[str]] = {}

    def harm(self, cluster: ClusterView, pod: Pod, node: Node) -> str | None:
        """What is wrong with the pod's landing on this node, in this view."""
        for spread in (*pod.template.needs.spread, *_preferred_spreads(pod)):
            key, source = spread.topology.key, cluster.nodes.get(pod.node)
            domain = node.labels.get(key)
            if domain is None or not source or source.labels.get(key) == domain:
                continue
            if not spread.selector.matches(pod.template.labels):
                continue
            siblings = _domains_of_siblings(cluster, pod, spread)
            if next(siblings, None) == domain and all(each == domain for each in siblings):
                return f"with all its siblings in {key}={domain}, though they ask to be spread"
            if self._keeps_soft_skew and spread.max_skew and not spread.hard:
                counts = Counter(_domains_of_siblings(cluster, pod, spread))
                if counts[domain] + 1 - self._fewest(spread.topology, counts) > spread.max_skew:
                    return f"past the maxSkew of its spread over {key}, which this policy enforces"
        return None

    def _fewest(self, topology: Topology, counts: Counter[str]) -> int:
        """The fewest pods in a domain that keeps a node."""
        if topology not in self._domains:
            self._domains[topology] = set(filter(None, map(topology.domain_of, self._staying)))
        domains = self._domains[topology]
        return min(map(counts.__getitem__, domains), default=0) if len(domains) <= len(counts) else 0


def _preferred_spreads(pod: Pod) -> Iterator[Spread]:
    """Its preferred anti-affinity, as constraints with no `maxSkew`."""
    for weight, term in pod.template.needs.preferred_terms:
        if weight < 0:
            topology = Topology(term.key, (term.key,), ANY_NODE, None)
            yield Spread(pod.namespace, term.selector, topology, max_skew=0, min_domains=1, hard=False)


def _domains_of_siblings(cluster: ClusterView, pod: Pod, spread: Spread) -> Iterator[str]:
    for other in cluster.counted_by(spread):
        node = cluster.nodes.get(other.node)
        if other.uid != pod.uid and node and spread.topology.key in node.labels:
            yield node.labels[spread.topology.key]
