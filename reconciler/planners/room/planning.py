"""Keeps one plan for the whole queue, so that no victim lands on a node that is cleared later."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from reconciler.guards.landing import RESCORE_AFTER
from reconciler.model.pods import Template
from reconciler.planners.room.movable import MovablePods
from reconciler.planners.room.pending import PendingQueue
from reconciler.planners.room.plan import PlannedMove, RoomPlan
from reconciler.planners.room.progress import Progress
from reconciler.planners.room.rivals import Rivals
from reconciler.planners.room.search import MOST_WORK, RoomSearch
from reconciler.strategies.base import Review, Steps, Strategy

# The whole plan is simulated before each move. So it takes on no more groups once it has this many moves, or
# once its moves times the cluster's nodes are this many.
MOST_MOVES, MOST_MOVES_TIMES_NODES = 60, 20_000


class Planner:
    """The plan that is being carried out, and why the other pending pods are not in it."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.moves: Sequence[PlannedMove] = ()  # These are left of the last plan.
        self._keeps_spare = True
        # A pause, a window or the like keeps these pods out of the plan.
        self._only_waiting: set[str] = set()
        self.why_none: dict[str, str] = {}  # The key is a pending pod's UID.
        # A search that reaches MOST_WORK leaves here why its pods get no room. The next one skips them.
        self._hopeless: dict[tuple[Template, ...], str] = {}

    def plan_for(
        self, queue: PendingQueue, strategy: Strategy[Any], review: Review, movable: MovablePods
    ) -> Steps[RoomPlan]:
        """The last plan as the cluster is now, if it still holds, and else a new one."""
        if plan := self._continued(queue, strategy, review, movable):
            return plan
        plan = yield from self._search(queue, strategy, review, movable)
        lost = self._progress.outcomes.give_up_unplanned(plan, self.why_none)
        if not (failed := [each for each in lost if each[0].uid not in self._only_waiting]):
            return plan
        for pod, moved_at, why in failed:
            review.planning.back_off(pod, moved_at, why)
        review.look_again(review.now)
        return queue.without_moves  # A pod that has just backed off may be in the plan.

    def _continued(
        self, queue: PendingQueue, strategy: Strategy[Any], review: Review, movable: MovablePods
    ) -> RoomPlan | None:
        needs = {pod.uid: (pod, need.group) for need in queue.needs if not need.hold for pod in need.lacking}
        moves: list[PlannedMove] = []
        untaintable = review.planning.untaintable
        for move in self.moves:
            if move.target.node in untaintable or move.victim.node in untaintable:
                return None
            victim = strategy.cluster.pod(move.victim.uid)
            if not victim or victim.leaving or move.target.pod.uid not in needs:
                return None
            pod, group = needs[move.target.pod.uid]
            if movable.why_it_stays(victim, group, strategy.args.including_higher_priority_pods):
                return None
            moves.append(move._replace(victim=victim, target=move.target._replace(pod=pod, group=group)))
        planned = {move.target.pod.uid for move in moves}
        if not moves or not planned.union(self.why_none).issuperset(needs):
            return None
        since = max(move.target.group.since for move in moves)
        if review.planning.start_hold([move.victim for move in moves], since):
            return None
        start = queue.without_moves if self._keeps_spare else queue.without_moves.without_spare()
        return start._replace(moves=tuple(moves))

    def _search(
        self, queue: PendingQueue, strategy: Strategy[Any], review: Review, movable: MovablePods
    ) -> Steps[RoomPlan]:
        plan, self.why_none, self._only_waiting = queue.without_moves, {}, set()
        hopeless, self._hopeless = self._hopeless, {}
        if not queue.due:
            return plan
        nodes, rivals = len(strategy.cluster.nodes), Rivals(queue.needs)
        search = RoomSearch(strategy, review, self._progress, movable, rivals)
        if hopeless:  # This review does not wait for what would help them, so it sets a timer.
            review.look_again(review.now + RESCORE_AFTER * nodes)
        turns = deque((need, True) for need in queue.needs if need.lacking)
        while turns:
            need, is_first_turn = turns.popleft()
            alike = tuple(pod.template for pod in need.lacking)
            is_full = len(plan.moves) >= min(MOST_MOVES, MOST_MOVES_TIMES_NODES / nodes)
            found: RoomPlan | str
            if need.hold or alike in hopeless:
                found = need.hold or hopeless[alike]
            elif need.group.is_spare and any(not each.group.is_spare for each in plan.cleared):
                found = "the moves for pending pods come first"
            elif (is_full or search.work >= MOST_WORK) and self._progress.nodes <= plan.nodes:
                found = "other pending pods come first"
                if not plan.moves:
                    self._hopeless = hopeless
                    review.look_again(review.now)
            elif isinstance(found := (yield from search.add(plan, need)), str):
                if search.has_met_smaller_pod and is_first_turn:
                    # It gets another turn once the smaller pod has its own room, before the spare capacity.
                    turns.insert(sum(not each.group.is_spare for each, _ in turns), (need, False))
                    continue
                if search.is_held_for_all or movable.has_met_window:
                    self._only_waiting.update(pod.uid for pod in need.group.pods)
                if not search.is_held_for_all:
                    hopeless[alike] = found
            if isinstance(found, RoomPlan):
                plan = found
            else:
                self.why_none |= {pod.uid: found for pod in need.lacking if not need.hold}
                rivals.note_unserved(need)
        self._keeps_spare = plan.fitting == queue.without_moves.fitting
        return plan
