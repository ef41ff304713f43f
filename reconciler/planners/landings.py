"""Says what is wrong with a pod's landing on a node that stays, while one choice is carried out."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.placement.fit import Fit
from reconciler.planners.later_pods import LaterPods
from reconciler.planners.node_pool import NodePool
from reconciler.planners.spread import SpreadCheck
from reconciler.strategies.base import Planning
from reconciler.strategies.duplicates import Duplicates
from reconciler.strategies.topology_spread import SpreadArgs, TopologySpread


class Landings:
    """The rules for landings. The last two make a node harmful only if another would do better."""

    def __init__(
        self, pool: NodePool, staying: Sequence[Node], later: LaterPods | None, planning: Planning
    ) -> None:
        self._pool, self._staying, self._later = pool, staying, later
        spreading = (each for each in planning.enabled(TopologySpread.name) if isinstance(each, SpreadArgs))
        self._spread = SpreadCheck(staying, any("ScheduleAnyway" in each.constraints for each in spreading))
        self._removing_duplicates = [each.namespace_filter() for each in planning.enabled(Duplicates.name)]

    def harm(self, cluster: ClusterView, pod: Pod, node: Node) -> str | None:
        """What is wrong with this landing, in this view."""
        if why := self._harm_now(cluster, pod, node):
            return why

        def would_do(other: Node) -> bool:
            return not self._harm_now(cluster, pod, other) and not Fit(cluster, pod, {}).refusal(other)

        is_in_the_way = self._later and self._later.lose_room(cluster, pod, node, would_do)
        return "in the way of later pods" if is_in_the_way else None

    def _harm_now(self, cluster: ClusterView, pod: Pod, node: Node) -> str | None:
        if why := self._broken_rule(cluster, pod, node):
            return why
        return (
            "beside a sibling, which RemoveDuplicates would undo"
            if self._duplicates(cluster, pod, node)
            else None
        )

    def _broken_rule(self, cluster: ClusterView, pod: Pod, node: Node) -> str | None:
        return self._pool.harm(cluster, pod, node) or self._spread.harm(cluster, pod, node)

    def _duplicates(self, cluster: ClusterView, pod: Pod, node: Node) -> bool:
        """Whether RemoveDuplicates covers the pod, and a node with fewer of its siblings would take it."""
        if not any(each.admits(pod.namespace) for each in self._removing_duplicates):
            return False
        templates = cluster.templates.by_workload[pod.template.workload]
        siblings = Counter(each.node for each in cluster.pods_of(templates) if not each.leaving)
        siblings.update(each.node for each in cluster.bookings_of(templates))
        if not siblings[node.name]:
            return False
        fit, breaks = Fit(cluster, pod, {}), partial(self._broken_rule, cluster, pod)
        emptier = (each for each in self._staying if siblings[each.name] < siblings[node.name])
        return any(not breaks(each) and not fit.refusal(each) for each in emptier)
