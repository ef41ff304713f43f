"""Tells which pods may move for the sake of a pending pod."""

import math
from typing import Any

from reconciler.cluster.wakeups import PodTemplateChanged, WorkloadChanged
from reconciler.guards.holds import Hold
from reconciler.guards.replicas import is_only_ready
from reconciler.model.pods import Pod
from reconciler.planners.room.plan import PendingGroup
from reconciler.planners.room.progress import Progress
from reconciler.strategies.base import Review, Strategy

LEFT_ALONE_FOR = 300.0  # A pod that was moved is not moved again for this long.


def outranks(victim: Pod, group: PendingGroup) -> bool:
    """Whether its priority is higher than that of a real pod of the group."""
    lowest = min(each.template.priority or 0 for each in group.pods)
    return not group.is_spare and (victim.template.priority or 0) > lowest


def must_stay_up(victim: Pod, group: PendingGroup) -> bool:
    return group.is_spare or outranks(victim, group)


class MovablePods:
    """One review's answers. A pod that is held only by our own earlier moves may move in a later wave."""

    def __init__(self, strategy: Strategy[Any], review: Review, progress: Progress) -> None:
        self._strategy, self._review, self._progress = strategy, review, progress
        self._known: dict[str, str] = {}
        self.has_met_window = False  # Some pod that was asked about has a window that is shut.

    def why_it_stays(self, pod: Pod, group: PendingGroup, including_higher_priority: bool) -> str:
        """It is empty if the pod may move, now or in its turn."""
        if outranks(pod, group) and not including_higher_priority:
            return f"{pod} has a higher priority"
        if pod.uid not in self._known:
            self._known[pod.uid] = self._why_it_stays(pod)
        if self._known[pod.uid] or not self.would_go_down(pod, group):
            return self._known[pod.uid]
        self._review.wait_for(WorkloadChanged(pod.template.workload))
        if self._progress.is_moving(pod, self._review.now) and self._has_siblings(pod):
            return ""
        remedy = " or moves.surge" if pod.template.system.can_surge else ""
        return f"{pod} may move only with no downtime, which takes a second ready replica{remedy}"

    def would_go_down(self, pod: Pod, group: PendingGroup) -> bool:
        """Whether its move now would cost downtime that this group is not worth."""
        is_surged = self._review.planning.surges and pod.template.system.can_surge
        return must_stay_up(pod, group) and not is_surged and self.is_alone(pod)

    def is_alone(self, pod: Pod) -> bool:
        return is_only_ready(self._strategy.cluster, self._strategy.settings, pod)

    def _why_it_stays(self, pod: Pod) -> str:
        review, cluster = self._review, self._strategy.cluster
        if why := self._strategy.exclusion_reason(pod):
            return f"{pod} is left out: {why}"
        if not pod.template.controlled:
            return f"{pod} has no controller to replace it"
        if review.now < (until := cluster.last_arrival(pod) + LEFT_ALONE_FOR):
            review.look_again(until)
            return f"{pod} or a sibling has only just been moved there"
        review.wait_for(PodTemplateChanged(pod.template.workload))
        hold = review.planning.hold_on(pod)
        if not hold or self._is_worth_waiting_for(pod, hold):
            return ""
        self.has_met_window |= hold.guard == "window"
        return f"{hold.naming(pod).why} (lifted by {hold.lifted_by})"

    def _is_worth_waiting_for(self, pod: Pod, hold: Hold) -> bool:
        # A webhook that allows one disruption at a time refuses until the last replacement is ready.
        passes = (hold.awaits_workload or hold.guard == "refused") and hold.until != math.inf
        return passes and self._progress.is_moving(pod, self._review.now)

    def _has_siblings(self, pod: Pod) -> bool:
        cluster = self._strategy.cluster
        replicas = cluster.replicas(pod.template.workload)
        return (cluster.declared_size_of(pod.template) or (replicas.total if replicas else 1)) > 1
