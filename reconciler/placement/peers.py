"""The rules that depend on other pods: affinity, anti-affinity and topology spread."""

from collections import Counter
from collections.abc import Iterable, Iterator

from reconciler.cluster.store import Store
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod, PodTerm, Spread, Template

AFFINITY = "pod affinity"
ANTI_AFFINITY = "pod anti-affinity"
REPELLED = "another pod's anti-affinity"
SPREAD = "topology spread"
RULES = frozenset([AFFINITY, ANTI_AFFINITY, REPELLED, SPREAD])


class Peers:
    """Where a pod's peers are, as its replacement would find them: the pod itself is gone."""

    def __init__(self, store: Store, pod: Pod) -> None:
        self._store, self._pod = store, pod
        index, template, needs = store.templates, pod.template, pod.template.needs
        self.namespaces = {template.namespace}  # Where a pod's arrival or exit can change the answer.

        self._barred: list[tuple[str, set[str], str]] = []
        for term in needs.anti_affinity:
            self._barred.append((term.key, self._domains(term.key, index.selected_by(term)), ANTI_AFFINITY))
        for term in index.terms_against(template):
            if term not in needs.anti_affinity or not self._covered(index.by_anti_affinity[term], term):
                self._barred.append(
                    (term.key, self._domains(term.key, index.by_anti_affinity[term]), REPELLED)
                )

        self._wanted: dict[str, set[str]] = {}
        self._may_go_first = False
        if needs.affinity:
            self.namespaces.update(index.namespaces_of(needs.affinity[0]))
            matching = [each for each in index.selected_by(needs.affinity[0]) if self._attracts(each)]
            self._wanted = {term.key: self._domains(term.key, matching) for term in needs.affinity}
            self._may_go_first = not any(self._wanted.values()) and self._attracts(template)

        self._spreads = [(each, *self._spread(each)) for each in needs.spread if each.hard]

    def refusal(self, node: Node) -> str | None:
        labels = node.labels
        for spread, counts, most in self._spreads:
            domain = labels.get(spread.topology.key)
            if domain is None or counts[domain] > most:
                return SPREAD
        for key, domains in self._wanted.items():
            if key not in labels or not (self._may_go_first or labels[key] in domains):
                return AFFINITY
        for key, domains, rule in self._barred:
            if labels.get(key) in domains:
                return rule
        return None

    def _covered(self, carriers: Iterable[Template], term: PodTerm) -> bool:
        """Whether the pod's own copy of the term already bars every domain of its carriers."""
        return all(self._store.templates.selects(term, carrier) for carrier in carriers)

    def _attracts(self, template: Template) -> bool:
        return all(
            self._store.templates.selects(term, template) for term in self._pod.template.needs.affinity
        )

    def _others(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        uid = self._pod.uid
        return (pod for pod in pods if pod.uid != uid and not pod.status.finished)

    def _domains(self, key: str, templates: Iterable[Template]) -> set[str]:
        templates = list(templates)
        self.namespaces.update(template.namespace for template in templates)
        nodes = self._store.nodes
        names = {pod.node for pod in self._others(self._store.templates.pods_of(templates))}
        return {
            value for name in names if name in nodes and (value := nodes[name].labels.get(key)) is not None
        }

    def _spread(self, spread: Spread) -> tuple[Counter[str], int]:
        """The pods in each domain, and the most that a domain may hold and still take this one."""
        domains = self._store.node_index.domains(spread.topology)
        of_node = domains.of_node
        pods = self._others(self._store.templates.counted_by(spread))
        counts = Counter(of_node[pod.node] for pod in pods if pod.node in of_node)
        every_domain_used = len(counts) == len(domains.sizes) >= spread.min_domains
        smallest = min(counts.values()) if every_domain_used else 0
        return counts, smallest + spread.max_skew - spread.selector.matches(self._pod.template.labels)
