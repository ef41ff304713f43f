"""The one way from a strategy's proposals to a command."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from reconciler.cluster.wakeups import Always
from reconciler.commands.command import Cause, Command
from reconciler.commands.instance import ScopeKey, StrategyInstance
from reconciler.commands.reservation import Reservation
from reconciler.commands.steps import Evict, Step
from reconciler.guards.chain import Standing
from reconciler.guards.holds import Hold, Proposal
from reconciler.guards.quota import group_size_hold
from reconciler.model.pods import Pod


class Request(NamedTuple):
    """A proposal, and when its violation was first seen."""

    proposal: Proposal
    since: float


class Refused(NamedTuple):
    """The proposal that kept a command from being admitted, and the guard's hold on it."""

    proposal: Proposal
    hold: Hold


class Invalid(NamedTuple):
    """A proposal that the strategy should not have made."""

    pod: Pod
    why: str
    outdated: bool = False  # A review of the pod as it is now may do better.

    @property
    def hold(self) -> Hold:
        return Hold("invalid", self.why, "a valid proposal", (Always.STRATEGY_TRIGGER,))


def admit(
    key: ScopeKey, cause: Cause, requests: Sequence[Request], standing: Standing, now: float
) -> Command | Refused | Invalid:
    """Validate the proposals, run the guards, and reserve what they use: for all of them, or for none."""
    owner, disruptions = key.instance, key.instance.disruptions
    if disruptions.overlay.drafting:
        raise RuntimeError(f"{owner.name} proposed an eviction inside a draft")
    steps = decide(owner, requests, standing, now)
    if isinstance(steps, Refused | Invalid):
        return steps
    with disruptions.changes.batch():
        # Wanting a pod gone can prove an earlier move futile, and the back-off for that starts with this pod.
        for proposal, _ in requests:
            disruptions.replacements.judge(proposal, owner.full_name, owner.name, now)
            if hold := owner.guards.backoff_hold(proposal.pod, proposal.motive, now):
                return Refused(proposal, hold)
        return Command(key, cause, now, deque(Reservation(owner, step, now) for step in steps))


def decide(
    owner: StrategyInstance, requests: Sequence[Request], standing: Standing, now: float
) -> list[Step] | Refused | Invalid:
    """Judge each proposal as if those before it were admitted. It leaves nothing reserved."""
    steps: list[Step] = []
    with ExitStack() as supposed:
        for proposal, since in requests:
            if steps:
                supposed.enter_context(_supposing(owner, steps[-1], now))
            if invalid := _validate(owner, proposal.pod):
                return invalid
            outcome = owner.guards.check(proposal, since, now, standing)
            if isinstance(outcome, Hold):
                pods = [each.proposal.pod for each in requests]
                too_many = group_size_hold(owner.guards.context, pods) if steps else None
                return Refused(proposal, too_many or outcome)
            node = owner.disruptions.cluster.node(proposal.pod.node)
            assert node
            outage = outcome.unsurged and f"; its workload goes down, with no surge: {outcome.unsurged}"
            step = Evict(
                pod=proposal.pod,
                node=node,
                reason=proposal.reason + outage,
                motive=proposal.motive,
                route=outcome,
                domain=proposal.domain,
                read_node=proposal.read_node,
                since=since,
            )
            steps.append(step)
    return steps


def _validate(owner: StrategyInstance, pod: Pod) -> Invalid | None:
    """Check the pod against the cluster as it is, and against the instance's reach."""
    cluster, reach = owner.disruptions.cluster, owner.reach
    present = cluster.pod(pod.uid)
    if present is None or present.leaving:
        return Invalid(pod, "it is gone, or leaving already")
    if present != pod:
        return Invalid(pod, "it has changed since the strategy read it", outdated=True)
    why = reach.exclusion_reason(pod) or reach.node_exclusion_reason(pod, cluster.node(pod.node))
    return Invalid(pod, why) if why else None


@contextmanager
def _supposing(owner: StrategyInstance, step: Step, now: float) -> Iterator[None]:
    with owner.disruptions.cluster.draft():
        reservation = Reservation(owner, step, now)
        try:
            yield
        finally:
            reservation.release()
