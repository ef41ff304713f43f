"""The one way from a strategy's proposals to a command."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from reconciler.cluster.wakeups import Always
from reconciler.disruption.command import Cause, Command
from reconciler.disruption.instance import ScopeKey, StrategyInstance
from reconciler.disruption.reservation import Reservation
from reconciler.disruption.steps import Evict, Step
from reconciler.guards.budgets import backoff_holds
from reconciler.guards.chain import Standing
from reconciler.guards.context import Request
from reconciler.guards.holds import Hold, Proposal
from reconciler.guards.replacement import version_change
from reconciler.model.pods import Pod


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
    owner, accounting = key.instance, key.instance.accounting
    if accounting.overlay.drafting:
        raise RuntimeError(f"{owner.name} proposed an eviction inside a draft")
    steps = decide(owner, requests, standing, now)
    if isinstance(steps, Refused | Invalid):
        return steps
    reservations = deque(Reservation(owner, step) for step in steps)
    try:
        with accounting.changes.batch():
            # Wanting a pod gone can prove an earlier move futile, and that back-off starts with this pod.
            for request in requests:
                accounting.replacements.judge(request.proposal, owner.full_name, owner.name, now)
                if hold := next(backoff_holds(owner.guards.context, request), None):
                    return Refused(request.proposal, hold)
            for reservation in reservations:
                reservation.take(now)
    except Exception as error:
        with accounting.changes.batch():
            for reservation in reversed(reservations):
                reservation.release()
        return Refused(requests[0].proposal, owner.guards.context.fault_hold(error, now))
    return Command(key, cause, now, reservations)


def decide(
    owner: StrategyInstance, requests: Sequence[Request], standing: Standing, now: float
) -> list[Step] | Refused | Invalid:
    """Judge each pod of the group as if those before it were admitted. It leaves nothing reserved."""
    steps: list[Step] = []
    group = [request.pod for request in requests]
    with ExitStack() as supposed:
        for request in requests:
            try:
                if steps:
                    supposed.enter_context(_supposing(owner, steps[-1], now))
                outcome = _validate(owner, request.pod) or _judge(
                    owner, request._replace(group=group), standing
                )
            except Exception as error:
                outcome = Refused(request.proposal, owner.guards.context.fault_hold(error, now))
            if isinstance(outcome, Refused | Invalid):
                return outcome
            steps.append(outcome)
    return steps


def _judge(owner: StrategyInstance, request: Request, standing: Standing) -> Step | Refused:
    proposal, context = request.proposal, owner.guards.context
    route = owner.guards.check(request, standing)
    if isinstance(route, Hold):
        return Refused(proposal, route)
    node = context.cluster.node(proposal.pod.node)
    assert node
    reason = proposal.reason
    if route.unsurged:
        reason += f"; its workload goes down, with no surge: {route.unsurged}"
    if upgrade := version_change(context, proposal.pod):
        reason += f"; {upgrade}"
    return Evict(
        pod=proposal.pod,
        node=node,
        reason=reason,
        motive=proposal.motive,
        route=route,
        domain=proposal.domain,
        read_node=proposal.read_node,
        since=request.since,
    )


def _validate(owner: StrategyInstance, pod: Pod) -> Invalid | None:
    """Check the pod against the cluster as it is, and against the instance's selector."""
    cluster, selector = owner.accounting.cluster, owner.selector
    present = cluster.pod(pod.uid)
    if present is None or present.leaving:
        return Invalid(pod, "it is gone, or leaving already")
    if present != pod:
        return Invalid(pod, "it has changed since the strategy read it", outdated=True)
    why = selector.exclusion_reason(pod) or selector.node_exclusion_reason(pod, cluster.node(pod.node))
    return Invalid(pod, why) if why else None


@contextmanager
def _supposing(owner: StrategyInstance, step: Step, now: float) -> Iterator[None]:
    with owner.accounting.cluster.draft():
        reservation = Reservation(owner, step)
        try:
            reservation.take(now)
            yield
        finally:
            reservation.release()
