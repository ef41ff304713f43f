"""Finds the strategies that the rest of their policy would undo, or keep from working."""

import re
from collections.abc import Iterator, Sequence

from reconciler.model.schedulers import DEFAULT_PROFILE, POD_AFFINITY, SPREAD, TAINTS, SchedulerProfile
from reconciler.model.selectors import Selector, parse_selector
from reconciler.planners.make_room import MakeRoomArgs
from reconciler.planners.node_pool import DEFAULT_TARGETS, ConsolidationArgs
from reconciler.planners.room.booting import INSTANCE_TYPE
from reconciler.policy.policy import InstanceSpec
from reconciler.settings.args import CommonArgs
from reconciler.settings.profile import Settings
from reconciler.strategies.anti_affinity import AntiAffinityArgs
from reconciler.strategies.low_utilization import LowUtilizationArgs
from reconciler.strategies.node_affinity import NodeAffinityArgs
from reconciler.strategies.node_taints import NodeTaintsArgs
from reconciler.strategies.pod_affinity import PodAffinityArgs
from reconciler.strategies.topology_spread import SpreadArgs

_INSTANCE_TYPE = re.compile(r"(?=.*[0-9])[A-Za-z0-9._-]+")  # Such as m5.xlarge or e2-standard-4.
_CANNOT_BE_STEERED = f"`moves.steer` works only if its profile scores {TAINTS}"


def conflicts(spec: InstanceSpec, others: Sequence[InstanceSpec], settings: Settings) -> Iterator[str]:
    """Yield an error for each way in which the rest of the policy would undo this instance."""
    if not isinstance(args := spec.args, ConsolidationArgs):
        return
    default, steers = _default_scheduler(settings), spec.profile.moves.steer
    if not any(_can_pack(each, steers) for each in (default, *(each.model for each in settings.schedulers))):
        yield (
            "the default scheduler would put pods back on the emptiest nodes; set `moves: {steer: true}`, "
            "or list a scheduler with `scoring: MostAllocated` under schedulers"
            if TAINTS in default.weights
            else f"the default scheduler would put pods back, and {_CANNOT_BE_STEERED}"
        )
    if not settings.guards.placement:
        yield "it must know where each pod lands; take out `guards.placement: false`"
    for name in (name for name, most in args.targets.items() if not most and name in DEFAULT_TARGETS):
        yield f"with targetThresholds.{name} at 0, no node could take a pod"
    for other in others:
        live = not (spec.profile.dry_run or other.profile.dry_run)
        if (
            live
            and isinstance(low := other.args, LowUtilizationArgs)
            and (why := _overuse_after_packing(args, low))
        ):
            yield (
                f"it would fight LowNodeUtilization (profile {other.profile.name!r}) over the same nodes: "
                f"{why}, and that one refills light nodes; remove one, give them nodeSelectors that "
                "exclude each other, or keep these targetThresholds at or under its own"
            )


def likely_mistakes(spec: InstanceSpec, settings: Settings) -> Iterator[str]:
    """Yield a warning for each reason why this instance may do less than its author expects."""
    args, steers = spec.args, spec.profile.moves.steer
    default = _default_scheduler(settings)
    if isinstance(args, ConsolidationArgs | MakeRoomArgs) and not _can_pack(default, steers):
        fix = "set `moves: {steer: true}`" if TAINTS in default.weights else _CANNOT_BE_STEERED
        yield f"the default scheduler would put most pods back, so they are held; {fix}"
    for text in (each.node_selector for each in settings.prices.nodes if isinstance(args, ConsolidationArgs)):
        if _INSTANCE_TYPE.fullmatch(text):
            yield f"the price for {text!a} needs a label of that name; try {INSTANCE_TYPE}={text}"
    for scheduler in settings.schedulers:
        if ignored := _ignored_rule(args, scheduler.model):
            name = scheduler.name[:80]
            yield f"the profile of {name!a} disables {ignored}, so replacements may break the rule again"
    fits = any(each.node_fit for each in spec.profile.evictors)
    if isinstance(args, NodeAffinityArgs) and not args.require_destination and fits:
        yield "`requireDestination: false` has no effect, as the evictor's nodeFit requires one"


def useless_steering(settings: Settings) -> Iterator[str]:
    """Yield a warning for each reason why `moves.steer` would do nothing."""
    if not settings.guards.placement:
        yield "it has no effect while guards.placement is false"
    for each in settings.schedulers:
        if TAINTS not in each.model.weights:
            yield f"it has no effect on the pods of {each.name[:80]!a}, whose profile does not score {TAINTS}"


def _default_scheduler(settings: Settings) -> SchedulerProfile:
    return settings.scheduler("") or DEFAULT_PROFILE


def _can_pack(scheduler: SchedulerProfile, steers: bool) -> bool:
    return scheduler.packs or (steers and TAINTS in scheduler.weights)


def _ignored_rule(args: CommonArgs, scheduler: SchedulerProfile) -> str | None:
    """The part of the scheduler that would have kept a replacement from the strategy's own violation."""
    if isinstance(args, NodeTaintsArgs) and args.include_prefer_no_schedule:
        return None if TAINTS in scheduler.weights else f"the score of {TAINTS}"
    if isinstance(args, SpreadArgs) and SPREAD in scheduler.disabled_filters:
        return f"the filter of {SPREAD}"
    if isinstance(args, AntiAffinityArgs | PodAffinityArgs) and POD_AFFINITY in scheduler.disabled_filters:
        return f"the filter of {POD_AFFINITY}"
    return None


def _overuse_after_packing(ours: ConsolidationArgs, low: LowUtilizationArgs) -> str | None:
    """Say how LowNodeUtilization could find a packed node overused. None if it cannot."""
    if _exclude_each_other(parse_selector(ours.node_selector), parse_selector(low.node_selector)):
        return None
    if low.use_deviation_thresholds or low.metrics_utilization:
        return "a packed node can be over its thresholds, which do not go by a fixed share of requests"
    for name, most in low.target_thresholds.items():
        if (packed := ours.targets.get(name, 100)) > most:
            return f"this fills nodes to {packed:g}% of {name}, where over {most:g}% counts as overused"
    return None


def _exclude_each_other(one: Selector, other: Selector) -> bool:
    """Whether no value of some label meets both."""
    both = (*one.requirements, *other.requirements)
    for key in {each.key for each in both}:
        rules = [each for each in both if each.key == key]
        values = [None, "\0any other", *(value for each in rules for value in each.values)]
        comparable = all(each.operator not in ("Gt", "Lt") for each in rules)
        if comparable and not any(all(each.holds(value) for each in rules) for value in values):
            return True
    return False
