"""Keeps balancing from passing over a held pod to take one whose move costs more."""

from collections.abc import Hashable

from reconciler.cluster.wakeups import NodeChanged, PodsOnNodeChanged, WorkloadChanged
from reconciler.guards import backoff, last_replica
from reconciler.guards.chain import GuardChain
from reconciler.guards.holds import Hold, Proposal
from reconciler.model.pods import Pod
from reconciler.strategies.base import Review

LONGEST_WAIT = 600.0  # A workload that has not recovered by then may never, so others get their turn.


def wait_token(imbalance: Hashable) -> Hashable:
    """What times the wait for an imbalance's next victim."""
    return "next victim", imbalance


class VictimChoice:
    """The pods that one review has passed over, though each would be a good victim in time."""

    def __init__(self, guards: GuardChain) -> None:
        self._guards, self._cluster = guards, guards.context.cluster
        self._passed_over: dict[Hashable, tuple[Pod, Hold]] = {}  # By imbalance.

    def obstacle(self, proposal: Proposal) -> Hold | None:
        """The hold on a workload's only ready pod, which must not go in place of a replica."""
        passed, pod = self._passed_over.get(proposal.imbalance), proposal.pod
        if not passed or not self._cluster.is_only_ready(pod):
            return None
        replica, hold = passed
        return Hold(
            last_replica.GUARD,
            f"it is its workload's only ready pod, and does not go in place of {replica}, "
            f"which {hold.guard} holds",
            hold.lifted_by,
            (WorkloadChanged(pod.template.workload), *hold.wakes),
        )

    def widened(self, proposal: Proposal, hold: Hold, review: Review) -> Hold:
        """The proposal's hold, made to apply to the pods after it if it is worth waiting for."""
        guards, imbalance = self._guards, proposal.imbalance
        if imbalance is None or not guards.context.settings.guards.spares_lone_pods:
            return hold
        if imbalance in self._passed_over or not (hold.momentary or hold.guard == backoff.GUARD):
            return hold
        if not hold.momentary and self._cluster.is_only_ready(proposal.pod):
            return hold
        found = guards.destination(proposal)
        if isinstance(found, Hold):
            hold = hold.woken_also_by(*found.wakes)
            if not found.momentary:
                return hold
        elif found:
            hold = hold.woken_also_by(NodeChanged(found), PodsOnNodeChanged(found))
        if hold.momentary and review.now < (until := review.since(wait_token(imbalance)) + LONGEST_WAIT):
            review.look_again(until)
            return hold._replace(applies_to_all_pods=True)
        self._passed_over[imbalance] = proposal.pod, hold
        return hold
