"""Every strategy's and guard's verdict on one pod, from the same pass that `plan` makes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from reconciler.engine.engine import Engine
from reconciler.engine.one_pass import plan
from reconciler.engine.queue import Cause, Lane
from reconciler.engine.review import ScopeReview
from reconciler.engine.worker import Worker
from reconciler.guards.accounts import Accounts
from reconciler.guards.gate import Gate
from reconciler.guards.holds import Hold, Proposal
from reconciler.model.pods import Pod
from reconciler.strategies.lifetime import PodLifeTime
from reconciler.strategies.low_utilization import LowNodeUtilization
from reconciler.strategies.pod_rule import PodRule


@dataclass
class Opinion:
    """One strategy instance on the pod."""

    worker: Worker
    verdict: str  # evict, held, wanted (another instance evicts it first), fine or skipped
    facts: str
    # If held, the first is the one that `plan` shows. If fine, these would hold it were it wanted.
    holds: list[Hold] = field(default_factory=list)
    later: list[Hold] = field(default_factory=list)  # What a running controller would wait for besides.
    destination: str | None = None
    deadline: float | None = None


@dataclass
class Explanation:
    pod: Pod
    opinions: list[Opinion]
    refusals: dict[str, str | None]  # By node, before any move; None where its replacement could land.

    @property
    def verdict(self) -> str:
        verdicts = {opinion.verdict for opinion in self.opinions}
        if self.pod.leaving:
            return "terminating"
        return "evict" if "evict" in verdicts else "held" if "held" in verdicts else "stays"


def explain(engine: Engine, pod: Pod, running: Accounts | None = None) -> Explanation:
    """`engine` is a fresh planner. `running` holds the limits that a controller's ledger shows as used."""
    refusals = engine.placement.refusals(pod)
    opinions = {worker: _first_look(engine, worker, pod) for worker in engine.workers}

    def overhear(review: ScopeReview, proposal: Proposal) -> None:
        if proposal.pod.uid != pod.uid:
            return
        worker = review.key[0]
        opinion, gate = opinions[worker], worker.gate
        opinion.verdict, opinion.facts = "wanted", proposal.reason
        opinion.holds = list(review.holds(proposal, review.now))
        if isinstance(outcome := gate.destination(proposal), Hold):
            opinion.holds.append(outcome)
        opinion.later = list(gate.waits(proposal, review.now, review.now))
        if running:
            present = {hold.guard for hold in opinion.holds}
            opinion.later += (
                hold for hold in _used_up(engine, review, pod, running) if hold.guard not in present
            )

    engine.desk.overhear = overhear
    plan(engine)
    stopped: dict[Worker, Hold] = {}
    for held in engine.findings:
        if held.hold.blanket and held.worker.balancing:
            stopped[held.worker] = held.hold
        if held.pod.uid == pod.uid:
            opinion = opinions[held.worker]
            opinion.verdict, opinion.facts = "held", held.reason
            others = (hold for hold in opinion.holds if hold[:2] != held.hold[:2])
            opinion.holds = [held.hold, *others]
    if eviction := engine.flights.open.get(pod.uid):
        opinion = opinions[eviction.worker]
        opinion.verdict, opinion.facts, opinion.holds = "evict", eviction.proposal.reason, []
        opinion.destination = eviction.destination
    else:
        for opinion in opinions.values():
            if opinion.verdict == "wanted":
                opinion.verdict = "fine"
                opinion.facts += ", but other evictions resolve that first"
            elif opinion.verdict == "fine" and (hold := stopped.get(opinion.worker)):
                opinion.facts += f"; but balancing stopped early, at {hold.guard}, as {hold.why}"
    return Explanation(pod, list(opinions.values()), refusals)


def _used_up(engine: Engine, review: ScopeReview, pod: Pod, running: Accounts) -> Iterator[Hold]:
    """The holds that a controller has from its evictions in the last interval."""
    worker, now = review.key[0], review.now
    yield from Gate(worker.rule, engine.policy.settings, engine.store, running, engine.placement).limits(
        pod, now
    )
    if isinstance(worker.strategy, LowNodeUtilization) and worker.strategy.args.metrics_utilization:
        live = ScopeReview(replace(engine.desk, accounts=running), review.key, review.lane, review.cause, now)
        if until := live.rested_at(pod.node):
            yield Hold("usage", "its node has been a source in this interval", "time", until)


def _first_look(engine: Engine, worker: Worker, pod: Pod) -> Opinion:
    """The verdict on the cluster as it is, for when the pass never proposes the pod."""
    strategy, node = worker.strategy, engine.store.nodes.get(pod.node)
    if pod.leaving or node is None:
        homeless = "its node is not known" if pod.node else "it has no node yet"
        return Opinion(worker, "skipped", "it is terminating" if pod.leaving else homeless)
    if skipped := strategy.passes_over(pod):
        return Opinion(worker, "skipped", skipped)
    if not strategy.is_source(node):
        return Opinion(
            worker, "skipped", "its node is not selected" if node.ready else "its node is not ready"
        )
    review = ScopeReview(engine.desk, (worker, None), Lane.BULK, Cause("explain", engine.now()), engine.now())
    proposal = None
    if isinstance(strategy, PodRule) and strategy.concerns(node) and strategy.suspects(pod):
        proposal = strategy.violation(pod, node, review)
    opinion = (
        Opinion(worker, "wanted", proposal.reason)
        if proposal
        else Opinion(worker, "fine", strategy.facts(pod, review))
    )
    opinion.holds = [*worker.gate.standing(pod, review.now), *worker.gate.budgets(pod, review.now)]
    if isinstance(strategy, PodLifeTime) and (deadline := strategy.deadline(pod)) != math.inf:
        opinion.deadline = deadline
    return opinion
