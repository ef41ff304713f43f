"""Every strategy's and guard's verdict on one pod, from the same pass that `plan` makes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from reconciler.disruption.command import Cause
from reconciler.disruption.instance import ScopeKey, StrategyInstance
from reconciler.engine.engine import Engine
from reconciler.engine.findings import Findings, Held
from reconciler.engine.observer import Observer
from reconciler.engine.plan import PlanRun
from reconciler.engine.ranked_queue import RankedWaitQueue
from reconciler.engine.review import ScopeReview, Work
from reconciler.guards.chain import WAIT, GuardChain
from reconciler.guards.context import Request
from reconciler.guards.holds import Hold, Motive, Proposal
from reconciler.guards.limits import Limits
from reconciler.guards.quota import source_cooldown_ends, used_up_holds
from reconciler.model.pods import ADMITTED, Pod
from reconciler.model.workloads import occupies_node
from reconciler.strategies.forecast import Forecast, ForecastKind
from reconciler.strategies.usage_sources import source_cooldown_hold

# With "wanted", another instance evicts the pod first.
InstanceVerdict = Literal["evict", "held", "wanted", "fine", "skipped"]
PodVerdict = Literal["evict", "held", "stays", "terminating"]


@dataclass
class Opinion:
    """One strategy instance's verdict on the pod."""

    instance: StrategyInstance
    verdict: InstanceVerdict
    facts: str
    # If held, the first is the one that `plan` shows. If fine, these would hold it were it wanted.
    holds: list[Hold] = field(default_factory=list)
    later: list[Hold] = field(default_factory=list)  # A running controller would also wait for these.
    destination: str | None = None
    steps: tuple[str, ...] = ()
    deadline: float | None = None


@dataclass
class Explanation:
    """All verdicts on one pod."""

    pod: Pod
    opinions: list[Opinion]
    refusals: dict[str, str | None]  # A node has None if the replacement could land there before any move.

    @property
    def verdict(self) -> PodVerdict:
        verdicts = {opinion.verdict for opinion in self.opinions if not opinion.instance.on_trial}
        if self.pod.leaving:
            return "terminating"
        return "evict" if "evict" in verdicts else "held" if "held" in verdicts else "stays"


def explain(plan_run: PlanRun, pod: Pod, running: Limits | None = None) -> Explanation:
    """`plan_run` has not run yet. `running` holds the limits that a controller's ledger shows as used."""
    engine = plan_run.engine
    replacement = engine.accounting.cluster.replacement(pod, engine.policy.settings.guards.replacement)
    refusals = engine.accounting.placement.refusals(replacement)
    return Explanation(pod, explain_each(plan_run, [pod], running)[0].opinions, refusals)


def explain_each(plan_run: PlanRun, pods: Sequence[Pod], running: Limits | None = None) -> list[Explanation]:
    """Like `explain`, with one pass for all of these pods, and without the nodes' refusals."""
    engine = plan_run.engine
    by_pod = {pod.uid: {each: _first_look(engine, each, pod) for each in engine.instances} for pod in pods}

    def on_proposal(instance: StrategyInstance, proposal: Proposal, now: float) -> None:
        if proposal.pod.uid not in by_pod:
            return
        opinion, guards = by_pod[proposal.pod.uid][instance], instance.guards
        opinion.verdict, opinion.facts = "wanted", proposal.reason
        opinion.holds = list(guards.holds(request := Request(proposal, now, since=now)))
        if isinstance(outcome := guards.route(proposal, now), Hold):
            opinion.holds.append(outcome)
        later = list(GuardChain(replace(guards.context, one_pass=False)).holds(request, WAIT))
        if running and not instance.on_trial:
            later += _used_up(instance, proposal.pod, running, now)
        present = {hold.guard for hold in opinion.holds}
        opinion.later = [hold for hold in later if hold.guard not in present]

    plan = plan_run.run(on_proposal)
    stopped: dict[StrategyInstance, Held] = {}
    for held in engine.findings:
        if held.hold.applies_to_all_pods and held.instance.balancing:
            stopped[held.instance] = held
        if held.pod.uid in by_pod:
            opinion, hold = by_pod[held.pod.uid][held.instance], held.hold
            opinion.verdict, opinion.facts = "held", held.reason
            opinion.holds = [
                hold,
                *(each for each in opinion.holds if (each.guard, each.why) != (hold.guard, hold.why)),
            ]
    for instance, eviction in plan.evictions:
        if eviction.pod.uid in by_pod:
            opinion = by_pod[eviction.pod.uid][instance]
            opinion.verdict, opinion.facts, opinion.holds = "evict", eviction.reason, []
            opinion.destination, opinion.steps = eviction.destination, eviction.steps
    forecasts = {(instance, each.subject): each for instance, each in engine.findings.forecasts()}
    for pod in pods:
        for instance, opinion in by_pod[pod.uid].items():
            forecast = forecasts.get((instance, pod.uid)) or forecasts.get((instance, pod.node))
            forecast = forecast or instance.strategy.why_node_stays(pod.node)
            _conclude(opinion, pod, forecast, stopped.get(instance))
    return [Explanation(pod, list(by_pod[pod.uid].values()), {}) for pod in pods]


def _conclude(opinion: Opinion, pod: Pod, forecast: Forecast | None, stop: Held | None) -> None:
    """Add what the pass as a whole means for the pod."""
    if forecast and forecast.subject == pod.uid:
        opinion.verdict, opinion.facts = "fine", f"it is unschedulable; {forecast.why}"
        return
    if forecast and opinion.verdict == "fine" and occupies_node(pod):
        fate = "stays" if forecast.kind is ForecastKind.STAYS else "is to be emptied later"
        opinion.facts += f", and {fate}: {forecast.why}"
    if opinion.instance.accounting.is_victim(pod.uid):
        return
    if opinion.verdict == "wanted":
        opinion.verdict = "fine"
        opinion.facts += ", but other evictions resolve that first"
    elif opinion.verdict == "fine" and stop:
        opinion.facts += (
            f"; but balancing stopped early, at {stop.hold.guard} on {stop.pod}, as {stop.hold.why}"
        )


def _used_up(instance: StrategyInstance, pod: Pod, running: Limits, now: float) -> Iterator[Hold]:
    """The holds that a controller has from its evictions in the last interval."""
    context = instance.guards.context
    yield from used_up_holds(context, running, pod, now)
    if instance.strategy.usage_query is not None and (
        until := source_cooldown_ends(context, running, pod.node, now)
    ):
        yield source_cooldown_hold(until)


def _first_look(engine: Engine, instance: StrategyInstance, pod: Pod) -> Opinion:
    """The verdict on the cluster as it is, for when the pass never proposes the pod."""
    strategy, node, now = instance.strategy, instance.accounting.cluster.node(pod.node), engine.now()
    if pod.leaving:
        is_moving = pod.presence is ADMITTED and pod.template.marks.in_progress
        return Opinion(
            instance, "skipped", "its operator is removing it" if is_moving else "it is terminating"
        )
    if skipped := strategy.exclusion_reason(pod) or instance.selector.node_exclusion_reason(pod, node):
        return Opinion(instance, "skipped", skipped)
    work = Work(ScopeKey(instance, None), Cause("explain", now))
    review = ScopeReview(
        work, engine.instances.runner_of(instance), RankedWaitQueue(), Findings(), Observer(), now
    )
    if proposal := strategy.judge_alone(pod, review):
        opinion = Opinion(instance, "wanted", proposal.reason)
    else:
        opinion = Opinion(instance, "fine", strategy.facts(pod, review))
    usual = instance.spec.strategy.motive or (Motive.BALANCE if instance.balancing else Motive.MISPLACED)
    request = Request.about(pod, proposal.motive if proposal else usual, now)
    opinion.holds = list(instance.guards.holds(request))
    if (deadline := strategy.deadline(pod)) != math.inf:
        opinion.deadline = deadline
    return opinion
