"""The rule that keeps a node for the pods that have preempted others on it."""

from collections.abc import Iterable
from functools import cached_property

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import NominationChanged, WakeCondition
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.placement.filters.base import Filter, SpecFilter
from reconciler.placement.room import Room


class NominatedPods(SpecFilter):
    """The pod must also pass the other rules beside the node's nominated pods of its priority or higher."""

    @staticmethod
    def applies_to(cluster: ClusterView, pod: Pod) -> bool:
        return cluster.has_nominated_pods

    @staticmethod
    def cache_key(cluster: ClusterView, pod: Pod) -> str:
        return pod.nominated

    def refusal(self, node: Node, room: Room | None) -> str | None:
        if not (nominated := self.cluster.nominated_to(node.name)):
            return None
        others = (each.template for each in nominated if each.uid != self.pod.uid)
        ahead = [each for each in others if (each.priority or 0) >= (self.pod.template.priority or 0)]
        is_kept = any(each.refuses_beside(ahead, node) for each in self._other_filters)
        return "kept for a nominated pod" if is_kept else None

    def wakes(self) -> Iterable[WakeCondition]:
        return [NominationChanged(), *(wake for each in self._other_filters for wake in each.wakes())]

    @cached_property
    def _other_filters(self) -> list[Filter]:
        return [each for each in self.incoming.filters() if not isinstance(each, NominatedPods)]
