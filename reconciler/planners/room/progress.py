"""Follows the moves that are under way, and notices when a plan has stalled."""

import math
from collections.abc import Iterable

from reconciler.cluster.view import ClusterView
from reconciler.guards.holds import DRY_RUN_PENDING, Hold
from reconciler.model.durations import show_duration
from reconciler.model.pods import Pod
from reconciler.placement.devices.shortfall import has_devices_being_freed
from reconciler.planners.room.outcomes import Outcomes
from reconciler.planners.room.plan import PlannedMove, RoomPlan
from reconciler.settings.profile import Settings
from reconciler.strategies.base import Review

RESTS_FOR = 300.0  # The pods of a plan that has stalled get no other for this long, even with back-offs off.


class Progress:
    """What has been done for the pods that are still pending."""

    def __init__(self, cluster: ClusterView, settings: Settings, timeout: float) -> None:
        self._cluster, self.timeout = cluster, timeout
        self.outcomes = Outcomes(cluster, settings)
        self._inherited: frozenset[str] = frozenset()  # An earlier leader was making room on these nodes.
        self._moved_workloads: dict[str, float] = {}
        self._under_way: dict[str, PlannedMove] = {}  # The key is the victim's UID.
        self._resting: dict[
            str, tuple[float, str]
        ] = {}  # For a pending pod's UID, this says until when and why.
        self._moves_made = 0  # This counts the moves that were admitted, less those that were called off.
        self._last_move = -math.inf  # A move lasts until its victim's grace period ends.

    @property
    def deadline(self) -> float:
        """Until when the last move's workload may take to recover, and its room to be used."""
        return self._last_move + self.timeout

    @property
    def nodes(self) -> frozenset[str]:
        """The nodes on which room is being made."""
        return self.outcomes.nodes_in_progress | self._inherited

    @property
    def is_open(self) -> bool:
        """Whether some moves have yet to end, or to be judged."""
        return bool(self.outcomes or self._under_way or self._inherited)

    def has_begun(self, node: str) -> bool:
        return node in self.outcomes or node in self._inherited

    def is_moving(self, pod: Pod, now: float) -> bool:
        """Whether we have lately moved a pod of its workload, or begun to clear its node."""
        return (
            now < self.deadline if pod.node in self.nodes else pod.template.workload in self._moved_workloads
        )

    def why_it_rests(self, pod: Pod, review: Review) -> str:
        until, why = self._resting.get(pod.uid, (math.inf, ""))
        review.look_again(until)
        return why

    def inherit(self, nodes: Iterable[str], now: float) -> None:
        self._inherited = frozenset(nodes)
        if self._inherited:
            self._last_move = now

    def note(self, move: PlannedMove, plan: RoomPlan, now: float) -> None:
        """Take note that the move has been admitted. `plan` has the moves that are left."""
        self.outcomes.note(move, plan, now)
        self._under_way[move.victim.uid] = move
        self._moved_workloads[move.victim.template.workload] = now
        self._last_move, self._moves_made = max(self._last_move, now), self._moves_made + 1

    def catch_up(self, review: Review) -> None:
        """Drop the moves that are over or were called off, and what has become too old to matter."""
        now = review.now
        self._moves_made -= self.outcomes.drop_called_off()
        self.awaited_move(review)
        self._moved_workloads = {
            key: at for key, at in self._moved_workloads.items() if now < at + self.timeout
        }
        self._resting = {uid: each for uid, each in self._resting.items() if now < each[0]}
        self._inherited = self._inherited & self._cluster.avoided if now < self.deadline else frozenset()
        if now >= self.deadline + self.timeout:  # With a plan that waits for them, it has stalled before.
            self._under_way.clear()
        if self._under_way or self._inherited:
            review.look_again(self.deadline + (self.timeout if now >= self.deadline else 0))

    def awaited_move(self, review: Review) -> PlannedMove | None:
        """A move that must be over before the next begins, or two replacements could race for one room."""
        for uid, move in list(self._under_way.items()):
            pod, node = self._cluster.pod(uid), self._cluster.nodes.get(move.victim.node)
            is_exiting = (
                pod.leaving if pod else node is not None and has_devices_being_freed(self._cluster, node)
            )
            if not (review.planning.is_landing([uid]) or (move.is_indirect and is_exiting)):
                del self._under_way[uid]
            elif pod and pod.exit_due:
                self._last_move = max(self._last_move, pod.exit_due)
        return next(iter(self._under_way.values()), None)

    def has_stalled(self, plan: RoomPlan, hold: Hold, review: Review) -> bool:
        """Whether the plan's next move has been held for the timeout. Its pods then rest, and back off."""
        until = review.since(("held", self._moves_made)) + self.timeout
        if self._under_way:
            until = max(until, self.deadline)
        if review.now < until:
            review.look_again(until)
        if review.now < until or hold.guard == DRY_RUN_PENDING:  # An answer always comes.
            return False
        self._under_way.clear()
        for target in plan.cleared:
            why = f"nothing moved for {target.group} in {show_duration(self.timeout)}: {hold.why}"
            self._resting[target.pod.uid] = review.now + RESTS_FOR, why
            review.planning.back_off(target.pod, review.now, why)
        return True
