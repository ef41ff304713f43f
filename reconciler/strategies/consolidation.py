"""Empties whole nodes, so that an autoscaler can remove them.

Once the first node is begun, the chosen nodes all have our soft taint, and their number only shrinks. The
next search comes when none is left. Each node is foreseen in full, with the scheduler's pick among all
nodes, before its first pod goes and again before any later ones.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from reconciler.cluster.changes import Change, Field, NodeField, PodChange, PodField
from reconciler.cluster.wakeups import Always, PodChanged, ScoresChanged
from reconciler.guards.holds import Hold, Motive, Proposal
from reconciler.guards.landing import RESCORE_AFTER
from reconciler.model.durations import show_duration
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.model.workloads import occupies_node
from reconciler.placement.pending import is_unschedulable, nodes_if_emptied, unschedulable_pods
from reconciler.placement.rehearsal import MOST_FULL
from reconciler.placement.search import Goal, NoFit
from reconciler.strategies.base import Review, Steps, Strategy, Trigger, Verdict, on
from reconciler.strategies.node_pool import ConsolidationArgs, NodePool, residents
from reconciler.strategies.outlook import Outlook, Prospect
from reconciler.strategies.packing import Choice, Packing
from reconciler.strategies.utilization import POOL, changes_load, percentages, show, within

LIGHT = {"cpu": 50.0, "memory": 50.0}  # Without `thresholds`, only nodes this light are reported as staying.
STANDS_PER_STEP = (
    0.01  # Seconds for which a choice is kept, so that searching takes a small share of the time.
)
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
class _Progress:
    """What one review leaves for the next. A new leader starts without it, and searches afresh."""

    choice: Choice = field(default_factory=Choice)
    stands_until: float = 0.0  # When a choice that is not under way may be searched for again.
    under_way: bool = False
    begun: dict[str, set[str]] = field(default_factory=dict)  # By node: the UIDs of its evicted pods.
    full: dict[str, set[str]] = field(default_factory=dict)  # By node: others that its pods are kept off.
    resting: dict[str, tuple[float, Outlook]] = field(default_factory=dict)  # By node, with its end.
    unfinished: bool = False

    @property
    def avoided(self) -> frozenset[str]:
        """The nodes that have our soft taint while the choice is under way."""
        return frozenset().union(self.choice.empty, self.choice.order, *self.full.values())


class ConsolidateNodes(Strategy[ConsolidationArgs]):
    """The strategy that packs a pool's pods onto fewer nodes. Its one scope is the pool."""

    name = "ConsolidateNodes"
    Args = ConsolidationArgs
    balancing = True
    cluster_wide = True

    def triggers(self) -> list[Trigger]:
        pods: list[PodField] = [Field.POD_BOUND, Field.POD_LEAVING, Field.POD_REMOVED]
        pods += [Field.POD_PHASE, Field.POD_REQUESTS, Field.POD_CONDITIONS, Field.POD_CREATED]
        nodes: list[NodeField] = [Field.NODE_ADDED, Field.NODE_REMOVED, Field.NODE_READY, Field.NODE_CORDON]
        nodes += [Field.NODE_ALLOCATABLE, Field.NODE_LABELS, Field.NODE_MARKS, Field.NODE_TAINTS]
        return on(self._if_demand_changed, *pods) + on(self._pool, *nodes) + on(self._pool, Field.BOOKING)

    def scopes(self) -> Iterable[str]:
        return [POOL]

    def review(self, scope: str, review: Review) -> Iterator[None]:
        pool = NodePool(self.cluster, self.reach, self.args, review.planning.avoided_by_others)
        progress = self._progress
        progress.unfinished = False
        packing = Packing(self, pool, review)
        yield from self._choose(pool, packing, review)
        yield from self._drain(pool, packing, review)
        choice = progress.choice
        if progress.under_way and not choice.order and not progress.begun:
            self._stop(review)
        lasting = [name for name in choice.empty if self._stays_empty(pool.nodes[name], review)]
        review.planning.avoid(progress.avoided if progress.under_way else frozenset(lasting))
        for outlook in self._outlooks(pool):
            review.planning.report(outlook)
            yield

    def facts(self, pod: Pod, review: Review) -> str:
        pool, node = NodePool(self.cluster, self.reach, self.args), self.cluster.nodes[pod.node]
        if not occupies_node(pod):
            return "it does not keep its node from counting as empty"
        if node.name not in pool.nodes:
            return "its node is cordoned, or is being removed"
        shares = percentages(
            self.cluster.load(node.name).settled, node.allocatable, self.args.thresholds or LIGHT
        )
        return f"its node is at {show(shares)}" + ("" if pool.selects(node) else ", over thresholds")

    def harm_of_landing(self, pod: Pod, source: str) -> str | None:
        choice = self._progress.choice
        chosen = pod.node in choice.order or pod.node in choice.empty
        return f"landed on {pod.node}, which was to be emptied" if chosen else None

    def nodes_to_keep_avoided(self) -> frozenset[str]:
        moves = self.cluster.node_index.moves
        ours = (name for name, record in moves.items() if record.strategy == self.name)
        return frozenset(
            name
            for name in ours
            if self.reach.is_source(self.cluster.nodes[name]) and not residents(self.cluster, name)
        )

    @property
    def unfinished(self) -> bool:
        return self._progress.unfinished

    @cached_property
    def _progress(self) -> _Progress:
        return _Progress()

    def _choose(self, pool: NodePool, packing: Packing, review: Review) -> Steps[None]:
        """Bring the choice up to date with the cluster."""
        progress, cluster = self._progress, self.cluster
        before, empty = progress.choice, []
        if progress.under_way and review.planning.steers and not cluster.avoided.issuperset(before.order):
            self._stop(review)  # A pause or a lost Lease has taken our taints off.
        for name in sorted(pool.nodes, key=lambda name: (name not in cluster.avoided, name)):
            if all(pod.leaving or not occupies_node(pod) for pod in cluster.pods_on(name)):
                empty.append(name)
            yield
        needed = empty.pop() if empty and pool.is_crowded(set(empty)) else None
        if waiting := (yield from self._pod_without_room(pool, review)):
            self._stop(review)
            choice = yield from packing.select(empty, (), False)
            for name in pool.nodes.keys() - set(empty):
                if pool.selects(pool.nodes[name]):
                    choice.keep(name, f"{waiting} waits for room in the pool")
        elif progress.under_way or review.now < progress.stands_until:
            rest = [name for name in before.order if name not in empty]
            choice = yield from packing.select(
                empty, sorted(rest, key=lambda name: name not in progress.begun), False
            )
            choice.stays = before.stays | choice.stays
            choice.untried, choice.first = before.untried, before.first
            if not progress.under_way:
                review.look_again(progress.stands_until)
        else:
            progress.resting = {
                name: (until, outlook)
                for name, (until, outlook) in progress.resting.items()
                if review.now < until and (not outlook.pod or cluster.pod(outlook.pod.uid))
            }
            review.look_again(min((until for until, _ in progress.resting.values()), default=math.inf))
            resting = {name: outlook for name, (_, outlook) in progress.resting.items()}
            choice = yield from packing.search(empty, resting | ({needed: _needed(needed)} if needed else {}))
            progress.stands_until = review.now + max(
                RESCORE_AFTER * len(cluster.nodes), STANDS_PER_STEP * packing.steps
            )
        if needed:
            choice.stays[needed] = _needed(needed)
        progress.choice = choice

    def _pod_without_room(self, pool: NodePool, review: Review) -> Steps[Pod | None]:
        for pod in {pod.template: pod for pod in unschedulable_pods(self.cluster)[::-1]}.values():
            yield
            review.wait_for(ScoresChanged())
            could_run = any(nodes_if_emptied(self.placement, pod, pool.nodes.values()))
            if could_run and isinstance(self.placement.search(pod), NoFit):
                return pod
        return None

    def _drain(self, pool: NodePool, packing: Packing, review: Review) -> Steps[None]:
        """Go on with the nodes that are begun, and begin as many as may be."""
        progress, choice = self._progress, self._progress.choice
        for name in choice.order:
            review.since(name)  # Each is timed from when it was first chosen, not from its turn.
        progress.begun = {
            name: victims
            for name, victims in progress.begun.items()
            if name in choice.order or self._is_finishing(name, victims, review)
        }
        earlier, progress.full = (
            progress.full,
            {name: progress.full.get(name, set()) for name in progress.begun},
        )
        tried = 0
        for name in list(choice.order):
            begun = name in progress.begun
            if not begun and len(progress.begun) >= self.args.max_concurrent_nodes:
                return
            if tried == MOST_TRIED:
                review.look_again(review.now + RESCORE_AFTER * len(pool.nodes))
                return
            if not (proposals := self._proposals(pool, packing.pods_in_order(name, choice.first))):
                continue
            progress.full[name] = earlier.get(name, set())
            hold, _, narrow = yield from self._foresee(pool, name, proposals, review)
            if not hold or (begun and hold.momentary and not hold.applies_to_all_pods):
                hold = yield from self._evict(name, proposals, narrow, review)
            else:
                tried += 1
                for proposal in proposals if hold.momentary or hold.applies_to_all_pods else ():
                    proposal.obstacle = hold
                    review.propose(proposal)
                    yield
            if hold and not self._waits(name, proposals, hold, review) and hold.applies_to_all_pods:
                self._stop(review)
            if name not in progress.begun and not (hold and hold.guard == "steer"):
                progress.full.pop(name, None)
            if hold and hold.applies_to_all_pods:
                return

    def _foresee(
        self, pool: NodePool, node: str, proposals: list[Proposal], review: Review
    ) -> Steps[Verdict]:
        """Whether these, the node's remaining pods, can all go. If they can, our taints are put on."""
        progress, planning = self._progress, review.planning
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

    def _evict(
        self, node: str, proposals: list[Proposal], singly: bool, review: Review
    ) -> Steps[Hold | None]:
        """Returns the hold on a pod that has to stay for now, if there is one.

        With `singly`, each pod waits until the one before has been replaced.
        """
        last, begun = None, self._progress.begun
        for proposal in proposals:
            if singly and (last or review.planning.is_landing(begun.get(node, ()))):
                return last or _LANDING
            if not (hold := review.propose(proposal).hold):
                begun.setdefault(node, set()).add(proposal.pod.uid)
            elif hold.guard == "invalid":  # It has changed since it was foreseen.
                review.look_again(review.now)
                return hold._replace(momentary=True)
            elif hold.applies_to_all_pods or not (hold.momentary or hold.until):
                return hold
            else:
                last = hold._replace(momentary=True)
            yield
        return last

    def _waits(self, node: str, proposals: list[Proposal], hold: Hold, review: Review) -> bool:
        """Whether the hold is worth waiting for. If not, and it is the node's own, the node stays."""
        progress, timeout = self._progress, self.profile.moves.timeout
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

    def _stop(self, review: Review) -> None:
        """Take our taint off the nodes that are not empty. The next review searches afresh."""
        progress = self._progress
        if progress.under_way:
            progress.under_way, progress.stands_until = False, 0.0
            review.look_again(review.now)
        for name in progress.choice.order:
            progress.begun.pop(name, None)
        progress.unfinished = False

    def _is_finishing(self, node: str, victims: set[str], review: Review) -> bool:
        """Whether the node's pods are still exiting or being replaced, and have not taken too long."""
        exiting = any(pod.leaving and occupies_node(pod) for pod in self.cluster.pods_on(node))
        if not exiting and not review.planning.is_landing(victims):
            return False
        review.look_again(until := review.since((node, 0)) + self.profile.moves.timeout)
        return review.now < until

    def _stays_empty(self, node: Node, review: Review) -> bool:
        """Whether an empty node is to have our taint. One that has just joined may be about to get pods."""
        wait = self.settings.guards.settle if self.args.for_ is None else self.args.for_
        if node.name in self.cluster.avoided or review.now >= (
            until := review.since((node.name, "empty")) + wait
        ):
            return True
        review.look_again(until)
        return False

    def _proposals(self, pool: NodePool, pods: list[Pod]) -> list[Proposal]:
        choice = self._progress.choice
        chosen = {*choice.empty, *choice.order}
        reason = f"its node is one of {len(chosen)} that the pool can do without"

        def proposal(pod: Pod) -> Proposal:
            requests = self.replacement(pod).template.needs.requests

            def takes(node: Node) -> bool:
                return node.name not in chosen and not pool.over_target(self.cluster, requests, node)

            def score(node: Node) -> float | None:
                return 0 if node.name in pool.nodes and takes(node) else None

            goal = Goal("to be emptied, or past targetThresholds", score, harmless=takes)
            return Proposal(pod, reason, Motive.BALANCE, imbalance=pod.node, goal=goal, must_fit=True)

        return list(map(proposal, pods))

    def _outlooks(self, pool: NodePool) -> Iterator[Outlook]:
        choice, begun = self._progress.choice, self._progress.begun
        for name, outlook in choice.stays.items():
            node = pool.nodes.get(name)
            if node and within(
                self.cluster.load(name).settled, node.allocatable, self.args.thresholds or LIGHT
            ):
                yield outlook
        for name in (*choice.empty, *choice.order):
            if name in begun:
                yield Outlook(Prospect.EMPTYING, "its pods are being moved", name)
            elif name in choice.untried:
                yield Outlook(Prospect.PLANNED, "the nodes that stay have room for its pods in total", name)
            elif residents(self.cluster, name):
                yield Outlook(Prospect.PLANNED, "each of its pods has a predicted landing", name)
            else:
                yield Outlook(Prospect.EMPTY, "it has no pod that must move", name)

    def _pool(self, change: Change) -> Iterable[str]:
        return [POOL]

    def _if_demand_changed(self, change: PodChange) -> Iterable[str]:
        waits = {bool(pod and is_unschedulable(pod)) for pod in (change.old, change.new)}
        return [POOL] if len(waits) > 1 or changes_load(change) else []


def _needed(node: str) -> Outlook:
    return Outlook(Prospect.STAYS, "every other node has reached targetThresholds", node)
