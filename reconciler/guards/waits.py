"""Holds pods until a violation has lasted, and a rollout has settled."""

from collections.abc import Iterator

from reconciler.cluster.wakeups import Until, WorkloadChanged
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.holds import Hold, Motive
from reconciler.model.durations import show_duration


def strategy_wait_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    if request.proposal.wait and not context.one_pass:
        yield request.proposal.wait


def young_violation_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    """The hold until a violation has lasted long enough. A team can lengthen the wait, but not shorten it."""
    now, since = request.now, _recorded_start(context, request) if context.one_pass else request.since
    default = context.settings.guards.settle if context.balancing else 0.0
    guard, wait, chosen = "settle", default, context.args.for_
    if chosen is not None and (context.profile.team is None or chosen > default):
        guard, wait = "for", chosen
    if wait and now < since + wait:
        why = f"the {'imbalance' if context.balancing else 'violation'} is younger than {show_duration(wait)}"
        yield Hold(guard, why, "time", (Until(since + wait),), applies_to_all_pods=context.balancing)


def _recorded_start(context: GuardContext, request: Request) -> float:
    """The earliest start that the objects allow. One pass has not watched, so it can go by nothing else."""
    proposal, created = request.proposal, request.pod.created
    # An imbalance can be older than the pod that is to fix it.
    if context.balancing or proposal.imbalance is not None or created > request.now:
        return proposal.began or proposal.earliest
    return proposal.began or max(proposal.earliest, created)


def rollout_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    workload, settle, now = request.pod.template.workload, context.settings.guards.settle, request.now
    optional = context.balancing or request.motive is Motive.BALANCE
    replicas = context.cluster.replicas(workload) if optional and settle else None
    if replicas and len(replicas.revisions) > 1:
        until = replicas.newest + 1 + settle  # Creation times are cut to the second.
        if now < until:
            wakes = Until(until), WorkloadChanged(workload)
            yield Hold(
                "settle",
                "its workload is rolling out",
                "the rollout ending or pausing",
                wakes,
                transient=True,
            )
