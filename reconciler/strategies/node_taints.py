"""Evicts pods that do not tolerate a taint of their node."""

from fnmatch import fnmatchcase
from typing import Self

import pydantic

from reconciler.cluster.changes import Field
from reconciler.cluster.wakeups import Until
from reconciler.guards.holds import Hold, Motive, Proposal
from reconciler.guards.surge import budget_never_allows, budget_wakes
from reconciler.model.durations import show_duration
from reconciler.model.nodes import CORDON, Node, Taint, tolerates
from reconciler.model.pods import Pod
from reconciler.strategies.base import NamespacedArgs, Review, Trigger, on
from reconciler.strategies.pod_rule import PodRule

# Their owners drain these nodes themselves, once replacements exist.
DRAIN_TAINTS = {
    "karpenter.sh/disrupted",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
}


class NodeTaintsArgs(NamespacedArgs):
    """The arguments of RemovePodsViolatingNodeTaints."""

    include_prefer_no_schedule: bool = False
    excluded_taints: list[str] = []
    included_taints: list[str] | None = None

    @pydantic.model_validator(mode="after")
    def _one_list(self) -> Self:
        if self.excluded_taints and self.included_taints:
            raise ValueError("set only one of includedTaints and excludedTaints")
        return self


def _listed(taint: Taint, entries: list[str]) -> bool:
    return taint.key in entries or (bool(taint.value) and f"{taint.key}={taint.value}" in entries)


class NodeTaints(PodRule[NodeTaintsArgs]):
    """The strategy RemovePodsViolatingNodeTaints."""

    name = "RemovePodsViolatingNodeTaints"
    Args = NodeTaintsArgs
    pod_fields = (Field.POD_RULES,)
    node_fields = (Field.NODE_TAINTS,)

    def triggers(self) -> list[Trigger]:
        cordons = on(self._that_node, Field.NODE_CORDON) if self.profile.moves.surge else []
        return super().triggers() + cordons

    def node_may_violate(self, node: Node) -> bool:
        return any(map(self._counts, node.taints)) or self._surges_off(node)

    def violation(self, pod: Pod, node: Node, review: Review) -> Proposal | None:
        if self._surges_off(node) and self._is_cordoned_out(pod):
            review.wait_for(*budget_wakes(self.cluster, pod))
            if budget_never_allows(self.cluster, pod):
                reason = "its node is cordoned, and its PodDisruptionBudget would block a drain for ever"
                return Proposal(pod, reason, Motive.MISPLACED, read_node=True)
        if not (taints := self._untolerated(pod, node)):
            return None
        taint = min(taints, key=lambda each: self._lasting_at(node, each))
        reason = f"it does not tolerate the taint {taint}"
        earliest = min(each.added or 0.0 for each in taints)
        proposal = Proposal(pod, reason, Motive.MISPLACED, read_node=True, earliest=earliest)
        passing = self.settings.guards.passing_taints
        if passing and review.now < (at := self._lasting_at(node, taint)):
            why = f"the taint {taint.key} may pass: it has not lasted {show_duration(passing.for_)}"
            proposal.wait = Hold("passingTaints", why, "time", (Until(at),))
            # One pass counts a wait as served, unless the node itself shows that it is not.
            if review.now < max(min(earliest, review.now), node.ready_since) + passing.for_:
                proposal.obstacle = proposal.wait
        return proposal

    def violates_on_arrival(self, pod: Pod) -> bool:
        node = self.cluster.nodes[pod.node]
        return bool(self._untolerated(pod, node)) or (self._surges_off(node) and self._is_cordoned_out(pod))

    def facts(self, pod: Pod, review: Review) -> str:
        node = self.cluster.nodes[pod.node]
        if pod.status.finished:
            return "it has finished"
        told = [
            f"{taint} {'is tolerated' if self._counts(taint) else 'does not count'}" for taint in node.taints
        ]
        return "; ".join(told) or "its node has no taints"

    def _surges_off(self, node: Node) -> bool:
        """Whether pods that somebody else's drain could never evict leave this node at once."""
        return node.cordoned and self.profile.moves.surge and self._counts(CORDON)

    def _is_cordoned_out(self, pod: Pod) -> bool:
        return not pod.status.finished and not tolerates(pod.template.needs.tolerations, CORDON)

    def _untolerated(self, pod: Pod, node: Node) -> list[Taint]:
        if pod.status.finished:
            return []
        tolerations = pod.template.needs.tolerations
        return [taint for taint in node.taints if self._counts(taint) and not tolerates(tolerations, taint)]

    def _counts(self, taint: Taint) -> bool:
        args = self.args
        soft = taint.effect == "PreferNoSchedule" and args.include_prefer_no_schedule
        if (taint.effect != "NoSchedule" and not soft) or _listed(taint, args.excluded_taints):
            return False
        if taint.key in DRAIN_TAINTS and (args.included_taints is None or self.selector.team is not None):
            return False
        return args.included_taints is None or _listed(taint, args.included_taints)

    def _lasting_at(self, node: Node, taint: Taint) -> float:
        passing = self.settings.guards.passing_taints
        if passing and any(fnmatchcase(taint.key, pattern) for pattern in passing.keys):
            # A node that recovers turns ready first, and loses the taints of its outage afterwards.
            return max(self.cluster.node_index.tainted_since(node, taint), node.ready_since) + passing.for_
        return 0.0
