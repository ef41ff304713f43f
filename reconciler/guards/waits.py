"""Holds pods until a violation has lasted, and a rollout has settled."""

from collections.abc import Iterator

from reconciler.cluster.wakeups import (
    Until,
    WorkloadChanged,
)
from reconciler.guards.context import GuardContext
from reconciler.guards.holds import Hold, Motive
from reconciler.model.durations import show_duration
from reconciler.model.pods import Pod


def young_violation_holds(context: GuardContext, since: float, now: float) -> Iterator[Hold]:
    """`since` is when the violation was first seen. A team can lengthen the wait, but not shorten it."""
    default = context.settings.guards.settle if context.balancing else 0.0
    guard, wait, chosen = "settle", default, context.args.for_
    if chosen is not None and (context.profile.team is None or chosen > default):
        guard, wait = "for", chosen
    if now < since + wait:
        why = f"the {'imbalance' if context.balancing else 'violation'} is younger than {show_duration(wait)}"
        yield Hold(guard, why, "time", (Until(since + wait),), applies_to_all_pods=context.balancing)


def rollout_holds(context: GuardContext, pod: Pod, motive: Motive, now: float) -> Iterator[Hold]:
    workload, settle = pod.template.workload, context.settings.guards.settle
    optional = context.balancing or motive is Motive.BALANCE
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
                momentary=True,
            )
