"""The one way from a strategy's proposals to a command."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from reconciler.cluster.changes import Field, PodChange
from reconciler.cluster.wakeups import Always
from reconciler.disruption.command import Cause, Command
from reconciler.disruption.eviction import Eviction
from reconciler.disruption.instance import ScopeKey, StrategyInstance
from reconciler.disruption.reservation import Reservation
from reconciler.disruption.steps import STEPS, WRITES
from reconciler.disruption.steps.base import Step
from reconciler.guards.budgets import backoff_holds
from reconciler.guards.context import Request
from reconciler.guards.holds import INVALID, Hold, Motive, Proposal
from reconciler.guards.replacement import version_change
from reconciler.model.pods import ADMITTED, Pod

# This is never reported: the scope is reviewed again as soon as its turn comes.
OUTRANKED = Hold("turn", "a pod on another node goes first", "its turn", (Always.STRATEGY_TRIGGER,))


class Standing(Enum):
    """A proposal's place among its instance's victims in all scopes."""

    FIRST = auto()
    OUTRANKED = auto()
    BEHIND_OWN_SCOPE = auto()  # A better victim of the same scope is waiting already.


class Refused(NamedTuple):
    """The proposal that kept a command from being admitted, and the guard's hold on it."""

    proposal: Proposal
    hold: Hold


class Invalid(NamedTuple):
    """A proposal that the strategy should not have made, or a plan that the cluster has overtaken."""

    pod: Pod | None  # This is None for a plan whose premise has failed, which is nobody's mistake.
    why: str
    outdated: bool = False  # A review of the pod as it is now may do better.

    @property
    def hold(self) -> Hold:
        return Hold(INVALID, self.why, "a valid proposal", (Always.STRATEGY_TRIGGER,))


def admit(
    key: ScopeKey, cause: Cause, requests: Sequence[Request], standing: Standing, now: float
) -> Command | Refused | Invalid:
    """Validate the proposals, run the guards, and reserve what they use: for all of them, or for none."""
    owner, accounting = key.instance, key.instance.accounting
    if accounting.overlay.drafting:
        raise RuntimeError(f"{owner.name} proposed an eviction inside a draft")
    evictions = decide(owner, requests, standing, now)
    if isinstance(evictions, Refused | Invalid):
        return evictions
    reservations = [Reservation(owner, each) for each in evictions]
    try:
        with accounting.changes.batch():
            # Wanting a pod gone can prove an earlier move futile, and that back-off starts with this pod.
            for request in requests:
                accounting.replacements.judge(request.proposal, owner.full_name, owner.name, now)
                if hold := next(backoff_holds(owner.guards.context, request), None):
                    return Refused(request.proposal, hold)
            for reservation in reservations:
                reservation.take(now)
            steps = deque[Step](
                step(each) for each in reservations for step in STEPS if step.name in each.eviction.steps
            )
    except Exception as error:
        with accounting.changes.batch():
            for reservation in reversed(reservations):
                reservation.release()
        return Refused(requests[0].proposal, owner.guards.context.fault_hold(error, now))
    return Command(key, cause, now, requests, steps)


def admit_again(command: Command, now: float) -> str | None:
    """Decide afresh on the pods that a command has yet to move, and give it their steps. Or say why not.

    Call it inside a batch of changes, so that nothing else takes what they give back meanwhile.
    """
    remaining = command.reservations
    if not all(still_stands(command.owner, each.eviction, True, now) for each in remaining):
        return "the decision no longer stands"
    for reservation in reversed(remaining):
        reservation.release()
    requests = [each._replace(now=now, choice=None) for each in command.requests[-len(remaining) :]]
    again = partial(admit, command.key, command.cause, requests, Standing.FIRST, now)
    outcome = command.owner.strategy.call(again, None)  # A proposal can hold functions of the strategy's.
    if not isinstance(outcome, Command):
        return outcome.hold.why if outcome else "its strategy is switched off"
    command.decided_at, command.steps = now, outcome.steps
    return None


def still_stands(owner: StrategyInstance, eviction: Eviction, peers_changed: bool, now: float) -> bool:
    """Whether an admitted pod, its node and the guards with the tag RECHECK are as the decision found them.

    PDBs and room are not compared. For those, the tracker bounds the decision's age.
    """
    cluster, was = owner.accounting.cluster, eviction.pod
    pod, node = cluster.pod(was.uid), cluster.node(was.node)
    if pod is None or pod.presence is not ADMITTED or node is None or not node.has_rules_of(eviction.node):
        return False
    if (pod.node, pod.status) != (was.node, was.status):
        return False
    if pod.template != was.template and not _has_only_gained_our_labels(was, pod):
        return False
    proposal = Proposal(pod, eviction.reason, eviction.motive, read_node=eviction.read_node)
    if not owner.guards.still_allows(Request(proposal, now), eviction.route):
        return False
    # Where one victim can spare another, so can a peer that someone else removes or changes.
    if peers_changed and owner.strategy.victims_interact and eviction.motive is Motive.MISPLACED:
        return bool(owner.strategy.violates_on_arrival(pod))
    return True


def _has_only_gained_our_labels(was: Pod, pod: Pod) -> bool:
    gained = {key for key, _ in pod.template.labels.items() ^ was.template.labels.items()}
    only_labels = set(PodChange(was, pod).fields) == {Field.POD_LEAVING, Field.POD_LABELS}
    return only_labels and gained <= {each.label for each in WRITES}


def decide(
    owner: StrategyInstance, requests: Sequence[Request], standing: Standing, now: float
) -> list[Eviction] | Refused | Invalid:
    """Judge each pod of the group as if those before it were admitted. It leaves nothing reserved."""
    evictions: list[Eviction] = []
    group = [request.pod for request in requests]
    with ExitStack() as supposed:
        for request in requests:
            try:
                if evictions:
                    supposed.enter_context(_supposing(owner, evictions[-1], now))
                elif (premise := request.proposal.premise) and (why := premise(group)):
                    return Invalid(None, why, outdated=True)
                outcome = _validate(owner, request.pod) or _judge(
                    owner, request._replace(group=group), standing
                )
            except Exception as error:
                outcome = Refused(request.proposal, owner.guards.context.fault_hold(error, now))
            if isinstance(outcome, Refused | Invalid):
                return outcome
            evictions.append(outcome)
    return evictions


def _judge(owner: StrategyInstance, request: Request, standing: Standing) -> Eviction | Refused:
    proposal, context = request.proposal, owner.guards.context
    if hold := next(owner.guards.holds(request), None):
        return Refused(proposal, hold)
    if standing is Standing.BEHIND_OWN_SCOPE:
        return Refused(proposal, OUTRANKED)
    # The search costs most, so it comes late. But a pod with nowhere to go must not wait for a
    # turn, which would cost its scope one review for each such pod.
    if isinstance(route := owner.guards.route(proposal, request.now), Hold):
        return Refused(proposal, route)
    if standing is Standing.OUTRANKED:
        return Refused(proposal, OUTRANKED)
    node = context.cluster.node(proposal.pod.node)
    assert node
    reason = proposal.reason
    if route.unsurged:
        reason += f"; its workload goes down, with no surge: {route.unsurged}"
    if upgrade := version_change(context, proposal.pod):
        reason += f"; {upgrade}"
    return Eviction(
        pod=proposal.pod,
        node=node,
        reason=reason,
        motive=proposal.motive,
        route=route,
        steps=tuple(step.name for step in STEPS if step.is_needed(proposal.pod, route)),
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
def _supposing(owner: StrategyInstance, eviction: Eviction, now: float) -> Iterator[None]:
    with owner.accounting.cluster.draft():
        reservation = Reservation(owner, eviction)
        try:
            reservation.take(now)
            yield
        finally:
            reservation.release()
