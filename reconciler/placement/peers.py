"""The rules that depend on other pods: affinity, anti-affinity and topology spread."""

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod, PodTerm, Spread, Template
from reconciler.model.selectors import EVERYTHING

AFFINITY = "pod affinity"
ANTI_AFFINITY = "pod anti-affinity"
REPELLED = "another pod's anti-affinity"
SPREAD = "topology spread"
RULES = frozenset([AFFINITY, ANTI_AFFINITY, REPELLED, SPREAD])


def widest(term: PodTerm) -> PodTerm:
    """kube-scheduler 1.34 takes an incoming pod's all-negative namespaceSelector for every namespace.

    We cannot tell which scheduler runs, so a destination must pass under both readings.
    """
    selector = term.namespace_selector
    return (
        term._replace(namespace_selector=EVERYTHING)
        if selector is not None and selector.matches({})
        else term
    )


def position(cluster: ClusterView, pod: Pod, node: Node) -> Hashable:
    """What a pod's absence from its node changes for the other nodes.

    Replicas in the same position get the same verdict from `Peers` on every node but their own two.
    """
    needs, labels = pod.template.needs, node.labels
    repelled_from = (term.key for term in needs.anti_affinity if term.key in labels)
    return (
        tuple(each.topology.domain_of(node) for each in needs.spread if each.hard),
        tuple(labels.get(term.key) for term in needs.affinity),
        tuple(
            (key, labels[key])
            for key in repelled_from
            if len(cluster.node_index.with_label(key, labels[key])) > 1
        ),
    )


class Peers:
    """The domains of a pod's peers, as its replacement would find them.

    The pod itself is gone; or with `overlap`, it has been released and still runs.
    """

    def __init__(self, cluster: ClusterView, pod: Pod, overlap: bool = False) -> None:
        self._cluster, self._pod = cluster, pod
        self._released = pod.template.as_released() if overlap else None
        index, template, needs = cluster.templates, pod.template, pod.template.needs
        self.namespaces = {template.namespace}  # Where a pod's arrival or exit can change the answer.

        self._barred: list[tuple[str, set[str], str]] = []
        for term in map(widest, needs.anti_affinity):
            with_own = self._released is not None and index.selects(term, self._released)
            domains = self._domains(term.key, index.selected_by(term), with_own)
            self._barred.append((term.key, domains, ANTI_AFFINITY))
        for term in index.terms_against(template):
            carriers, carried = index.by_anti_affinity[term], term in needs.anti_affinity
            if overlap or not (carried and self._covered(carriers, term)):
                domains = self._domains(term.key, carriers, overlap and carried)
                self._barred.append((term.key, domains, REPELLED))

        self._wanted: list[tuple[str, set[str] | None]] = []  # None: any domain will do.
        if needs.affinity:
            for terms in {needs.affinity, tuple(map(widest, needs.affinity))}:
                self._wanted += self._attracting(terms)

        self._spreads = [(each, *self._spread(each)) for each in needs.spread if each.hard]

    @property
    def has_rules(self) -> bool:
        return bool(self._barred or self._wanted or self._spreads)

    def refusal(self, node: Node) -> str | None:
        labels = node.labels
        for spread, counts, most in self._spreads:
            domain = labels.get(spread.topology.key)
            if domain is None or counts[domain] > most:
                return SPREAD
        for key, wanted in self._wanted:
            if key not in labels or (wanted is not None and labels[key] not in wanted):
                return AFFINITY
        for key, domains, rule in self._barred:
            if labels.get(key) in domains:
                return rule
        return None

    def barred_by(self, arrivals: list[Template], node: Node) -> bool:
        """Whether these pods, were they on the node, would keep this one off it."""
        template, selects = self._pod.template, self._cluster.templates.selects
        pairs = [(widest(term), other) for other in arrivals for term in template.needs.anti_affinity]
        pairs += [(term, template) for other in arrivals for term in other.needs.anti_affinity]
        if any(term.key in node.labels and selects(term, pod) for term, pod in pairs):
            return True
        for spread, counts, _ in self._spreads:
            neighbours = (each.labels for each in arrivals if each.namespace == spread.namespace)
            more = sum(map(spread.selector.matches, neighbours)) if spread.selector.requirements else 0
            if more and (domain := self._cluster.node_index.domains(spread.topology).of_node.get(node.name)):
                after = counts + Counter({domain: more})
                if after[domain] > self._most(spread, after):
                    return True
        return False

    def _covered(self, carriers: Iterable[Template], term: PodTerm) -> bool:
        """Whether the pod's own copy of the term already bars every domain of its carriers."""
        return all(self._cluster.templates.selects(term, carrier) for carrier in carriers)

    def _attracting(self, terms: tuple[PodTerm, ...]) -> list[tuple[str, set[str] | None]]:
        """For each term's key, the domains with a pod that matches all the terms."""
        index = self._cluster.templates

        def attracts(template: Template) -> bool:
            return all(index.selects(term, template) for term in terms)

        self.namespaces.update(index.namespaces_of(terms[0]))
        matching = list(filter(attracts, index.selected_by(terms[0])))
        present = self._released is not None and attracts(self._released)
        found = {term.key: self._domains(term.key, matching, present) for term in terms}
        goes_first = not any(found.values()) and attracts(self._pod.template)
        return [(key, None if goes_first else domains) for key, domains in found.items()]

    def _domains(self, key: str, templates: Iterable[Template], with_own: bool) -> set[str]:
        templates = list(templates)
        self.namespaces.update(template.namespace for template in templates)
        nodes = self._cluster.nodes
        uid, pods = self._pod.uid, self._cluster.pods_of(templates)
        names = {pod.node for pod in pods if pod.uid != uid and not pod.status.finished}
        names.update([self._pod.node] * with_own)
        names.update(each.node for each in self._cluster.bookings_of(templates) if each.uid != uid)
        return {
            value for name in names if name in nodes and (value := nodes[name].labels.get(key)) is not None
        }

    def _spread(self, spread: Spread) -> tuple[Counter[str], int]:
        """The pods in each domain, and the most that a domain may hold and still take this one."""
        of_node = self._cluster.node_index.domains(spread.topology).of_node
        names = [each.node for each in self._cluster.counted_by(spread) if each.uid != self._pod.uid]
        if self._released and spread.selector.requirements and spread.selector.matches(self._released.labels):
            names.append(self._pod.node)
        counts = Counter(of_node[name] for name in names if name in of_node)
        return counts, self._most(spread, counts)

    def _most(self, spread: Spread, counts: Counter[str]) -> int:
        domains = self._cluster.node_index.domains(spread.topology)
        every_domain_used = len(counts) == len(domains.sizes) >= spread.min_domains
        smallest = min(counts.values()) if every_domain_used else 0
        return smallest + spread.max_skew - spread.selector.matches(self._pod.template.labels)


def dependants(cluster: ClusterView, pod: Pod) -> Iterator[tuple[str, str, Pod]]:
    """The domains, as label and value, in which it is the only partner that a staying pod requires."""
    index, home = cluster.templates, cluster.nodes.get(pod.node)
    for term in index.terms_scoring(pod.template):
        carriers = [each for each in index.by_scored_term[term] if term in each.needs.affinity]
        if not carriers or not home or (value := home.labels.get(term.key)) is None:
            continue
        near = cluster.node_index.with_label(term.key, value)
        partners, needy = (
            [each for each in cluster.pods_of(templates) if _stays_beside(cluster, each, pod, near)]
            for templates in (index.selected_by(term), carriers)
        )
        if needy and not partners:
            yield term.key, value, needy[0]


def _stays_beside(cluster: ClusterView, other: Pod, pod: Pod, near: Container[str]) -> bool:
    going = other.leaving or other.status.finished or other.node in cluster.avoided
    return other.node in near and other.uid != pod.uid and not going
