"""Evicts pods that share a topology domain with a pod that their own anti-affinity rules out."""

from reconciler.guards.holds import Motive, Proposal
from reconciler.model.nodes import Node
from reconciler.model.pods import REQUIRED, STAYING, Pod, PodTerm, Template
from reconciler.strategies.base import NamespacedArgs, Review
from reconciler.strategies.peer_rule import ONLY_REQUIRED, PeerRule, TermType, TermTypes


class AntiAffinityArgs(NamespacedArgs):
    """The arguments of RemovePodsViolatingInterPodAntiAffinity."""

    pod_anti_affinity_type: TermTypes = ONLY_REQUIRED


class AntiAffinity(PeerRule[AntiAffinityArgs]):
    """The strategy RemovePodsViolatingInterPodAntiAffinity."""

    name = "RemovePodsViolatingInterPodAntiAffinity"
    Args = AntiAffinityArgs
    attracts = False

    @property
    def types(self) -> list[TermType]:
        return self.args.pod_anti_affinity_type

    def required_terms(self, template: Template) -> tuple[PodTerm, ...]:
        return template.needs.anti_affinity

    def broken_rule(self, pod: Pod, node: Node, review: Review) -> Proposal | None:
        if not (clash := self._clash(pod, node)):
            return None
        key, peer = clash
        reason = f"its anti-affinity rules out {peer}, which shares {key}={node.labels[key]}"
        return Proposal(pod, reason, Motive.MISPLACED)

    def violates_on_arrival(self, pod: Pod) -> bool:
        return REQUIRED in self.types and self._clash(pod, self.cluster.nodes[pod.node]) is not None

    def _clash(self, pod: Pod, node: Node) -> tuple[str, Pod] | None:
        if pod.status.finished:
            return None
        index = self.cluster.templates
        for term in pod.template.needs.anti_affinity:
            for peer in self.in_domain(node, term.key, index.selected_by(term)):
                if peer.uid != pod.uid and index.selects(term, peer.template) and self._is_peer(peer):
                    return term.key, peer
        return None

    def _is_peer(self, pod: Pod) -> bool:
        if (
            pod.presence is not STAYING
            or pod.status.finished
            or not self.selector.in_pool(self.cluster.nodes[pod.node])
        ):
            return False
        return self.selector.namespace_selected(pod.namespace) and self.selector.labels.matches(
            pod.template.labels
        )
