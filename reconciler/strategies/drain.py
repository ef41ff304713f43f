"""Empties the nodes that ConsolidateNodes has chosen, a few at a time.

Once the first node is begun, the chosen nodes all have our soft taint, and their number only shrinks. Each
node is foreseen in full, with the scheduler's pick among all nodes, before its first pod goes and again
before any later ones.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from reconciler.cluster.wakeups import Always, PodChanged
from reconciler.guards.holds import Hold, Motive, Proposal
from reconciler.guards.landing import RESCORE_AFTER
from reconciler.model.durations import show_duration
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.model.workloads import occupies_node
from reconciler.placement.rehearsal import MOST_FULL
from reconciler.placement.search import Goal
from reconciler.strategies.base import Review, Steps, Strategy, Verdict
from reconciler.strategies.node_pool import NodePool
from reconciler.strategies.outlook import Outlook
from reconciler.strategies.packing import Choice, Packing

MOST_TRIED = 8  # Nodes that one review foresees in vain.
STALLED_RESTS = 3600.0  # A node that made no progress for `moves.timeout` is left alone for this long.
_LANDING = Hold(
    "placement",
    "an earlier pod's replacement has no node yet",
    "that",
    (Always.STRATEGY_TRIGGER,),
    momentary=True,
)


@dataclass
class Progress:
    """What one review leaves for the next. A new leader starts without it, and searches afresh."""

    choice: Choice = field(default_factory=Choice)
    stands_until: float = 0.0  # When a choice that is not under way may be searched for again.
    under_way: bool = False
    begun: dict[str, set[str]] = field(default_factory=dict)  # By node: the UIDs of its evicted pods.
    full: dict[str, set[str]] = field(default_factory=dict)  # By node: others that its pods are kept off.
    narrow: set[str] = field(default_factory=set)  # Nodes whose latest evicted pod must land by itself.
    resting: dict[str, tuple[float, Outlook]] = field(default_factory=dict)  # By node, with its end.
    unfinished: bool = False

    @property
    def avoided(self) -> frozenset[str]:
        """The nodes that have our soft taint while the choice is under way."""
        return frozenset().union(self.choice.empty, self.choice.order, *self.full.values())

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
            hold, _, narrow = yield from self._foresee(name, proposals)
            if not hold or (begun and hold.momentary and not hold.applies_to_all_pods):
                hold = yield from self._evict(name, proposals, narrow)
            else:
                tried += 1
                for proposal in proposals if hold.momentary or hold.applies_to_all_pods else ():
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
        progress.under_way = True
        return verdict._replace(hold=planning.avoid(progress.avoided))

    def _evict(self, node: str, proposals: list[Proposal], narrow: bool) -> Steps[Hold | None]:
        """Returns the hold on a pod that has to stay for now, if there is one.

        With `narrow`, each pod waits until the one before has been replaced.
        """
        last, progress, review = None, self._progress, self._review
        if node in progress.narrow and review.planning.is_landing(progress.begun.get(node, ())):
            return _LANDING
        progress.narrow = progress.narrow - {node} | ({node} if narrow else set())
        for proposal in proposals:
            if narrow and (last or review.planning.is_landing(progress.begun.get(node, ()))):
                return last or _LANDING
            if not (hold := review.propose(proposal).hold):
                progress.begun.setdefault(node, set()).add(proposal.pod.uid)
            elif hold.guard == "invalid":  # It has changed since it was foreseen.
                review.look_again(review.now)
                return hold._replace(momentary=True)
            elif hold.applies_to_all_pods or not (hold.momentary or hold.until):
                return hold
            else:
                last = hold._replace(momentary=True)
            yield
        return last

    def _waits(self, node: str, proposals: list[Proposal], hold: Hold) -> bool:
        """Whether the hold is worth waiting for. If not, and it is the node's own, the node stays."""
        progress, review, timeout = self._progress, self._review, self._strategy.profile.moves.timeout
        passes = hold.momentary or (
            hold.applies_to_all_pods and (hold.until or math.inf) < review.now + timeout
        )
        # The token changes with each pod that goes.
        if passes and review.now < (until := review.since((node, len(proposals))) + timeout):
            review.look_again(until)
            progress.unfinished |= node in progress.begun or hold.guard == "steer"
            return True
        if hold.applies_to_all_pods and not hold.momentary:
            return False
        pinning = next((each.pod for each in proposals if PodChanged(each.pod.uid) in hold.wakes), None)
        why = f"nothing moved for {show_duration(timeout)}: {hold.why}" if passes else hold.why
        progress.choice.keep(node, why, pinning)
        progress.begun.pop(node, None)
        if passes:
            progress.resting[node] = review.now + STALLED_RESTS, progress.choice.stays[node]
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
