"""Empties the nodes that ConsolidateNodes has chosen, a few at a time.

Once the first node is begun, the chosen nodes all have our soft taint, and their number only shrinks. Each
node is foreseen in full, with the scheduler's pick among all nodes, before its first pod goes and again
before any later ones.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import Always, PodChanged
from reconciler.guards.holds import Hold, Motive, Proposal
from reconciler.guards.landing import RESCORE_AFTER
from reconciler.model.durations import show_duration
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.model.workloads import occupies_node
from reconciler.placement.rehearsal import MOST_FULL
from reconciler.placement.search import Goal
from reconciler.planners.node_pool import NodePool
from reconciler.planners.packing import Choice, Packing
from reconciler.strategies.base import Review, Steps, Strategy, Verdict
from reconciler.strategies.forecast import Forecast

MOST_TRIED = 8  # Nodes that one review foresees in vain.
# A node whose drain has failed is left alone for this long, and twice as long after each failure by one pod.
FIRST_REST, LONGEST_REST = 3600.0, 86400.0
_RETRIED = "refused", "unconfirmed"
_LANDING = Hold(
    "placement",
    "an earlier pod's replacement has no node yet",
    "that",
    (Always.STRATEGY_TRIGGER,),
    transient=True,
)
_OUTDATED = _LANDING._replace(guard="invalid", why="the cluster keeps changing")


class Failure(NamedTuple):
    """A node's latest drain that was given up."""

    forecast: Forecast
    rest: float
    until: float


@dataclass
class Progress:
    """What one review leaves for the next. A new leader starts without it, and searches afresh."""

    choice: Choice = field(default_factory=Choice)
    stands_until: float = 0.0  # When a choice that is not under way may be searched for again.
    under_way: bool = False
    begun: dict[str, set[str]] = field(default_factory=dict)  # By node: the UIDs of its evicted pods.
    full: dict[str, set[str]] = field(default_factory=dict)  # By node: others that its pods are kept off.
    narrow: set[str] = field(default_factory=set)  # Nodes whose latest evicted pod must land by itself.
    moved_at: dict[str, float] = field(default_factory=dict)  # By begun node: when a further pod last went.
    failures: dict[str, Failure] = field(default_factory=dict)  # By node.
    reordered_at: int = 0  # How many nodes were left when their order was last checked.
    unfinished: bool = False

    @property
    def avoided(self) -> frozenset[str]:
        """The nodes that have our soft taint while the choice is under way."""
        return frozenset().union(self.choice.empty, self.choice.order, *self.full.values())

    def resting(self, cluster: ClusterView, review: Review) -> dict[str, Forecast]:
        """The nodes that are left alone after a failure. That ends early if the pod that caused it goes."""
        self.failures = {
            name: each
            for name, each in self.failures.items()
            if (cluster.pod(each.forecast.pod.uid) if each.forecast.pod else review.now < each.until)
        }
        resting = {name: each for name, each in self.failures.items() if review.now < each.until}
        review.look_again(min((each.until for each in resting.values()), default=math.inf))
        return {name: each.forecast for name, each in resting.items()}

    def stop(self, review: Review) -> None:
        """Take our taint off the nodes that are not empty. The next review searches afresh."""
        if self.under_way:
            self.under_way, self.stands_until = False, 0.0
            review.look_again(review.now)
        for name in self.choice.order:
            self.begun.pop(name, None)
        self.unfinished = False


class Drain:
    """One review's work on the chosen nodes."""

    def __init__(self, strategy: Strategy[Any], pool: NodePool, progress: Progress, review: Review) -> None:
        self._strategy, self._pool, self._progress, self._review = strategy, pool, progress, review

    def run(self, packing: Packing) -> Steps[None]:
        """Go on with the nodes that are begun, and begin as many as may be."""
        progress, choice, pool, review = self._progress, self._progress.choice, self._pool, self._review
        for name in choice.order:
            review.since(name)  # Each is timed from when it was first chosen, not from its turn.
        progress.begun = {
            name: victims
            for name, victims in progress.begun.items()
            if name in choice.order or self._is_finishing(name, victims)
        }
        earlier = progress.full
        progress.full = {name: earlier.get(name, set()) for name in progress.begun}
        progress.narrow &= progress.begun.keys()
        progress.moved_at = {name: at for name, at in progress.moved_at.items() if name in progress.begun}
        if progress.under_way and not progress.begun and progress.reordered_at != len(choice.order):
            progress.reordered_at = len(choice.order)
            yield from packing.reorder(choice)
        tried = 0
        for name in list(choice.order):
            begun = name in progress.begun
            if not begun and len(progress.begun) >= pool.args.max_concurrent_nodes:
                return
            if tried == MOST_TRIED:
                review.look_again(review.now + RESCORE_AFTER * len(pool.nodes))
                return
            if not (proposals := self._proposals(packing.pods_in_order(name, choice.first))):
                continue
            progress.full[name] = earlier.get(name, set())
            # The pod that made the last drain fail goes first and alone, so that no other moves in vain.
            culprit = name in progress.failures and progress.failures[name].forecast.pod
            suspects = [each for each in proposals if culprit and each.pod.uid == culprit.uid]
            proposals = suspects + [each for each in proposals if each not in suspects]
            verdict = yield from self._foresee(name, proposals)
            hold, verdict = verdict.hold, verdict._replace(narrow=verdict.narrow or bool(suspects))
            if not hold or (begun and hold.transient and not hold.applies_to_all_pods):
                hold = yield from self._evict(name, proposals, verdict)
            else:
                tried += 1
                for proposal in proposals if hold.transient or hold.applies_to_all_pods else ():
                    proposal.obstacle = hold
                    review.propose(proposal)
                    yield
            if hold and not self._waits(name, proposals, hold) and hold.applies_to_all_pods:
                progress.stop(review)
            if name not in progress.begun and not (hold and hold.guard == "steer"):
                progress.full.pop(name, None)
            if hold and hold.applies_to_all_pods:
                return

    def _foresee(self, node: str, proposals: list[Proposal]) -> Steps[Verdict]:
        """Whether these, the node's remaining pods, can all go. If they can, our taints are put on."""
        progress, pool, review, planning = self._progress, self._pool, self._review, self._review.planning
        pods, full = [each.pod for each in proposals], progress.full[node]
        hold = None if node in progress.begun else planning.start_hold(pods, review.since(node))
        if hold := hold or (planning.avoid(progress.avoided) if progress.under_way else None):
            return Verdict(hold)
        while hold := (verdict := (yield from planning.foresee(proposals, progress.avoided))).hold:
            may_help = planning.steers and hold.rival in pool.nodes and hold.rival not in progress.avoided
            if not may_help or len(full) == MOST_FULL:
                return verdict
            full.add(hold.rival)
        if not progress.under_way:
            progress.under_way, progress.reordered_at = True, len(progress.choice.order)
        return verdict._replace(hold=planning.avoid(progress.avoided))

    def _evict(self, node: str, proposals: list[Proposal], foreseen: Verdict) -> Steps[Hold | None]:
        """Returns the hold on a pod that has to stay for now, if there is one.

        If what was foreseen is narrow, each pod waits until the one before has been replaced.
        """
        last, progress, review, narrow = None, self._progress, self._review, foreseen.narrow
        if node in progress.narrow and review.planning.is_landing(progress.begun.get(node, ())):
            return _LANDING
        progress.narrow = progress.narrow - {node} | ({node} if narrow else set())
        for proposal in proposals:
            if narrow and (last or review.planning.is_landing(progress.begun.get(node, ()))):
                return last or _LANDING
            outdated = self._pool.is_outdated(node, (each.pod for each in proposals), foreseen.destinations)
            if not (hold := _OUTDATED if outdated else review.propose(proposal).hold):
                if proposal.pod.uid not in progress.begun.setdefault(node, set()):
                    progress.begun[node].add(proposal.pod.uid)
                    progress.moved_at[node] = review.now
            elif hold.guard == "invalid":  # Something has changed since it was foreseen.
                review.look_again(review.now)
                return hold._replace(transient=True)
            elif hold.applies_to_all_pods or not (hold.transient or hold.until):
                return hold.woken_also_by(PodChanged(proposal.pod.uid))
            else:
                last = last or hold._replace(transient=True).woken_also_by(PodChanged(proposal.pod.uid))
            yield
        return last

    def _waits(self, node: str, proposals: list[Proposal], hold: Hold) -> bool:
        """Whether the hold is worth waiting for. If not, and it is the node's own, the node stays.

        The pod that the hold waits on is the one that pins the node.
        """
        progress, review, timeout = self._progress, self._review, self._strategy.profile.moves.timeout
        begun, soon = node in progress.begun, (hold.until or math.inf) < review.now + timeout
        passes = hold.transient or (soon and (hold.applies_to_all_pods or (begun and hold.guard in _RETRIED)))
        since = progress.moved_at[node] if begun else passes and review.since((node, "first pod"))
        if passes and review.now < (until := since + timeout):
            review.look_again(until)
            progress.unfinished |= begun or hold.guard == "steer"
            return True
        if hold.applies_to_all_pods and not hold.transient:
            return False
        pinning = next((each.pod for each in proposals if PodChanged(each.pod.uid) in hold.wakes), None)
        before = progress.failures.get(node)
        pinning = pinning or (before.forecast.pod if before and hold is _LANDING else None)
        why = f"nothing moved for {show_duration(timeout)}: {hold.why}" if passes else hold.why
        progress.choice.keep(node, why, pinning)
        progress.begun.pop(node, None)
        if passes or hold.guard in _RETRIED:
            rest = min(2 * before.rest, LONGEST_REST) if before else FIRST_REST
            progress.failures[node] = Failure(progress.choice.stays[node], rest, review.now + rest)
            review.look_again(review.now)
        return False

    def _is_finishing(self, node: str, victims: set[str]) -> bool:
        """Whether the node's pods are still exiting or being replaced, and have not taken too long."""
        review = self._review
        exiting = any(pod.leaving and occupies_node(pod) for pod in self._strategy.cluster.pods_on(node))
        if not exiting and not review.planning.is_landing(victims):
            return False
        review.look_again(until := review.since((node, 0)) + self._strategy.profile.moves.timeout)
        return review.now < until

    def _proposals(self, pods: list[Pod]) -> list[Proposal]:
        choice, pool = self._progress.choice, self._pool
        chosen = {*choice.empty, *choice.order}
        reason = f"its node is one of {len(chosen)} that the pool can do without"

        def proposal(pod: Pod) -> Proposal:
            requests = self._strategy.replacement(pod).template.needs.requests

            def takes(node: Node) -> bool:
                return node.name not in chosen and not pool.over_target(
                    self._strategy.cluster, requests, node
                )

            def score(node: Node) -> float | None:
                return 0 if node.name in pool.nodes and takes(node) else None

            goal = Goal("to be emptied, or past targetThresholds", score, harmless=takes)
            return Proposal(pod, reason, Motive.BALANCE, imbalance=pod.node, goal=goal, must_fit=True)

        return list(map(proposal, pods))
