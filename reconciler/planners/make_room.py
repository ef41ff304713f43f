"""Moves the fewest pods that let unschedulable pods run, and restores spare capacity.

Each review reads the queue, keeps the last plan if that still leads to room or else searches for another,
makes the moves that are due, and keeps our soft taint on the nodes until their pods are bound.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Annotated, Self

import pydantic

from reconciler.cluster.changes import Field, PodChange, PodField
from reconciler.cluster.wakeups import DevicesChanged, NominationChanged, ScoresChanged
from reconciler.model.durations import show_duration
from reconciler.model.pods import Pod
from reconciler.placement.pending import is_unschedulable
from reconciler.planners.room.forecasts import forecasts
from reconciler.planners.room.movable import MovablePods
from reconciler.planners.room.moving import Mover, Stop
from reconciler.planners.room.pending import read_queue
from reconciler.planners.room.planning import Planner
from reconciler.planners.room.progress import Progress
from reconciler.settings.section import Count, Duration
from reconciler.strategies.base import NamespacedArgs, Review, Strategy, Trigger, on

PENDING = "pending"


class MakeRoomArgs(NamespacedArgs):
    """The arguments of MakeRoomForPendingPods."""

    max_moves: Annotated[Count, pydantic.Field(ge=1, le=20)] = 5
    including_higher_priority_pods: bool = False
    for_: Duration | None = pydantic.Field(120.0, alias="for")  # An autoscaler gets to act first.


class MakeRoom(Strategy[MakeRoomArgs]):
    """The strategy MakeRoomForPendingPods. Its one scope is all pending pods, as they compete for room."""

    name = "MakeRoomForPendingPods"
    Args = MakeRoomArgs
    balancing = True
    cluster_wide = True
    judges_its_moves = True
    _unfinished = False

    def triggers(self) -> list[Trigger]:
        fields: list[PodField] = [Field.POD_CREATED, Field.POD_CONDITIONS, Field.POD_LEAVING]
        return on(self._if_unschedulable, *fields)

    def scopes(self) -> Iterable[str]:
        return [PENDING]

    def review(self, scope: str, review: Review) -> Iterator[None]:
        progress, planner, planning = self._progress, self._planner, review.planning
        progress.catch_up(review)
        ours = (self.cluster.avoided - planning.avoided_by_others) | progress.nodes
        self._wait_for_changes(review)
        queue = yield from read_queue(self, review, ours)
        movable = MovablePods(self, review, progress)
        plan = yield from planner.plan_for(queue, self, review, movable)
        mover = Mover(self, review, progress, movable, queue)
        stop = yield from mover.run(plan)
        is_over = stop.is_outdated or self._has_stalled(stop, review)
        planner.moves = () if is_over else stop.plan.moves
        if is_over:
            review.look_again(review.now)
        yield from mover.show_as_held(stop)
        # New nodes get our taint only once the API server has accepted the first move's dry run.
        has_begun = mover.has_tainted or any(each.node in ours for each in plan.cleared)
        without_moves = queue.last_spare_nodes | (queue.without_moves.kept & ours)
        planning.avoid(stop.plan.nodes if has_begun else without_moves)
        progress.judge(plan, review)
        self._unfinished = bool(stop.plan.moves) or progress.awaits_binding(review.now)
        for forecast in forecasts(queue, plan, stop.hold, planner.why_none):
            planning.report(forecast)

    def facts(self, pod: Pod, review: Review) -> str:
        return "no unschedulable pod or spare capacity needs its room"

    def nodes_to_keep_avoided(self) -> frozenset[str]:
        return frozenset(
            name for name, record in self.cluster.node_index.moves.items() if record.strategy == self.name
        )

    def take_over(self, previous: Self) -> None:
        self._progress.take_over(previous._progress)

    @property
    def unfinished(self) -> bool:
        return self._unfinished

    @cached_property
    def _progress(self) -> Progress:
        return Progress(self.cluster, self.settings, self.profile.moves.timeout)

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self._progress)

    def _wait_for_changes(self, review: Review) -> None:
        """While anything waits for room, any change to pods, nodes or devices can matter."""
        waiting = [pod for pod in self.cluster.pods_on("") if is_unschedulable(pod)]
        if waiting or self.settings.spare_capacity or self._progress.is_open:
            review.wait_for(ScoresChanged(), DevicesChanged(), NominationChanged())

    def _has_stalled(self, stop: Stop, review: Review) -> bool:
        """Whether the plan's next move has been held for `moves.timeout`. Its pods then back off."""
        if not stop.hold:
            return False
        timeout = self.profile.moves.timeout
        if review.now < (until := review.since(("held", self._progress.moves_made)) + timeout):
            review.look_again(until)
            return False
        for target in stop.plan.cleared:
            why = f"nothing moved for {target.group} in {show_duration(timeout)}: {stop.hold.why}"
            review.planning.back_off(target.pod, review.now, why)
        return True

    def _if_unschedulable(self, change: PodChange) -> Iterable[str]:
        return [PENDING] if any(map(is_unschedulable, change.sides)) else []
