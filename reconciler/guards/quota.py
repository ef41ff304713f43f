"""Holds pods while a limit or the rate is used up."""

import math
from collections.abc import Iterator

from reconciler.cluster.wakeups import (
    Until,
)
from reconciler.guards.context import GuardContext
from reconciler.guards.holds import Hold
from reconciler.guards.limits import TEAMS, TOTAL, LimitFreed, LimitKey, Limits
from reconciler.model.durations import show_duration
from reconciler.model.pods import Pod


def limit_holds(context: GuardContext, limits: Limits, pod: Pod, now: float) -> Iterator[Hold]:
    for setting, most, key in _limits_on(context, pod):
        if (until := limits.frees_at(key, most, now, retry_of=pod.uid)) is not None:
            per = "one pass" if limits.window == math.inf else show_duration(limits.window)
            shared = key in (TOTAL, TEAMS)
            yield Hold(
                setting,
                f"the limit of {most} in {per} is used up",
                "an earlier eviction leaving the window" if most else "a higher limit",
                (Until(until),) if shared else (Until(until), LimitFreed(key)),
                applies_to_all_pods=shared or key.instance is not None,
                shared_budget=shared,
            )


def rate_holds(context: GuardContext, now: float) -> Iterator[Hold]:
    if not (rate := context.settings.guards.rate):
        return
    quota = context.state.quota
    buckets = [(quota.rate, 1, "the cluster-wide rate")]
    if context.profile.team is not None:
        buckets.append((quota.team_rate, 2, "the policy resources' half of the rate"))
    for bucket, parts, what in buckets:
        if until := bucket.refills_at(rate.per_second / parts, max(1, rate.burst // parts), now):
            why = f"{what} is used up"
            yield Hold("rate", why, "time", (Until(until),), applies_to_all_pods=True, shared_budget=True)


def source_cooldown_ends(context: GuardContext, limits: Limits, node: str, now: float) -> float | None:
    """When the node will have gone an interval without this instance evicting; None if it has."""
    return limits.frees_at(LimitKey(node=node, instance=context.instance), 1, now)


def _limits_on(context: GuardContext, pod: Pod) -> Iterator[tuple[str, int, LimitKey]]:
    settings = context.settings
    if settings.max_total is not None:
        yield "maxNoOfPodsToEvictTotal", settings.max_total, TOTAL
    if settings.max_per_node is not None:
        yield "maxNoOfPodsToEvictPerNode", settings.max_per_node, LimitKey(node=pod.node)
    if settings.max_per_namespace is not None:
        yield "maxNoOfPodsToEvictPerNamespace", settings.max_per_namespace, LimitKey(namespace=pod.namespace)
    if (most := context.args.max_per_node()) is not None:
        yield "evictionLimits", most, LimitKey(node=pod.node, instance=context.instance)
    if settings.max_total is not None and context.profile.team is not None:
        yield "teamShare", settings.max_total // 2, TEAMS
