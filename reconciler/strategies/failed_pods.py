"""Clears away pods that have failed."""

from reconciler.cluster.changes import Field
from reconciler.guards.holds import Motive, Proposal
from reconciler.model.durations import show_duration, show_time
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.settings.section import Count, Integer
from reconciler.strategies.base import NamespacedArgs, Review
from reconciler.strategies.pod_rule import PodRule


class FailedPodsArgs(NamespacedArgs):
    """The arguments of RemoveFailedPods."""

    min_pod_lifetime_seconds: Count = 3600
    reasons: list[str] = []
    exit_codes: list[Integer] = []
    including_init_containers: bool = False


class FailedPods(PodRule[FailedPodsArgs]):
    """The strategy RemoveFailedPods."""

    name = "RemoveFailedPods"
    Args = FailedPodsArgs
    motive = Motive.FAILURE
    pod_fields = (Field.POD_PHASE, Field.POD_STATES)

    def pod_may_violate(self, pod: Pod) -> bool:
        return pod.status.phase == "Failed"

    def violation(self, pod: Pod, node: Node, review: Review) -> Proposal | None:
        if self._spared(pod):
            return None
        if review.now < (due := self._due(pod)):
            review.look_again(due)
            return None
        cause = ", ".join(sorted(self._reasons(pod))) or "no reason given"
        reason = f"it has failed ({cause}) and is {show_duration(review.now - pod.created)} old"
        return Proposal(pod, reason, Motive.FAILURE)

    def facts(self, pod: Pod, review: Review) -> str:
        if not self.pod_may_violate(pod):
            return f"it is {pod.status.phase or 'in no phase'}, not Failed"
        return self._spared(pod) or f"it reaches minPodLifetimeSeconds at {show_time(self._due(pod))}"

    def _due(self, pod: Pod) -> float:
        return pod.created + self.args.min_pod_lifetime_seconds

    def _reasons(self, pod: Pod) -> set[str]:
        return pod.status.reasons(init=self.args.including_init_containers)

    def _spared(self, pod: Pod) -> str | None:
        args = self.args
        if args.reasons and self._reasons(pod).isdisjoint(args.reasons):
            return "it failed for none of the listed reasons"
        if args.exit_codes and pod.status.exit_codes(args.including_init_containers).isdisjoint(
            args.exit_codes
        ):
            return "it has none of the listed exit codes"
        return None
