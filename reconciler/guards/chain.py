"""Every guard between a strategy's proposal and an eviction, in the order in which they are asked."""

from collections.abc import Iterator
from enum import Enum, auto

from reconciler.cluster.wakeups import Always, NamespaceChanged, WakeCondition
from reconciler.guards.availability import unready_nodes_holds
from reconciler.guards.context import GuardContext
from reconciler.guards.destination import find_route, unsurgeable_hold
from reconciler.guards.holds import Hold, Motive, Proposal, Route
from reconciler.guards.jobs import job_hold
from reconciler.guards.landing import note_bad_landing, recent_bad_landing
from reconciler.guards.last_replica import is_last_replica
from reconciler.guards.marks import mark_holds
from reconciler.guards.max_unavailable import max_unavailable_hold
from reconciler.guards.pause import pause_holds
from reconciler.guards.protections import Protections
from reconciler.guards.quota import limit_holds, rate_holds
from reconciler.guards.replacement import replacement_holds
from reconciler.guards.surge import surge_holds, surge_need
from reconciler.guards.waits import rollout_holds, young_violation_holds
from reconciler.guards.windows import window_holds
from reconciler.model.pods import Pod

# Never reported: the scope is reviewed again as soon as its turn comes.
OUTRANKED = Hold("turn", "a pod on another node goes first", "its turn", (Always.STRATEGY_TRIGGER,))


class Standing(Enum):
    """A proposal's place among its instance's victims in all scopes."""

    FIRST = auto()
    OUTRANKED = auto()
    BEHIND_OWN_SCOPE = auto()  # A better victim of the same scope is waiting already.
    BEHIND_SIBLING = auto()  # A better victim that shares its budget is about to be reviewed.


class GuardChain:
    """The guards of one strategy instance. They use nothing up: admission charges what a command uses."""

    def __init__(self, context: GuardContext, one_pass: bool) -> None:
        self.context, self.one_pass = context, one_pass
        self._protections = [Protections(args, context.cluster) for args in context.profile.evictors]

    def check(self, proposal: Proposal, since: float, now: float, standing: Standing) -> Route | Hold:
        """The first hold, or else the pod's route."""
        if hold := next(self.holds(proposal, since, now), None):
            return hold
        if standing is Standing.BEHIND_OWN_SCOPE:
            return OUTRANKED
        # The search costs most, so it comes late. But a pod with nowhere to go must not wait for a
        # turn, which would cost its scope one review for each such pod.
        found = self.route(proposal, now)
        return found if standing is Standing.FIRST or isinstance(found, Hold) else OUTRANKED

    def route(self, proposal: Proposal, now: float, score: bool = True) -> Route | Hold:
        """The costly checks, which come after all of `holds`."""
        context, pod = self.context, proposal.pod
        if score and (hold := recent_bad_landing(context, pod, now)):
            return hold
        hold = proposal.last_check() if proposal.last_check else None
        found = hold or find_route(context, proposal, surge_need(context, pod), score)
        if isinstance(found, Hold) and not self.one_pass:
            note_bad_landing(context, pod, found, now)
        return found

    def holds(self, proposal: Proposal, since: float, now: float) -> Iterator[Hold]:
        """Every hold but the want of a destination. `since` is when the violation was first seen."""
        yield from self.recheckable_holds(proposal.pod, now)
        yield from self.workload_holds(proposal.pod, proposal.motive, now)
        if proposal.obstacle:
            yield proposal.obstacle
        if not self.one_pass:  # One pass counts every wait as served.
            yield from self.time_holds(proposal, since, now)
        yield from self.quota_holds(proposal.pod, proposal.motive, now)

    def recheckable_holds(self, pod: Pod, now: float) -> Iterator[Hold]:
        """The holds that our own admission does not affect, so they are checked again before sending."""
        yield from self.protection_holds(pod, now)
        yield from pause_holds(self.context, now)
        yield from window_holds(self.context, pod, now)
        yield from unready_nodes_holds(self.context)

    def protection_holds(self, pod: Pod, now: float) -> Iterator[Hold]:
        """The holds that come from what the pod is, not from the moment."""
        yield from mark_holds(self.context, pod, now)
        # Whoever writes a team's policy can annotate its pods, so there the mark forces nothing.
        forced = pod.template.marks.forced and self.context.profile.team is None
        for protections in self._protections:
            yield from protections.holds(pod, now, forced)

    def workload_holds(self, pod: Pod, motive: Motive, now: float) -> Iterator[Hold]:
        """The holds that come from what the eviction would cost the pod's owner."""
        if hold := job_hold(self.context, pod, motive, now):
            yield hold
        yield from replacement_holds(self.context, pod, motive)
        yield from surge_holds(self.context, pod, now)

    def workload_still_allows(self, pod: Pod, motive: Motive, route: Route, now: float) -> bool:
        """Whether an admitted pod's workload can spare it, after all that has happened to it since."""
        context = self.context
        return not (
            max_unavailable_hold(context, pod, admitted=True)
            or job_hold(context, pod, motive, now, admitted=True)
            or (route.destination is None and not route.surge and is_last_replica(context, pod))
        )

    def time_holds(self, proposal: Proposal, since: float, now: float) -> Iterator[Hold]:
        """The holds that give a violation time to pass by itself."""
        if proposal.wait:
            yield proposal.wait
        yield from young_violation_holds(self.context, since, now)
        yield from rollout_holds(self.context, proposal.pod, proposal.motive, now)

    def quota_holds(self, pod: Pod, motive: Motive, now: float) -> Iterator[Hold]:
        """The holds that come from earlier evictions."""
        context, state = self.context, self.context.state
        if hold := state.retries.hold(pod, now):
            yield hold
        if hold := self.backoff_hold(pod, motive, now):
            yield hold
        if hold := self.budget_hold(pod):
            yield hold
        yield from limit_holds(context, state.quota.limits, pod, now)
        yield from rate_holds(context, now)

    def budget_hold(self, pod: Pod) -> Hold | None:
        if not (hold := self.context.state.pdbs.hold(pod)):
            return max_unavailable_hold(self.context, pod)
        if not (need := surge_need(self.context, pod)) or not need.for_budget:
            return hold
        return need.obstacle and unsurgeable_hold(need, need.obstacle)

    def backoff_hold(self, pod: Pod, motive: Motive, now: float) -> Hold | None:
        if pod.status.finished:  # Clearing it away replaces nothing, so that cannot be futile.
            return None
        return self.context.state.backoffs.hold(
            pod.template.workload, pod.node, motive, self.context.strategy, now
        )

    def protection_conditions(self, pod: Pod) -> Iterator[WakeCondition]:
        """The changes, other than to the pod or a node, that could put it under a protection."""
        yield NamespaceChanged(pod.namespace)
        for protections in self._protections:
            yield from protections.conditions(pod)
