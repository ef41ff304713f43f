"""Every guard between a strategy's proposal and an eviction, in the order in which they are asked."""

from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from reconciler.cluster.wakeups import NamespaceChanged, WakeCondition
from reconciler.guards import budgets, quota, replacement, waits
from reconciler.guards.availability import unready_nodes_holds
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.destination import find_route, has_lost_destination, is_scored
from reconciler.guards.gangs import gang_budget_holds, gang_holds
from reconciler.guards.holds import Hold, Proposal, Route
from reconciler.guards.jobs import job_holds
from reconciler.guards.landing import note_bad_landing, recent_bad_landing
from reconciler.guards.last_replica import is_last_replica
from reconciler.guards.leaders import leader_holds
from reconciler.guards.marks import mark_holds
from reconciler.guards.max_unavailable import max_unavailable_holds
from reconciler.guards.pause import pause_holds
from reconciler.guards.stale_pods import stale_pods_holds, stale_route_hold
from reconciler.guards.surge import surge_holds, surge_need
from reconciler.guards.windows import window_holds
from reconciler.model.pods import Pod


class Tag(Enum):
    """An occasion on which only some of the guards are asked. Admission asks them all."""

    PROTECTION = auto()  # A strategy asks whether a pod can be touched at all.
    CONSENT = auto()  # We ask whether anything may go now, before a drain and all through a surge.
    RECHECK = auto()  # A request is about to be sent, for a pod that is not released. It counts as down.
    FORESEE = auto()  # A planner asks about a pod whose turn will come later.
    BUDGET = auto()  # We ask whose turn it is among the pods that wait for one budget.
    WAIT = auto()  # `explain` asks what gives a violation time to pass by itself.


PROTECTION, CONSENT, RECHECK, FORESEE, BUDGET, WAIT = Tag


class Guard(NamedTuple):
    """A function that gives a request's holds, and the other occasions on which it is asked."""

    holds: Callable[[GuardContext, Request], Iterable[Hold]]
    tags: set[Tag]


def _strategy_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    """The strategy's own obstacle, or else that of `victim_choice.py`."""
    if hold := request.proposal.obstacle or (request.choice and request.choice(request.proposal)):
        yield hold


GUARDS = (
    Guard(mark_holds, {PROTECTION, CONSENT, RECHECK, FORESEE}),
    Guard(
        lambda context, request: context.protection_holds(request.pod, request.now),
        {PROTECTION, CONSENT, RECHECK, FORESEE},
    ),
    Guard(lambda context, request: pause_holds(context, request.now), {CONSENT, RECHECK, FORESEE}),
    Guard(window_holds, {CONSENT, RECHECK, FORESEE}),
    Guard(unready_nodes_holds, {CONSENT, RECHECK, FORESEE}),
    Guard(stale_pods_holds, {RECHECK}),
    Guard(job_holds, {RECHECK, FORESEE}),
    Guard(gang_holds, {RECHECK, FORESEE}),
    Guard(leader_holds, {RECHECK, FORESEE}),
    Guard(replacement.controller_holds, {FORESEE}),
    Guard(replacement.named_node_holds, {FORESEE}),
    Guard(replacement.start_holds, {FORESEE}),
    Guard(replacement.order_holds, {RECHECK, FORESEE, BUDGET}),
    Guard(surge_holds, {FORESEE}),
    Guard(_strategy_holds, set()),
    Guard(waits.strategy_wait_holds, {WAIT}),
    Guard(waits.young_violation_holds, {WAIT}),
    Guard(waits.rollout_holds, {WAIT, FORESEE}),
    Guard(budgets.retry_holds, {BUDGET, FORESEE}),
    Guard(budgets.backoff_holds, {BUDGET, FORESEE}),
    Guard(budgets.pdb_holds, {BUDGET, FORESEE}),
    Guard(max_unavailable_holds, {RECHECK, BUDGET, FORESEE}),
    Guard(gang_budget_holds, {RECHECK, BUDGET, FORESEE}),
    Guard(quota.limit_holds, {BUDGET}),
    Guard(quota.rate_holds, {BUDGET}),
)
_TAGGED = {tag: [each for each in GUARDS if tag in each.tags] for tag in Tag}


class GuardChain:
    """The guards of one strategy instance. They use nothing up: admission charges what a command uses.

    A guard that raises holds the pod, and leaves the strategy running.
    """

    def __init__(self, context: GuardContext) -> None:
        self.context = context

    def holds(self, request: Request, tag: Tag | None = None) -> Iterator[Hold]:
        """The holds of the guards with this tag, or of all. The want of a destination is left to `route`."""
        for guard in _TAGGED[tag] if tag else GUARDS:
            try:
                yield from guard.holds(self.context, request)
            except Exception as error:
                yield self.context.fault_hold(error, request.now)

    def route(self, proposal: Proposal, now: float, score: bool = True) -> Route | Hold:
        """The costly checks, which come after all of `holds`."""
        context, pod = self.context, proposal.pod
        try:
            if score and is_scored(context, proposal) and (hold := recent_bad_landing(context, pod, now)):
                return hold
            hold = proposal.last_check() if proposal.last_check else None
            found = hold or find_route(context, proposal, surge_need(context, pod, now), score)
            if isinstance(found, Route) and (hold := stale_route_hold(context, proposal, found)):
                return hold
        except Exception as error:
            return context.fault_hold(error, now)
        if isinstance(found, Hold) and not context.one_pass:
            note_bad_landing(context, pod, found, now)
        return found

    def still_allows(self, request: Request, route: Route) -> bool:
        """Whether an admitted pod may go, after all that has happened to it and its workload since."""
        if any(self.holds(request, RECHECK)) or stale_route_hold(self.context, request.proposal, route):
            return False
        if route.needs_stand_in and is_last_replica(self.context, request.pod):
            return False
        if route.destination:
            return not has_lost_destination(self.context, request.proposal, route.destination)
        return route.surge or route.strands or not is_last_replica(self.context, request.pod)

    def protection_conditions(self, pod: Pod) -> Iterator[WakeCondition]:
        """The changes, other than to the pod or a node, that could put it under a protection."""
        yield NamespaceChanged(pod.namespace)
        for protections in self.context.protections:
            yield from protections.conditions(pod)
