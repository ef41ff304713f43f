"""Keeps a review from taking a pod whose move costs more than a short wait would."""

from collections.abc import Hashable
from functools import partial
from typing import Protocol

from reconciler.cluster.wakeups import NodeChanged, PodsOnNodeChanged, WorkloadChanged
from reconciler.guards import backoff, last_replica
from reconciler.guards.chain import GuardChain
from reconciler.guards.holds import Hold, Motive, Proposal
from reconciler.guards.replicas import is_only_ready
from reconciler.guards.surge import settling_hold
from reconciler.model.pods import Pod

LONGEST_WAIT = 600.0  # A workload that has not recovered by then may never, so others get their turn.


class Timers(Protocol):
    """The part of a review that times waits."""

    now: float

    def since(self, token: Hashable) -> float: ...

    def look_again(self, at: float) -> None: ...


def passes_by_itself(hold: Hold) -> bool:
    return hold.transient or hold.guard == backoff.GUARD


def wait_token(proposal: Proposal) -> Hashable:
    """What times an imbalance's wait for this pod's workload."""
    return "next victim", proposal.imbalance, proposal.pod.template.workload


class VictimChoice:
    """The pods that one review has passed over, though each would be a good victim in time."""

    def __init__(self, guards: GuardChain) -> None:
        self._guards, self._cluster = guards, guards.context.cluster
        self._passed_over: dict[Hashable, tuple[Pod, Hold]] = {}  # The key is the imbalance.

    def obstacle(self, proposal: Proposal, review: Timers) -> Hold | None:
        """The hold on a workload's only ready pod, which waits for a surge and spares no replica."""
        passed, pod = self._passed_over.get(proposal.imbalance), proposal.pod
        if proposal.motive is not Motive.BALANCE:
            since = partial(self._waits_since, proposal, review)
            return settling_hold(self._guards.context, pod, since, review.now)
        if not passed or not self._is_only_ready(pod):
            return None
        replica, hold = passed
        return Hold(
            last_replica.GUARD,
            f"it is its workload's only ready pod, and does not go in place of {replica}, "
            f"which {hold.guard} holds",
            hold.lifted_by,
            (WorkloadChanged(pod.template.workload), *hold.wakes),
        )

    def widened(self, proposal: Proposal, hold: Hold, review: Timers) -> Hold:
        """The proposal's hold, made to apply to the pods after it if it is worth waiting for."""
        guards, imbalance = self._guards, proposal.imbalance
        if imbalance is None or not guards.context.settings.guards.spares_lone_pods:
            return hold
        if imbalance in self._passed_over or not (hold.stalled or passes_by_itself(hold)):
            return hold
        if not hold.awaits_workload and self._is_only_ready(proposal.pod):
            return hold
        found = guards.route(proposal, review.now, score=False)
        if isinstance(found, Hold):
            hold = hold.woken_also_by(*found.wakes)
            if not found.awaits_workload:
                return hold
        elif node := found.destination:
            hold = hold.woken_also_by(NodeChanged(node), PodsOnNodeChanged(node))
        if hold.awaits_workload and review.now < (
            until := self._waits_since(proposal, review) + LONGEST_WAIT
        ):
            review.look_again(until)
            return hold._replace(applies_to_all_pods=True)
        self._passed_over[imbalance] = proposal.pod, hold
        return hold

    def _is_only_ready(self, pod: Pod) -> bool:
        return is_only_ready(self._cluster, self._guards.context.settings, pod)

    def _waits_since(self, proposal: Proposal, review: Timers) -> float:
        workload = proposal.pod.template.workload
        if not self._guards.context.one_pass or self._guards.context.state.unreplaced[workload]:
            return review.since(wait_token(proposal))
        # One pass has no memory of the last, so it goes by when the workload last gained a pod.
        replicas = self._cluster.replicas(workload)
        return replicas.newest if replicas else 0.0
