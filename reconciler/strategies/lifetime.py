"""Evicts pods by age, state, condition or exit code."""

import math
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any, Literal, Self

import pydantic

from reconciler.cluster.changes import (
    Field,
    PodChange,
    PodField,
)
from reconciler.cluster.wakeups import (
    Always,
    Until,
)
from reconciler.guards.holds import Hold, Motive, Proposal
from reconciler.model.durations import show_duration, show_time
from reconciler.model.nodes import Node
from reconciler.model.pods import Condition, Pod
from reconciler.settings.section import Count, Integer, NameFilter, Section
from reconciler.strategies.base import NamespacedArgs, Review, Trigger, on
from reconciler.strategies.pod_rule import STATE_GAP, STATE_WAIT, PodRule

COIN_TOSS_SECONDS = 300

State = Literal[
    "Running", "Pending", "Succeeded", "Failed", "Unknown", "NodeAffinity", "NodeLost", "Shutdown",
    "UnexpectedAdmissionError", "PodInitializing", "ContainerCreating", "ImagePullBackOff",
    "CrashLoopBackOff", "CreateContainerConfigError", "ErrImagePull", "CreateContainerError",
    "InvalidImageName", "OOMKilled", "Error", "Completed", "DeadlineExceeded", "Evicted",
    "ContainerCannotRun", "StartError",
]  # fmt: skip


class ConditionFilter(Section):
    """One entry of `conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    min_time_since_last_transition_seconds: Count | None = None

    @pydantic.model_validator(mode="after")
    def _not_empty(self) -> Self:
        if (
            not (self.type or self.status or self.reason)
            and self.min_time_since_last_transition_seconds is None
        ):
            raise ValueError("set at least one of type, status, reason and minTimeSinceLastTransitionSeconds")
        return self

    def met_at(self, condition: Condition, transition: float) -> float:
        wanted = zip((self.type, self.status, self.reason), condition, strict=True)
        if any(value and value != actual for value, actual in wanted):
            return math.inf
        if self.min_time_since_last_transition_seconds is None:
            return 0.0
        return transition + self.min_time_since_last_transition_seconds if transition else math.inf


class LifetimeArgs(NamespacedArgs):
    """The arguments of PodLifeTime."""

    max_pod_life_time_seconds: Count | None = None
    extended_pod_life_time_seconds: Count = 0
    extended_pod_life_time_eviction_probability: float | None = pydantic.Field(None, ge=0, le=1)
    states: list[State] = []
    conditions: list[ConditionFilter] = []
    exit_codes: list[Integer] = []
    owner_kinds: NameFilter = NameFilter()
    including_init_containers: bool = False
    including_ephemeral_containers: bool = False
    including_unscheduled_pods: bool = False
    including_unready_nodes: bool = False

    @pydantic.model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        if self.max_pod_life_time_seconds is None:
            if not self.by_state:
                raise ValueError(
                    "set at least one of maxPodLifeTimeSeconds, states, conditions and exitCodes"
                )
            if self.extended_pod_life_time_seconds:
                raise ValueError("extendedPodLifeTimeSeconds needs maxPodLifeTimeSeconds")
        if (
            self.extended_pod_life_time_eviction_probability is not None
            and not self.extended_pod_life_time_seconds
        ):
            raise ValueError("extendedPodLifeTimeEvictionProbability needs extendedPodLifeTimeSeconds")
        return self

    @property
    def by_state(self) -> bool:
        return bool(self.states or self.conditions or self.exit_codes)

    def takes_unscheduled_pods(self) -> bool:
        return self.including_unscheduled_pods

    def takes_pending_pods_on_unready_nodes(self) -> bool:
        return self.including_unready_nodes


def extension(uid: str, longest: int, chance: float | None) -> int:
    """A pod's extra seconds of life. Changing this formula would move every running pod's deadline."""
    draw = int.from_bytes(blake2b(uid.encode(), digest_size=6).digest()) / 2**48
    if chance is None:
        return int(draw * (longest + 1))
    if chance in (0, 1):
        return 0 if chance else longest
    misses = min(math.log1p(-draw) / math.log1p(-chance), longest)
    return min(longest, int(misses) * COIN_TOSS_SECONDS)


def _stranded(node: Node) -> str:
    return "its node is not ready" if node.name else "it has no node"


def _queued_hold(pod: Pod) -> Hold | None:
    """The hold on a pod that has no node on purpose, or is about to get one."""
    if not pod.node and pod.template.needs.gated:
        return Hold(
            "scheduling", "it waits behind a scheduling gate", "the gate opening", (Always.POD_CHANGE,)
        )
    if pod.nominated:
        why = f"the scheduler is clearing {pod.nominated} for it"
        return Hold("scheduling", why, "that nomination ending", (Always.POD_CHANGE,))
    return None


class PodLifeTime(PodRule[LifetimeArgs]):
    """The strategy that evicts pods which meet every criterion given, the longest overdue first."""

    name = "PodLifeTime"
    Args = LifetimeArgs
    motive = Motive.AGE

    def triggers(self) -> list[Trigger]:
        args = self.args
        reads: dict[PodField, object] = {
            Field.POD_PHASE: args.states or args.including_unready_nodes,
            Field.POD_CREATED: args.including_unscheduled_pods,
            Field.POD_STATES: args.states or args.exit_codes,
            Field.POD_CONDITIONS: args.conditions,
            Field.POD_OWNERS: args.owner_kinds.include or args.owner_kinds.exclude,
        }
        own = on(self.its_node, *(field for field, read in reads.items() if read))
        if self.selector.unscheduled:
            own += on(self._unscheduled, Field.POD_BOUND)
        return super().triggers() + own

    def violation(self, pod: Pod, node: Node, review: Review) -> Proposal | None:
        if self._spared(pod) or self.selector.node_exclusion_reason(pod, node):
            return None
        args, now = self.args, review.now
        due = max(self.deadline(pod) or 0.0, self._conditions_met_at(pod))
        wait = None
        if (
            args.by_state
            and not pod.status.finished
            and (args.for_ is None or self.selector.team is not None)
        ):
            # The state is timed alongside the age, so a pod that has long been stuck goes at its deadline.
            if now < due - STATE_WAIT:
                review.look_again(due - STATE_WAIT)
            elif now < (until := review.since(("state", pod.uid), STATE_GAP) + STATE_WAIT):
                wait = Hold(
                    "for",
                    f"it has been in that state for under {show_duration(STATE_WAIT)}",
                    "time",
                    (Until(until),),
                )
        if now < due:
            review.look_again(due)
            return None
        if args.by_state:
            self.bridge_retries(pod, review)
        failing = args.by_state and not pod.status.ready
        motive = Motive.FAILURE if failing else Motive.AGE
        reason = self._reason(pod, now) + ("" if node.ready else f"; {_stranded(node)}")
        # One pass counts a wait as served, unless the pod is too young for that.
        too_young = wait if pod.created <= now < pod.created + STATE_WAIT else None
        return Proposal(pod, reason, motive, wait=wait, obstacle=_queued_hold(pod) or too_young)

    def its_node(self, change: PodChange) -> Iterable[str]:
        """Only a pod that matches, or did, can change what its node's review finds."""
        return super().its_node(change) if not all(map(self._spared, change.sides)) else ()

    def deadline(self, pod: Pod) -> float | None:
        """When its age, in whole seconds, is strictly over its lifetime."""
        args = self.args
        if args.max_pod_life_time_seconds is None:
            return None
        longest, chance = (
            args.extended_pod_life_time_seconds,
            args.extended_pod_life_time_eviction_probability,
        )
        return (
            pod.created
            + args.max_pod_life_time_seconds
            + 1
            + (longest and extension(pod.uid, longest, chance))
        )

    def rank(self, pod: Pod) -> tuple[Any, ...]:
        return self.deadline(pod) or pod.created, *self.order(pod)

    def facts(self, pod: Pod, review: Review) -> str:
        if spared := self._spared(pod):
            return spared
        due = max(self.deadline(pod) or 0.0, self._conditions_met_at(pod))
        if due == math.inf:
            return "it has no creation time"
        return f"it is {show_duration(max(0, review.now - pod.created))} old, and is due at {show_time(due)}"

    def _unscheduled(self, change: PodChange) -> Iterable[str]:
        return [""] if change.old else []

    def _reason(self, pod: Pod, now: float) -> str:
        args, told = self.args, []
        if deadline := self.deadline(pod):
            lifetime = show_duration(deadline - pod.created - 1)
            told.append(f"it is {show_duration(now - pod.created)} old, past its lifetime of {lifetime}")
        if args.states:
            told.append(f"it is {', '.join(sorted(self._states(pod).intersection(args.states)))}")
        if args.conditions:
            told.append("it has a listed condition")
        if args.exit_codes:
            told.append("a container ended with a listed exit code")
        return "; ".join(told)

    def _states(self, pod: Pod) -> set[str]:
        args = self.args
        return {pod.status.phase} | pod.status.reasons(
            args.including_init_containers, args.including_ephemeral_containers
        )

    def _conditions_met_at(self, pod: Pod) -> float:
        if not self.args.conditions:
            return 0.0
        present = list(zip(pod.status.conditions, pod.transitions, strict=True))
        return min(
            (each.met_at(*pair) for each in self.args.conditions for pair in present), default=math.inf
        )

    def _spared(self, pod: Pod) -> str | None:
        args = self.args
        if not args.owner_kinds.admits(*[owner.kind for owner in pod.template.owners]):
            return "its owner's kind is not selected"
        if args.states and self._states(pod).isdisjoint(args.states):
            return f"it is not {' or '.join(args.states)}"
        if args.exit_codes and pod.status.exit_codes(args.including_init_containers).isdisjoint(
            args.exit_codes
        ):
            return "it has none of the listed exit codes"
        if self._conditions_met_at(pod) == math.inf:
            return "it has none of the listed conditions"
        return None
