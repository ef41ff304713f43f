"""Tells whether several pods could all go, before the first of them does."""

from collections.abc import Iterator, Sequence

from reconciler.cluster.wakeups import PodChanged
from reconciler.guards.chain import GuardChain
from reconciler.guards.destination import find_route
from reconciler.guards.holds import Hold, Proposal
from reconciler.guards.surge import surge_need
from reconciler.guards.waits import rollout_holds


def foresee(
    guards: GuardChain, proposals: Sequence[Proposal], now: float
) -> tuple[Hold | None, tuple[str | None, ...]]:
    """The hold on any one of them, a lasting one first; and their destinations, unless a hold lasts."""
    context, momentary = guards.context, None
    for proposal in proposals:
        for hold in _holds(guards, proposal, now):
            if not hold.momentary:
                return _naming(proposal, hold), ()
            momentary = momentary or _naming(proposal, hold)
    destinations = []
    needs = [surge_need(context, each.pod) for each in proposals]  # Each goes once the last is replaced.
    with context.cluster.draft() as draft:
        for proposal, need in zip(proposals, needs, strict=True):
            if isinstance(found := find_route(context, proposal, need), Hold):
                return _naming(proposal, found), ()
            draft.evict(proposal.pod)
            draft.place(context.replacement(proposal.pod), found.destination or "")
            destinations.append(found.destination)
    return momentary, tuple(destinations)


def _holds(guards: GuardChain, proposal: Proposal, now: float) -> Iterator[Hold]:
    """Those that concern the one pod. Limits and the rate only spread the moves out."""
    pod, motive = proposal.pod, proposal.motive
    yield from guards.recheckable_holds(pod, now)
    yield from guards.workload_holds(pod, motive, now)
    if not guards.one_pass:
        yield from rollout_holds(guards.context, pod, now)
    retry = guards.context.state.retries.hold(pod, now)
    yield from filter(None, (retry, guards.backoff_hold(pod, motive, now), guards.budget_hold(pod)))


def _naming(proposal: Proposal, hold: Hold) -> Hold:
    why = f"{hold.guard} holds {proposal.pod}, as {hold.why}"
    return hold._replace(why=why, wakes=(PodChanged(proposal.pod.uid), *hold.wakes))
