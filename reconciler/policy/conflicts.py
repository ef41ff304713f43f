"""Finds the strategies that the rest of their policy would undo, or keep from working."""

from collections.abc import Iterator, Sequence

from reconciler.model.schedulers import DEFAULT_PROFILE
from reconciler.model.selectors import Selector, parse_selector
from reconciler.planners.make_room import MakeRoomArgs
from reconciler.planners.node_pool import DEFAULT_TARGETS, ConsolidationArgs
from reconciler.policy.policy import InstanceSpec
from reconciler.settings.profile import Settings
from reconciler.strategies.low_utilization import LowUtilizationArgs
from reconciler.strategies.node_affinity import NodeAffinityArgs


def conflicts(spec: InstanceSpec, others: Sequence[InstanceSpec], settings: Settings) -> Iterator[str]:
    """Yield an error for each way in which the rest of the policy would undo this instance."""
    if not isinstance(args := spec.args, ConsolidationArgs):
        return
    packs = any(each.model.packs for each in settings.schedulers)
    if not (spec.profile.moves.steer or packs):
        yield (
            "the default scheduler would put pods back on the emptiest nodes; set `moves: {steer: true}`, "
            "or list a scheduler with `scoring: MostAllocated` under schedulers"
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
    default_packs = (settings.scheduler("") or DEFAULT_PROFILE).packs
    if isinstance(args, ConsolidationArgs | MakeRoomArgs) and not (steers or default_packs):
        yield "the default scheduler would put most pods back, so they are held; set `moves: {steer: true}`"
    fits = any(each.node_fit for each in spec.profile.evictors)
    if isinstance(args, NodeAffinityArgs) and not args.require_destination and fits:
        yield "`requireDestination: false` has no effect, as the evictor's nodeFit requires one"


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
