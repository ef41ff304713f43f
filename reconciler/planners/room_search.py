"""Finds the smallest set of pods whose moves would leave a node with room for a pending pod."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, combinations, islice
from typing import Any

from reconciler.cluster.wakeups import PodTemplateChanged
from reconciler.guards.holds import Motive, Proposal, Route
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.model.quantities import Resources
from reconciler.model.workloads import occupies_node
from reconciler.placement.filters.base import Doubt
from reconciler.placement.fit import Fit
from reconciler.placement.pending import is_unschedulable, nodes_if_emptied, unschedulable_since
from reconciler.placement.room import Room
from reconciler.placement.search import Goal, NoFit, summarize
from reconciler.strategies.base import Review, Steps, Strategy

# These bound the search for one pending pod. A unit of work is a node or a set of pods that is looked at.
MOST_WORK = 200_000
MOST_NODES = 200  # The guards are asked about the pods of this many nodes.
MOST_SETS = 2000  # This many sets are looked at for one node, size and order.
MOST_TRIES = 200  # This many sets are simulated in all,
MOST_TRIES_PER_NODE = 10  # and this many for one node and size.
LEFT_ALONE_FOR = 300.0  # A pod that was moved is not moved again for this long.


class FreeRoom:
    """The room for pending pods once the leaving pods have gone, less what earlier ones have claimed."""

    def __init__(self, strategy: Strategy[Any], claims: Mapping[str, tuple[Pod, ...]]) -> None:
        self._strategy, self._cluster, self.claims = strategy, strategy.cluster, dict(claims)

    def claim(self, node: str, pod: Pod) -> None:
        self.claims[node] = *self.claims.get(node, ()), pod

    def on(self, node: Node) -> Room:
        room = Room.settled(self._cluster, node)
        for pod in (*self._claimants(node), *self._cluster.nominated_to(node.name)):
            room = room.after_adding(_requests(pod))
        return room

    def node_for(self, pod: Pod, preferred: str | None = None) -> tuple[str, Doubt | None] | None:
        """A node that takes the pod with no more moves, or else one that may, with the doubt about it."""
        fit, nodes, doubted = self._strategy.placement.fit(pod), self._cluster.nodes, None
        first = [nodes[preferred]] if preferred and preferred in nodes else []
        for node in (*first, *nodes.values()):
            if not (reason := self._refusal(fit, node)):
                return node.name, None
            if isinstance(reason, Doubt):
                doubted = doubted or (node.name, reason)
        return doubted

    def fits_after(self, pod: Pod, moves: Sequence[Proposal]) -> bool:
        """Whether it passes every filter after these moves. It may, for one, require a victim beside it."""
        if not (node := self._cluster.nodes.get(moves[0].pod.node)):
            return False
        with self._cluster.draft() as simulator:
            for each in moves:
                if isinstance(each.simulated, Route) and each.simulated.destination:
                    simulator.move(
                        self._strategy.replacement(each.pod), each.simulated.destination, exited=True
                    )
                else:
                    simulator.remove(each.pod)
            return not self._refusal(self._strategy.placement.fit(pod), node)

    def objection(self, pod: Pod, moves: Sequence[Proposal], victims: Sequence[Pod]) -> str | None:
        """Why moving these, the victims that are left of a plan, would no longer get the pod running."""
        latest = self._cluster.pod(pod.uid)
        if not latest or not is_unschedulable(latest) or latest.nominated or self.node_for(pod):
            return f"{pod} no longer needs the room"
        if not self.fits_after(pod, moves[-len(victims) :]):
            return f"{pod} would no longer fit"
        return None

    def _refusal(self, fit: Fit, node: Node) -> str | None:
        if reason := fit.refusal(node, self.on(node)):
            return reason
        earlier = [each.template for each in self._claimants(node)]
        return "kept for another pending pod" if earlier and fit.runs_short_beside(earlier, node) else None

    def _claimants(self, node: Node) -> list[Pod]:
        """The pods that have claimed room on the node, and still wait."""
        pods = (self._cluster.pod(each.uid) for each in self.claims.get(node.name, ()))
        return [each for each in pods if each and not each.node]


class RoomSearch:
    """One review's search."""

    def __init__(self, strategy: Strategy[Any], review: Review, most_moves: int) -> None:
        self._strategy, self._review, self._most_moves = strategy, review, most_moves
        self._cluster, self._placement = strategy.cluster, strategy.placement
        self.free = free = FreeRoom(strategy, {})
        self._movable: dict[str, list[Pod]] = {}
        self._selected: dict[str, list[Pod]] = {}
        self.work, self._work_limit, self._tries_left, self._nodes_left = 0, 0, 0, 0
        self._goal = Goal("kept for a pending pod", lambda node: None if node.name in free.claims else 0)

    def node_with_room(self, pod: Pod, preferred: str | None) -> tuple[str, Doubt | None] | None:
        self.work += len(self._cluster.nodes)
        return self.free.node_for(pod, preferred)

    def plan_for(self, pod: Pod) -> Steps[list[Proposal] | str]:
        """The fewest pods that may go, or else the fewest that a guard holds, or else why there are none."""
        found = yield from self._victims_for(pod)
        if isinstance(found, str):
            return found
        self.work += len(self._cluster.nodes)
        premise = partial(FreeRoom(self._strategy, self.free.claims).objection, pod, found)
        return [replace(each, premise=premise) for each in found]

    def _victims_for(self, pod: Pod) -> Steps[list[Proposal] | str]:
        sources = list(filter(self._strategy.selector.is_source, self._cluster.nodes.values()))
        if not (nodes := list(nodes_if_emptied(self._placement, pod, sources))):
            fit = self._placement.fit(pod)
            rules = summarize(
                Counter(str(fit.refusal(each, Room.empty(each))) for each in sources), len(sources)
            )
            return f"more than a lack of room keeps it off each node that may lose pods ({rules})"
        fewest = []
        self._work_limit, self._tries_left, self._nodes_left = self.work + MOST_WORK, MOST_TRIES, MOST_NODES
        self.work += 4 * len(nodes)
        for node in nodes:
            yield
            lack = self.free.on(node).shortfall(_requests(pod))
            if node.name not in self._selected:
                self._selected[node.name] = list(filter(self._is_selected, self._cluster.pods_on(node.name)))
            count = _fewest_to_free(
                lack, [each for each in self._selected[node.name] if _priority(each) <= _priority(pod)]
            )
            if count is not None:
                shortfall = sum(amount / node.allocatable[name] for name, amount in lack.items())
                fewest.append((count, shortfall, node.name, node))
        fewest.sort(key=lambda each: each[:3])
        held: list[Proposal] = []
        for size in range(1, self._most_moves + 1):
            for count, *_, node in fewest:
                if count > size or self._is_spent:
                    break
                for victims in (yield from self._sets(pod, node, size)):
                    self.work += size * len(self._cluster.nodes)
                    proposals = [self._proposal(victim, pod) for victim in victims]
                    hold = yield from self._review.planning.simulate_together(proposals)
                    self._tries_left -= 1
                    if self.free.fits_after(pod, proposals):
                        if not hold or hold.applies_to_all_pods:
                            return held if hold and held else proposals
                        held = held or proposals
                    if self._is_spent:
                        break
        bounded = self._is_spent or not self._nodes_left
        none = f"no {self._most_moves} or fewer pods that may move, and fit elsewhere, would leave it room"
        return held or (f"{none} among those tried" if bounded else none)

    @property
    def _is_spent(self) -> bool:
        return self._tries_left <= 0 or self.work >= self._work_limit

    def _sets(self, pod: Pod, node: Node, size: int) -> Steps[list[tuple[Pod, ...]]]:
        """The first few sets of this size that would leave room, and from which no pod could be spared."""
        if node.name not in self._movable and self._nodes_left:
            self._nodes_left -= 1
            self._movable[node.name] = yield from self._find_movable(node)
        pods = (self._cluster.pod(each.uid) for each in self._movable.get(node.name, ()))
        candidates = [each for each in pods if each and self._may_give_way(each, pod)]
        lack, found, seen = self.free.on(node).shortfall(_requests(pod)), list[tuple[Pod, ...]](), set()
        if (count := _fewest_to_free(lack, candidates)) is None or count > size:
            return []
        # The preferred victims come first. Where that takes too long, the largest pods are sure to do.
        largest = sorted(
            candidates, key=lambda each: -sum(_requests(each).get(name, 0) / lack[name] for name in lack)
        )
        for order in (candidates, largest):
            for victims in islice(combinations(order, size), MOST_SETS):
                if len(found) == MOST_TRIES_PER_NODE:
                    return found
                self.work += 1
                alike = tuple(sorted(id(each.template) for each in victims))
                if alike not in seen and _just_frees(lack, victims):
                    found.append(victims)
                    seen.add(alike)
                if self.work % 100 == 0:
                    yield
        return found

    def _find_movable(self, node: Node) -> Steps[list[Pod]]:
        strategy, review, found = self._strategy, self._review, []
        for pod in sorted(filter(self._is_selected, self._cluster.pods_on(node.name)), key=strategy.order):
            yield
            if review.now < (until := self._cluster.last_arrival(pod) + LEFT_ALONE_FOR):
                review.look_again(until)
            elif not review.planning.lasting_hold([pod]):
                review.wait_for(PodTemplateChanged(pod.template.workload))
                if not isinstance(self._placement.search(strategy.replacement(pod)), NoFit):
                    found.append(pod)
        return found

    def _is_selected(self, pod: Pod) -> bool:
        return pod.template.controlled and occupies_node(pod) and self._strategy.selects(pod)

    def _may_give_way(self, victim: Pod, pending: Pod) -> bool:
        return _priority(victim) <= _priority(pending) and self._is_selected(victim)

    def _proposal(self, victim: Pod, pending: Pod) -> Proposal:
        reason = f"its move makes room for {pending}, which no node can take"
        began = unschedulable_since(pending)
        return Proposal(
            victim, reason, Motive.BALANCE, imbalance=pending.uid, began=began, goal=self._goal, must_fit=True
        )


def _priority(pod: Pod) -> int:
    return pod.template.priority or 0


def _requests(pod: Pod) -> Resources:
    return pod.template.needs.requests


def _fewest_to_free(lack: Resources, pods: list[Pod]) -> int | None:
    """A lower bound on how many of the pods must go; None if nothing is lacking, or all are not enough."""
    counts = []
    for name, amount in lack.items():
        freed = accumulate(sorted((_requests(pod).get(name, 0) for pod in pods), reverse=True))
        if (count := next((place for place, total in enumerate(freed, 1) if total >= amount), None)) is None:
            return None
        counts.append(count)
    return max(counts, default=None)


def _just_frees(lack: Resources, victims: tuple[Pod, ...]) -> bool:
    surplus = {
        name: sum(_requests(pod).get(name, 0) for pod in victims) - amount for name, amount in lack.items()
    }
    if min(surplus.values()) < 0:
        return False
    return all(any(_requests(pod).get(name, 0) > spare for name, spare in surplus.items()) for pod in victims)
