"""Evicts pods that share a topology domain with a pod that their own anti-affinity rules out."""

from collections.abc import Iterable, Iterator

from reconciler.cluster.changes import (
    Field,
    NamespaceChange,
    NodeChange,
    NodeField,
    PodChange,
    PodField,
)
from reconciler.guards.holds import Motive, Proposal
from reconciler.model.nodes import Node
from reconciler.model.pods import STAYING, Pod, PodTerm, Template
from reconciler.model.selectors import Labels
from reconciler.strategies.base import NamespacedArgs, Review, Trigger, on
from reconciler.strategies.pod_rule import PodRule

SMALL_DOMAIN = 1  # Up to this many nodes, reading their pods beats reading a workload's.


class AntiAffinity(PodRule[NamespacedArgs]):
    """The strategy RemovePodsViolatingInterPodAntiAffinity."""

    name = "RemovePodsViolatingInterPodAntiAffinity"
    Args = NamespacedArgs
    victims_interact = True
    node_fields = (Field.NODE_LABELS,)

    def triggers(self) -> list[Trigger]:
        peer: list[PodField] = [Field.POD_BOUND, Field.POD_LEAVING, Field.POD_REMOVED]
        peer += [Field.POD_LABELS, Field.POD_PHASE]
        node: list[NodeField] = [Field.NODE_ADDED, Field.NODE_REMOVED, Field.NODE_LABELS, Field.NODE_READY]
        return [
            *super().triggers(),
            *on(self._around_pod, *peer),
            *on(self._around_node, *node),
            *on(self._across_namespaces, Field.NAMESPACE),
        ]

    def pod_may_violate(self, pod: Pod) -> bool:
        return bool(pod.template.needs.anti_affinity)

    def violation(self, pod: Pod, node: Node, review: Review) -> Proposal | None:
        if not (clash := self._clash(pod, node)):
            return None
        key, peer = clash
        reason = f"its anti-affinity rules out {peer}, which shares {key}={node.labels[key]}"
        return Proposal(pod, reason, Motive.MISPLACED)

    def violates_on_arrival(self, pod: Pod) -> bool:
        return self._clash(pod, self.cluster.nodes[pod.node]) is not None

    def facts(self, pod: Pod, review: Review) -> str:
        if pod.status.finished:
            return "it has finished"
        if keys := sorted({term.key for term in pod.template.needs.anti_affinity}):
            return f"no pod that it rules out shares its {' or '.join(keys)}"
        return "it has no required anti-affinity"

    def _clash(self, pod: Pod, node: Node) -> tuple[str, Pod] | None:
        if pod.status.finished:
            return None
        index = self.cluster.templates
        for term in pod.template.needs.anti_affinity:
            for peer in self._in_domain(node, term.key, index.selected_by(term)):
                if peer.uid != pod.uid and index.selects(term, peer.template) and self._is_peer(peer):
                    return term.key, peer
        return None

    def _is_peer(self, pod: Pod) -> bool:
        if (
            pod.presence is not STAYING
            or pod.status.finished
            or not self.reach.in_pool(self.cluster.nodes[pod.node])
        ):
            return False
        return self.reach.namespace_selected(pod.namespace) and self.reach.labels.matches(pod.template.labels)

    def _in_domain(self, node: Node, key: str, templates: Iterable[Template]) -> Iterator[Pod]:
        """The pods of these templates in the node's domain; in a small domain, other pods too."""
        if (value := node.labels.get(key)) is None:
            return iter(())
        cluster = self.cluster
        names = cluster.node_index.with_label(key, value)
        if len(names) <= SMALL_DOMAIN:
            return (pod for name in names for pod in cluster.pods_on(name))
        return (pod for pod in cluster.pods_of(templates) if pod.node in names)

    def _repelled_by(self, template: Template, node: Node) -> Iterator[str]:
        """The nodes of pods that such a pod on this node would put in violation."""
        index = self.cluster.templates
        for term in index.terms_against(template):
            for pod in self._in_domain(node, term.key, index.by_anti_affinity[term]):
                if pod.presence is STAYING and term in pod.template.needs.anti_affinity:
                    yield pod.node

    def _around_pod(self, change: PodChange) -> Iterable[str]:
        node = self.cluster.nodes.get(change.latest.node)
        if not node:
            return ()
        templates = {pod.template for pod in change.sides}
        return {name for template in templates for name in self._repelled_by(template, node)}

    def _around_node(self, change: NodeChange) -> Iterable[str]:
        templates = {pod.template for pod in self.cluster.pods_on(change.latest.name)}
        return {name for node in change.sides for each in templates for name in self._repelled_by(each, node)}

    def _across_namespaces(self, change: NamespaceChange) -> Iterable[str]:
        def verdicts(term: PodTerm) -> set[bool]:
            sides: Iterable[Labels] = (side.labels if side else {} for side in (change.old, change.new))
            selector = term.namespace_selector
            return set() if selector is None else set(map(selector.matches, sides))

        index = self.cluster.templates
        flipped = (term for term in index.by_anti_affinity if len(verdicts(term)) > 1)
        return {
            pod.node
            for term in flipped
            for pod in self.cluster.pods_of(index.by_anti_affinity[term])
            if pod.node
        }
