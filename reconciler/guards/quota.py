"""Holds pods while a limit or the rate is used up."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from reconciler.cluster.wakeups import Always, Until
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.holds import Hold
from reconciler.guards.limits import TEAMS, TOTAL, Bucket, LimitFreed, LimitKey, Limits
from reconciler.guards.stalls import lasting
from reconciler.model.durations import show_duration
from reconciler.model.pods import Pod


def limit_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    for hold in used_up_holds(context, context.state.quota.limits, request.pod, request.now):
        yield _too_many(context, request) or hold


def used_up_holds(context: GuardContext, limits: Limits, pod: Pod, now: float) -> Iterator[Hold]:
    """The holds of the limits that have no room for one more pod."""
    for setting, most, key in _limits_on(context, pod):
        if (until := limits.frees_at(key, most, now, retry_of=pod.uid)) is not None:
            per = "one pass" if limits.window == math.inf else show_duration(limits.window)
            shared = key in (TOTAL, TEAMS)
            hold = Hold(
                setting,
                f"the limit of {most} in {per} is used up",
                "the next pass" if limits.window == math.inf else "an earlier eviction leaving the window",
                (Until(until),) if shared else (Until(until), LimitFreed(key)),
                applies_to_all_pods=shared or key.instance is not None,
                shared_budget=shared,
            )
            yield hold if most else lasting(hold._replace(why="the limit is 0"), _higher_limit(setting))


def _higher_limit(setting: str) -> str:
    return "a higher maxNoOfPodsToEvictTotal" if setting == "teamShare" else "a higher limit"


def rate_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    for what, bucket, per_second, burst in _buckets(context):
        if until := bucket.refills_at(per_second, burst, request.now):
            why = f"{what} is used up"
            hold = Hold("rate", why, "time", (Until(until),), applies_to_all_pods=True, shared_budget=True)
            yield _too_many(context, request) or hold


def _too_many(context: GuardContext, request: Request) -> Hold | None:
    return group_size_hold(context, request.group) if len(request.group) > 1 else None


def group_limit_holds(context: GuardContext, pods: Sequence[Pod], now: float) -> Iterator[Hold]:
    """The holds of the limits that have no room for all of these pods."""
    limits = context.state.quota.limits
    for (setting, most, key), count in Counter(
        limit for pod in pods for limit in _limits_on(context, pod)
    ).items():
        if (until := limits.frees_at(key, max(0, most - count + 1), now)) is not None:
            why = f"{count} pods must go, and the limit of {most} has too little left"
            lifted_by = (
                "the next pass" if limits.window == math.inf else "earlier evictions leaving the window"
            )
            hold = Hold(setting, why, lifted_by, (Until(until), LimitFreed(key)), key in (TOTAL, TEAMS))
            if count > most:
                why = f"{count} pods must go, and the limit is {most}"
                hold = lasting(hold._replace(why=why), _higher_limit(setting))
            yield hold


def group_size_hold(context: GuardContext, pods: Sequence[Pod], at_once: bool = True) -> Hold | None:
    """The hold on pods that are more than a limit ever lets go together; with `at_once`, or the rate."""
    needed = Counter(limit for pod in pods for limit in _limits_on(context, pod))
    sizes = [(setting, "limit", most, count) for (setting, most, _), count in needed.items()]
    sizes += [("rate", "burst", burst, len(pods)) for *_, burst in _buckets(context) if at_once]
    for guard, what, most, count in sizes:
        if count > most:
            why = f"{count} pods must go together, and the {what} is {most}"
            remedy = _higher_limit(guard) if what == "limit" else "a higher burst"
            return lasting(Hold(guard, why, "", (Always.POLICY_CHANGE,)), remedy)
    return None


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


def _buckets(context: GuardContext) -> Iterator[tuple[str, Bucket, float, int]]:
    """Each token bucket that applies: its name, itself, its tokens a second, and its burst."""
    if rate := context.settings.guards.rate:
        quota = context.state.quota
        yield "the cluster-wide rate", quota.rate, rate.per_second, max(1, rate.burst)
        if context.profile.team is not None:
            half = rate.per_second / 2, max(1, rate.burst // 2)
            yield "the policy resources' half of the rate", quota.team_rate, *half
