"""Adds to a plan the fewest moves that get one more group of pending pods running."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from reconciler.cluster.simulator import Simulator
from reconciler.cluster.view import ClusterView
from reconciler.model.pods import Pod
from reconciler.placement.search import Goal, NoFit, Placement
from reconciler.planners.room.free_room import FreeRoom
from reconciler.planners.room.movable import MovablePods, outranks
from reconciler.planners.room.pending import Need
from reconciler.planners.room.plan import (
    PendingGroup,
    PlannedMove,
    RoomPlan,
    Target,
    refusal_on,
    suppose_bound,
    suppose_exited,
)
from reconciler.planners.room.preemption import with_blockers_last
from reconciler.planners.room.progress import Progress
from reconciler.planners.room.rivals import Rivals
from reconciler.planners.room.simulation import PlanSimulation, kept_off, work_of_a_search
from reconciler.planners.room.victim_sets import Rules, VictimSets
from reconciler.strategies.base import Review, Steps, Strategy

# These bound the search for one pending pod. A unit of work is a node, a pod or a set that is looked at.
MOST_WORK = 600_000
WORK_FOR_FEWER_MOVES = 50_000  # The search goes on for this long once it has found room.
MOST_WORK_FOR_A_GANG = 10 * MOST_WORK
MOST_WAYS = 3  # This many sets are simulated for a victim that has nowhere to go.
_MANY = 1000


class RoomSearch:
    """One review's search."""

    def __init__(
        self,
        strategy: Strategy[Any],
        review: Review,
        progress: Progress,
        movable: MovablePods,
        rivals: Rivals,
    ) -> None:
        self._strategy, self._review, self._progress, self._movable = strategy, review, progress, movable
        self._cluster, self._most_moves = strategy.cluster, strategy.args.max_moves
        self._simulation, self._rivals = PlanSimulation(strategy, review), rivals
        self._free: FreeRoom = FreeRoom(strategy.cluster)
        self._untaintable = review.planning.untaintable
        taken = review.planning.avoided_by_others.union(self._untaintable)
        sources = filter(strategy.selector.is_source, strategy.cluster.nodes.values())
        self._sources = [node for node in sources if node.name not in taken and not node.is_being_removed]
        self._work_of_sets = 0
        self._has_added_up = False
        # These are set for each group in turn.
        self._including_higher_priority, self._has_met_higher_priority = False, False
        self.is_held_for_all = False  # A pause, a window or the like has ended the last search.
        self.has_met_smaller_pod = False  # In the last search, such a pod would have taken some room.

    @property
    def work(self) -> int:
        return self._work_of_sets + self._simulation.work

    def add(self, plan: RoomPlan, need: Need) -> Steps[RoomPlan | str]:
        """The plan with room for all that the group lacks, or else why there is none."""
        if not self._has_added_up:
            self._has_added_up = True
            yield from self._free.add_up()
        allowed = self._strategy.args.including_higher_priority_pods
        self._has_met_higher_priority = self.is_held_for_all = self.has_met_smaller_pod = False
        found = yield from self._add_all(plan, need, allowed)
        if self.is_held_for_all:
            return found
        if isinstance(found, str) and not need.group.is_spare and plan.without_spare().kept != plan.kept:
            plan = plan.without_spare()
            found = yield from self._add_all(plan, need, allowed)
        if allowed or not (isinstance(found, str) and self._has_met_higher_priority):
            return found
        if isinstance(otherwise := (yield from self._add_all(plan, need, True)), str):
            return f"{found}. With includingHigherPriorityPods, {otherwise}"
        moves = otherwise.moves_for(need.group)
        higher = next((each.victim for each in moves if outranks(each.victim, need.group)), moves[0].victim)
        return (
            f"moving {len(moves)} off {moves[0].target.node} would do, but {higher} has a higher priority; "
            "includingHigherPriorityPods: true lets such pods move where that costs no downtime"
        )

    def _add_all(self, plan: RoomPlan, need: Need, including_higher_priority: bool) -> Steps[RoomPlan | str]:
        self._including_higher_priority, group = including_higher_priority, need.group
        began = self.work
        for served, pod in enumerate(need.lacking):
            if self.work > began + MOST_WORK_FOR_A_GANG:
                return f"the search has stopped at its bound, after {served} of its gang's pods"
            with self._cluster.fork() as (view, simulator):
                found = yield from self._add_one(plan, pod, group, view, simulator)
            if not isinstance(found, str):
                plan = found
            elif len(group.pods) == 1:
                return found
            else:
                with_room = len(group.pods) - len(need.lacking) + served
                return f"only {with_room} of its gang's {len(group.pods)} could get room; for {pod}, {found}"
        return plan

    def _add_one(
        self, plan: RoomPlan, pod: Pod, group: PendingGroup, view: ClusterView, simulator: Simulator
    ) -> Steps[RoomPlan | str]:
        """In the fork, the pods that are in the plan already have their nodes, and no victim has landed."""
        direct = [move for move in plan.moves if not move.is_indirect]
        suppose_exited(view, simulator, self._strategy.placement.room.columns().unsettled, self._review.now)
        for move in direct:
            simulator.replace(move.victim)
        for target in (*plan.fitting, *plan.cleared):
            suppose_bound(simulator, target)
        self._free.bar(plan.nodes | self._cluster.node_index.due_for_removal)
        sets, began = VictimSets(view, pod, self._rules(group, plan.nodes)), self.work
        # A real pod keeps a deletion candidate from being removed, but spare room would go with it.
        sources = [node for node in self._sources if not (group.is_spare and node.is_deletion_candidate)]
        yield from sets.find_nodes(sources)
        others = [
            each.pod for each in (*plan.fitting, *plan.cleared) if group.is_spare or not each.group.is_spare
        ]
        if not sets.other_rules and (short := self._free.shortage(pod, others)):
            return f"no move can help, as {short}"
        best, best_moves, why, limit = None, _MANY, "", began + MOST_WORK
        while victims := (yield from sets.next_set(best_moves, limit - self.work)):
            # Making way for a victim takes long, so half of the work is left for sets that do not need it.
            may_make_way = self.work + sets.work < began + MOST_WORK // 2
            if not may_make_way and sets.needs_indirect_moves(victims):
                continue
            target = Target(pod, victims[0].node, group)
            found = self._objection(plan, target, victims, view) or (
                yield from self._simulated(
                    plan, [*direct, *(PlannedMove(each, target) for each in victims)], may_make_way
                )
            )
            if isinstance(found, str) and self.is_held_for_all:
                return best or f"moving {len(victims)} off {target.node} would do, but {found}"
            if isinstance(found, str):
                why = why or f"moving {len(victims)} off {target.node} would do, but {found}"
            elif len(found.moves) - len(plan.moves) < best_moves:
                best, best_moves = found, len(found.moves) - len(plan.moves)
                limit = min(limit, self.work + sets.work + WORK_FOR_FEWER_MOVES)
                if self._progress.has_begun(target.node):
                    break
        self._work_of_sets += sets.work
        return best or self._why_none(sets, why, is_spent=self.work >= limit)

    def _why_none(self, sets: VictimSets, failure: str, is_spent: bool) -> str:
        if sets.other_rules:
            return (
                f"no move can help, as more than a lack of room keeps it off each node that may lose pods "
                f"({sets.other_rules})"
            )
        reasons = filter(None, (failure, sets.nearest_miss))
        why = "; ".join(reasons) or "no pods that may move would leave it room"
        if refused := min(self._untaintable, default=None):
            why += f"; our soft taint is refused on {refused}: {self._untaintable[refused]}"
        return f"{why}; the search has stopped at its bound" if is_spent else why

    def _objection(
        self, plan: RoomPlan, target: Target, victims: Sequence[Pod], view: ClusterView
    ) -> str | None:
        """What rules the victims out before any landing is predicted."""
        everyone = [*(move.victim for move in plan.moves if not move.is_indirect), *victims]
        if resource := self._free.lacking_for(everyone, plan.nodes | {target.node}):
            return f"the other nodes have too little {resource} free for them, even in total"
        with view.draft() as simulator:
            for victim in victims:
                simulator.replace(victim)
            if refusal := refusal_on(Placement(view).fit(target.pod), target.node):
                return f"it would still not fit there ({refusal})"
            if member := self._rivals.half_gang(view, target.node):
                return f"the scheduler would give the room to {member}, whose gang cannot start"
        is_new = not self._progress.has_begun(target.node)
        if is_new and (smaller := self._rivals.smaller_pod(view, plan, target, self._largest_first(victims))):
            self.has_met_smaller_pod = True
            return f"{smaller} waits too, and would take the room before it is complete"
        return self._start_hold(everyone, target.group.since)

    def _start_hold(self, victims: Sequence[Pod], since: float) -> str | None:
        if not (hold := self._review.planning.start_hold(victims, since)):
            return None
        self.is_held_for_all = hold.applies_to_all_pods
        return f"{hold.why} ({hold.guard}; lifted by {hold.lifted_by})"

    def _simulated(
        self, plan: RoomPlan, direct: list[PlannedMove], may_make_way: bool
    ) -> Steps[RoomPlan | str]:
        # The largest go first, so that the scheduler cannot put a smaller one into their room.
        direct = with_blockers_last(sorted(direct, key=lambda move: -self._free.size_of(move.victim)))
        found = yield from self._simulation.run(
            plan._replace(moves=tuple(direct)), self._make_way if may_make_way else None
        )
        if isinstance(found, str) or len(found.moves) == len(direct):
            return found
        counts = Counter((move.target.pod.uid, move.target.node) for move in found.moves)
        for (_, node), count in counts.items():
            if count > self._moves_left(node):
                return f"with the pods that must make way for them that is {count} moves, over maxMoves"
        since = max(each.group.since for each in found.cleared)
        return self._start_hold([move.victim for move in found.moves], since) or found

    def _make_way(self, done: RoomPlan, move: PlannedMove, avoided: frozenset[str]) -> Steps[RoomPlan | None]:
        """Move smaller pods off some other node, so that this victim fits there."""
        rules, size = self._rules(move.target.group, avoided), self._free.size_of(move.victim)
        arrivals = {(each.destination, each.victim.template.workload) for each in done.moves}

        def why_it_stays(pod: Pod) -> str:
            if self._free.size_of(pod) >= size or self._free.is_too_large(pod):
                return "it is no easier to place"
            if (pod.node, pod.template.workload) in arrivals:
                return "a sibling arrives there"
            return rules.why_it_stays(pod)

        with self._cluster.fork() as (view, simulator):
            self._simulation.suppose(view, simulator, done, self._strategy.placement.room.columns().unsettled)
            most = self._moves_left(move.target.node) - 1
            smaller = rules._replace(
                why_it_stays=why_it_stays, most_moves=lambda node: most, is_begun=lambda node: False
            )
            sets, found = VictimSets(view, self._strategy.replacement(move.victim), smaller), None
            yield from sets.find_nodes([node for node in self._sources if node.name not in avoided])
            for _ in range(MOST_WAYS):
                if not (victims := (yield from sets.next_set(most + 1, MOST_WORK // 4))):
                    break
                indirect = [PlannedMove(each, move.target) for each in self._largest_first(victims)]
                result = yield from self._simulation.extend(done, [*indirect, move], avoided)
                if not isinstance(result, str):
                    found = result
                    break
            self._work_of_sets += sets.work
        return found

    def _largest_first(self, pods: Sequence[Pod]) -> list[Pod]:
        return sorted(pods, key=self._free.size_of, reverse=True)

    def _rules(self, group: PendingGroup, barred: frozenset[str]) -> Rules:
        return Rules(
            most_moves=self._moves_left,
            is_begun=self._progress.has_begun,
            why_it_stays=partial(self._why_it_stays, group),
            is_too_large=self._free.is_too_large,
            fits_elsewhere=partial(self._has_destination, kept_off(barred)),
            is_alone=self._movable.is_alone,
            order=self._strategy.order,
        )

    def _has_destination(self, goal: Goal, pod: Pod) -> bool:
        found = self._strategy.placement.search(self._strategy.replacement(pod), goal, lasting=True)
        if isinstance(found, NoFit):
            self._work_of_sets += work_of_a_search(self._cluster, pod) // 10
            return False
        return True

    def _why_it_stays(self, group: PendingGroup, pod: Pod) -> str:
        self._has_met_higher_priority |= outranks(pod, group)
        return self._movable.why_it_stays(pod, group, self._including_higher_priority)

    def _moves_left(self, node: str) -> int:
        """`maxMoves` also counts the moves that have been made for the node already."""
        most: int = self._most_moves
        return most - self._progress.outcomes.moves_made_for(node)
