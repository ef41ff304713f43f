"""The rules that depend on the node alone: its readiness, cordon, taints and labels."""

from typing import NamedTuple

from reconciler.model.nodes import Node, NodeChoice, Taint, Tolerations, blocking_taint, tolerates
from reconciler.model.pods import SchedulingSpec
from reconciler.placement.filters.base import SpecFilter
from reconciler.placement.room import Room

NODE_AFFINITY = "node selector or affinity"

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class NodeRules(NamedTuple):
    """A pod's node selector, node affinity and tolerations. Many workloads have the same."""

    choice: NodeChoice
    tolerations: Tolerations

    @classmethod
    def of(cls, needs: SchedulingSpec) -> "NodeRules":
        return cls(needs.choice, needs.tolerations)

    def refusal(self, node: Node) -> str:
        if not node.ready:
            return "not ready"
        if node.cordoned and not tolerates(self.tolerations, _CORDON):
            return "cordoned"
        if taint := blocking_taint(self.tolerations, node):
            return f"untolerated taint {taint.key}"
        return "" if self.choice.matches(node) else NODE_AFFINITY


class NodeAdmits(SpecFilter):
    """The node must pass the pod's NodeRules."""

    def refusal(self, node: Node, room: Room | None) -> str:
        verdicts = self.incoming.node_verdicts
        if (verdict := verdicts.get(node.name)) is None:
            verdict = verdicts[node.name] = NodeRules.of(self.pod.template.needs).refusal(node)
        return verdict

    def wakes(self) -> tuple[()]:
        return ()  # NodeWithRoom tries these rules on each node that changes.
