"""The rules that depend on the node alone: its readiness, cordon, taints and labels."""

from typing import NamedTuple

from reconciler.model import schedulers
from reconciler.model.nodes import (
    ANY_NODE,
    CORDON,
    Node,
    NodeChoice,
    Tolerations,
    blocking_taint,
    tolerates,
)
from reconciler.model.pods import SchedulingSpec
from reconciler.model.schedulers import DEFAULT_PROFILE, SchedulerProfile
from reconciler.placement.filters.base import SpecFilter
from reconciler.placement.room import Room

NODE_AFFINITY = "node selector or affinity"
ADDED_AFFINITY = "its scheduler's addedAffinity"


class NodeRules(NamedTuple):
    """A pod's node selector, node affinity and tolerations. Many workloads have the same."""

    choice: NodeChoice
    tolerations: Tolerations
    added: NodeChoice = ANY_NODE  # Its scheduler requires this of all its pods.

    @classmethod
    def of(cls, needs: SchedulingSpec, scheduler: SchedulerProfile = DEFAULT_PROFILE) -> "NodeRules":
        """Without the scheduler, the rules admit every node on which the pod may land, and perhaps more."""
        return cls(needs.choice, needs.tolerations, scheduler.added_choice)

    def refusal(self, node: Node) -> str:
        if not node.ready:
            return "not ready"
        if node.cordoned and not tolerates(self.tolerations, CORDON):
            return "cordoned"
        if taint := blocking_taint(self.tolerations, node):
            return f"untolerated taint {taint.key}"
        if self.added.terms is not None and not self.added.matches(node):
            return ADDED_AFFINITY
        return "" if self.choice.matches(node) else NODE_AFFINITY


class NodeAdmits(SpecFilter):
    """The node must pass the pod's NodeRules."""

    plugins = schedulers.CORDONS, schedulers.TAINTS, schedulers.NODE_AFFINITY

    def refusal(self, node: Node, room: Room | None) -> str:
        verdicts = self.incoming.node_verdicts
        if (verdict := verdicts.get(node.name)) is None:
            rules = NodeRules.of(self.pod.template.needs, self.incoming.scheduler)
            verdict = verdicts[node.name] = rules.refusal(node)
        return verdict

    def wakes(self) -> tuple[()]:
        return ()  # NodeWithRoom tries these rules on each node that changes.
