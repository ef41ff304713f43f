"""Whether one pod's replacement could land on a node, and if not, which rule refuses."""

from collections.abc import Hashable
from dataclasses import dataclass

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import NodePredicate, WakeCondition
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod, SchedulingSpec
from reconciler.placement.filters import FILTERS, node_rules
from reconciler.placement.filters.base import Doubt, Filter, Incoming
from reconciler.placement.room import Room


def cache_key(cluster: ClusterView, pod: Pod) -> Hashable:
    """A value that is equal for two pods only if the filters cannot tell them apart."""
    keys = [rule.cache_key(cluster, pod) for rule in FILTERS]
    return pod.template, pod.status.finished, pod.leaving, *keys


def reads_whole_template(cluster: ClusterView, pod: Pod) -> bool:
    """Whether some filter may tell this pod from another that has the same `spec_key`."""
    return any(rule.applies_to(cluster, pod) and rule.reads_whole_template(cluster, pod) for rule in FILTERS)


class Fit:
    """The filters that apply to one pod's replacement. It is valid until the view changes."""

    def __init__(
        self, cluster: ClusterView, pod: Pod, node_verdicts: dict[str, str], overlap: bool = False
    ) -> None:
        self.incoming = Incoming(cluster, pod, overlap, FILTERS, node_verdicts)
        self._filters = self.incoming.filters()
        self._refusing: set[Filter] = set()

    def refusal(self, node: Node, room: Room | None = None) -> str | None:
        """Why the pod cannot land on the node. `room` stands in for the room that the node has now.

        The reason is a Doubt only if no rule refuses the node for certain.
        """
        if reason := self.incoming.node_verdicts.get(node.name):  # This saves a call for each tainted node.
            return reason
        doubt = None
        for each in self._filters:
            if reason := each.refusal(node, room):
                self._refusing.add(each)
                if not isinstance(reason, Doubt):
                    return reason
                doubt = doubt or reason
        return doubt

    def unjudgeable(self) -> str | None:
        """What keeps some rule from judging the pod on any node."""
        return next(filter(None, (each.unjudgeable() for each in self._filters)), None)

    def refusal_wakes(self) -> list[WakeCondition]:
        """The wake conditions of the filters that have refused a node so far."""
        return [wake for each in self._filters if each in self._refusing for wake in each.wakes()]

    def all_wakes(self) -> list[WakeCondition]:
        return [wake for each in self._filters for wake in each.wakes()]


@dataclass(frozen=True, slots=True)
class NodeWithRoom(NodePredicate):
    """A node that has room for such a pod, and whose own rules admit it."""

    cluster: ClusterView
    requests: tuple[tuple[str, int], ...]
    rules: node_rules.NodeRules

    @classmethod
    def of(cls, cluster: ClusterView, needs: SchedulingSpec) -> "NodeWithRoom":
        return cls(cluster, tuple(needs.requests.items()), node_rules.NodeRules.of(needs))

    def matches(self, node: Node) -> bool:
        return not Room.now(self.cluster, node).lacking(dict(self.requests)) and not self.rules.refusal(node)
