"""Tells whether several pods could all go, before the first of them does."""

from collections.abc import Container, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from reconciler.cluster.wakeups import PodChanged, Until
from reconciler.guards.chain import CONSENT, FORESEE, GuardChain
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.destination import find_route, unjudgeable_hold, unsurgeable_hold
from reconciler.guards.holds import Hold, Motive, Proposal, Route
from reconciler.guards.quota import group_limit_holds, group_size_hold, rate_holds
from reconciler.guards.surge import surge_need
from reconciler.guards.waits import young_violation_holds
from reconciler.guards.windows import window_holds
from reconciler.model.pods import Pod
from reconciler.placement.steering import Steering, TaintChange

SHORTEST_DRAIN = 30.0  # A window must stay open for this many seconds more than the rate needs.


def simulate(
    guards: GuardChain, proposals: Sequence[Proposal], now: float, avoided: frozenset[str], steering: Steering
) -> Generator[None, None, tuple[Hold | None, Sequence[Route]]]:
    """The hold on any one of them, a lasting one first; and their routes, unless a hold lasts.

    It yields before each pod is scored. The nodes in `avoided` are taken to have our soft taint.
    """
    context, version = guards.context, guards.context.cluster.version
    if (hold := _first_hold(guards, proposals, now)) and not hold.transient:
        return hold, ()
    routes, lasting = yield from _score_in_turn(context, proposals, now, avoided, steering)
    if lasting:
        return lasting.naming(proposals[len(routes)].pod), ()
    if context.cluster.version != version:  # The cluster has changed while we were suspended.
        hold = _first_hold(guards, proposals, now) or _lost_room(context, proposals, routes, now)
    return hold, () if hold and not hold.transient else routes


def _first_hold(guards: GuardChain, proposals: Sequence[Proposal], now: float) -> Hold | None:
    """A lasting hold on one of these pods as it is now, or else a transient one."""
    transient = None
    for proposal in proposals:
        pod = guards.context.cluster.pod(proposal.pod.uid) or proposal.pod
        for hold in guards.holds(Request(replace(proposal, pod=pod), now), FORESEE):
            if not hold.transient:
                return hold.naming(pod)
            transient = transient or hold.naming(pod)
    return transient


def _lost_room(
    context: GuardContext, proposals: Sequence[Proposal], routes: Sequence[Route], now: float
) -> Hold | None:
    with context.cluster.draft() as simulator:
        for proposal, route in zip(proposals, routes, strict=True):
            replacement, name = context.replacement(proposal.pod), route.destination
            node = context.cluster.nodes.get(name or "")
            if name and (not node or context.placement.fit(replacement, route.surge).refusal(node)):
                why = f"{name} has just stopped taking {proposal.pod}"
                return Hold("placement", why, "the next review", (Until(now),), transient=True)
            simulator.move(replacement, name)
    return None


def _score_in_turn(
    context: GuardContext,
    proposals: Sequence[Proposal],
    now: float,
    avoided: frozenset[str],
    steering: Steering,
) -> Generator[None, None, tuple[list[Route], Hold | None]]:
    """Each pod's route once those before it have moved, up to the first that has a hold instead."""
    routes: list[Route] = []

    def predict(proposal: Proposal, change: TaintChange) -> tuple[Route | Hold, str | None]:
        earlier = zip(proposals, routes, strict=False)
        try:
            found = _route_after(context, proposal, earlier, now, change.applied_to(avoided))
        except Exception as error:
            found = context.fault_hold(error, now)
        return found, found.rival if isinstance(found, Hold) else None

    for proposal in proposals:
        found, steering = yield from steering.settle(partial(predict, proposal))
        if proposal is proposals[-1] or isinstance(found, Hold):
            yield  # The caller may score next, and one step must not have two scorings.
        if isinstance(found, Hold):
            return routes, found
        routes.append(found._replace(taints=steering.change))
    return routes, None


def _route_after(
    context: GuardContext,
    proposal: Proposal,
    earlier: Iterable[tuple[Proposal, Route]],
    now: float,
    avoided: frozenset[str],
) -> Route | Hold:
    # Each pod goes once the last is replaced, so the earlier moves do not make it a last replica.
    need = surge_need(context, proposal.pod, now)
    with context.cluster.draft() as simulator:
        simulator.avoid(context.instance, avoided)
        for moved, route in earlier:
            simulator.move(context.replacement(moved.pod), route.destination)
        return find_route(context, proposal, need)


def route_in_turn(
    context: GuardContext, proposal: Proposal, now: float, avoided: frozenset[str]
) -> Route | Hold:
    """The pod's route once its workload has settled. The nodes in `avoided` are taken to have our taint."""
    try:
        need = surge_need(context, proposal.pod, now)
        if need and need.obstacle and need.obstacle.transient:
            need = None
        with context.cluster.draft() as simulator:
            simulator.avoid(context.instance, avoided)
            found = find_route(context, proposal, need)
    except Exception as error:
        found = context.fault_hold(error, now)
    return found.naming(proposal.pod) if isinstance(found, Hold) else found


def hold_on(guards: GuardChain, pod: Pod, now: float) -> Hold | None:
    """What holds this pod, and not all pods, in a move for balance. A lasting hold comes first."""
    context = guards.context
    holds = [*guards.holds(Request.about(pod, Motive.BALANCE, now), FORESEE), unjudgeable_hold(context, pod)]
    if (need := surge_need(context, pod, now)) and need.obstacle:
        holds.append(unsurgeable_hold(need, need.obstacle))
    own = (hold for hold in holds if hold and not hold.applies_to_all_pods)
    first = min(own, key=lambda hold: hold.transient, default=None)
    return first.woken_also_by(PodChanged(pod.uid)) if first else None


def lasting_hold(
    guards: GuardChain, pods: Sequence[Pod], now: float, unasked: Container[str] = ()
) -> tuple[Pod, Hold] | None:
    """One of these pods that cannot be moved for balance however long it waits for its turn, and why."""
    context = guards.context
    for pod in pods:
        if pod.uid not in unasked and (hold := hold_on(guards, pod, now)) and not hold.transient:
            return pod, hold.naming(pod)
    # A limit of 0 holds every pod alike, so it tells nothing about these.
    if (
        len(pods) > 1
        and not group_size_hold(context, pods[:1])
        and (hold := group_size_hold(context, pods, False))
    ):
        return pods[-1], hold
    return None


def start_holds(guards: GuardChain, pods: Sequence[Pod], since: float, now: float) -> Iterator[Hold]:
    """What keeps the first of these pods from going, given that all the others are to follow."""
    first = Request.about(pods[0], Motive.BALANCE, now)._replace(since=since)
    yield from (hold for hold in guards.holds(first, CONSENT) if hold.applies_to_all_pods)
    yield from young_violation_holds(guards.context, first)
    yield from group_limit_holds(guards.context, pods, now)
    latest = now + guards.context.profile.moves.timeout  # A drain would give up waiting for the rate then.
    yield from (hold for hold in rate_holds(guards.context, first) if (hold.until or 0) >= latest)
    rate = guards.context.settings.guards.rate
    ends = now + SHORTEST_DRAIN + (len(pods) / rate.per_second if rate else 0)
    for pod in pods:
        for hold in window_holds(guards.context, Request.about(pod, Motive.BALANCE, ends)):
            yield hold._replace(why=f"a window would shut before {len(pods)} pods have moved")
