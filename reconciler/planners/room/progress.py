"""Remembers the moves that have been made for each node, until it is known whether they have helped."""

import math
from dataclasses import dataclass, field

from reconciler.cluster.view import ClusterView
from reconciler.guards.roles import named_gang, templates_of
from reconciler.model.pods import Pod
from reconciler.placement.devices.shortfall import has_devices_being_freed
from reconciler.planners.room.plan import PlannedMove, RoomPlan, Target
from reconciler.settings.profile import Settings
from reconciler.strategies.base import Review


@dataclass
class _Clearing:
    """The moves that have been made for one node."""

    target: Target
    residents: frozenset[str]  # The node had these pods when the first move was made.
    victims: dict[str, str] = field(default_factory=dict)  # This has each one's node, by its UID.
    moved_at: float = 0.0
    is_complete: bool = False  # No move was left to make.
    is_given_up: bool = False


class Progress:
    """What has been done for the pods that are still pending. A new leader starts without it."""

    def __init__(self, cluster: ClusterView, settings: Settings, timeout: float) -> None:
        self._cluster, self._settings, self._timeout = cluster, settings, timeout
        self._clearings: dict[str, _Clearing] = {}  # The key is the node's name.
        self._moved_workloads: dict[str, float] = {}
        # The scheduler may give any room to any of these pods: those of the plan, and others of their size.
        self._served: set[str] = set()
        self._latest: dict[str, PlannedMove] = {}  # These moves may not be over. The key is the victim's UID.
        self.last_move = -math.inf
        self.moves_made = 0  # This counts the moves that were admitted, less those that were called off.

    def take_over(self, previous: "Progress") -> None:
        vars(self).update(
            {name: each for name, each in vars(previous).items() if name not in ("_settings", "_timeout")}
        )

    @property
    def nodes(self) -> frozenset[str]:
        return frozenset(node for node, each in self._clearings.items() if not each.is_given_up)

    @property
    def is_open(self) -> bool:
        """Whether some moves have yet to end, or to be judged."""
        return bool(self._clearings or self._latest)

    def awaits_binding(self, now: float) -> bool:
        return bool(self.nodes) and now < self.last_move + self._timeout

    def has_unplanned(self, plan: RoomPlan) -> bool:
        """Whether a node that has lost pods is missing from the plan."""
        return not self.nodes <= plan.nodes

    def has_begun(self, node: str) -> bool:
        return node in self._clearings

    def moves_made_for(self, node: str) -> int:
        return len(self._clearings[node].victims) if node in self._clearings else 0

    def is_moving(self, pod: Pod, now: float) -> bool:
        """Whether we have lately moved a pod of its workload, or begun to clear its node."""
        if pod.node in self.nodes:
            return now < self.last_move + self._timeout
        return now < self._moved_workloads.get(pod.template.workload, -math.inf) + self._timeout

    def note(self, move: PlannedMove, plan: RoomPlan, now: float) -> None:
        """Take note that the move has been admitted. `plan` has the moves that are left."""
        node = move.target.node
        if node not in self._clearings:
            self._clearings[node] = _Clearing(
                move.target, frozenset(each.uid for each in self._cluster.pods_on(node))
            )
        clearing = self._clearings[node]
        clearing.victims[move.victim.uid], clearing.moved_at = move.victim.node, now
        clearing.is_complete = all(each.target.node != node for each in plan.moves)
        self._served.update(pod.uid for each in (move, *plan.moves) for pod in each.target.group.pods)
        size = move.target.pod.template.needs.requests
        self._served.update(
            each.uid for each in self._cluster.pods_on("") if each.template.needs.requests == size
        )
        self._latest[move.victim.uid] = move
        self._moved_workloads[move.victim.template.workload] = now
        self.last_move, self.moves_made = now, self.moves_made + 1

    def catch_up(self, review: Review) -> None:
        """Drop the moves that were called off, and what has become too old to matter."""
        now = review.now
        self.awaited_move(review)
        for node, clearing in list(self._clearings.items()):
            for uid in [
                uid for uid in clearing.victims if (pod := self._cluster.pod(uid)) and not pod.leaving
            ]:
                del clearing.victims[uid]
                clearing.is_complete, self.moves_made = False, self.moves_made - 1
            if not clearing.victims:
                del self._clearings[node]
        self._moved_workloads = {
            key: at for key, at in self._moved_workloads.items() if now < at + self._timeout
        }
        if not self._clearings:
            self._served.clear()

    def awaited_move(self, review: Review) -> PlannedMove | None:
        """A move that must be over before the next begins, or two replacements could race for one room."""

        def is_under_way(move: PlannedMove) -> bool:
            if review.planning.is_landing([move.victim.uid]):
                return True
            pod, node = self._cluster.pod(move.victim.uid), self._cluster.nodes.get(move.victim.node)
            if not move.is_indirect or not node:
                return False
            return pod.leaving if pod else has_devices_being_freed(self._cluster, node)

        is_overdue = review.now >= self.last_move + self._timeout
        self._latest = {
            uid: move for uid, move in self._latest.items() if not is_overdue and is_under_way(move)
        }
        if self._latest:
            review.look_again(self.last_move + self._timeout)
        return next(iter(self._latest.values()), None)

    def judge(self, plan: RoomPlan, review: Review) -> None:
        """Tell whether each node's moves have helped, where that is known by now."""
        targets = {each.node: each for each in (*plan.fitting, *plan.cleared) if each.node in plan.nodes}
        for node, clearing in list(self._clearings.items()):
            if node in targets and not self._has_served(clearing, plan):
                clearing.target, clearing.is_given_up = targets[node], False
            elif self._has_ended(clearing, plan, review):
                del self._clearings[node]

    def give_up_unplanned(self, plan: RoomPlan, why_none: dict[str, str], review: Review) -> bool:
        """Back off for each pod whose node has lost pods and is not in the new plan. True if any does."""
        found, planned = False, {each.node for each in (*plan.fitting, *plan.cleared)}
        for node, clearing in self._clearings.items():
            pod = clearing.target.pod
            if node in planned or clearing.is_given_up or self._has_served(clearing, plan):
                continue
            clearing.is_given_up = True
            if not self._arrivals(clearing, self._served) and all(
                each.pod.uid != pod.uid for each in plan.fitting
            ):
                review.planning.back_off(
                    pod, clearing.moved_at, self._failure(clearing, why_none.get(pod.uid, ""))
                )
                found = True
        return found

    def _has_served(self, clearing: _Clearing, plan: RoomPlan) -> bool:
        target = clearing.target
        if target.group.is_spare:
            is_free = any(each.node == target.node and each.group.is_spare for each in plan.fitting)
            return is_free and clearing.is_complete and not any(map(self._cluster.pod, clearing.victims))
        return any(not self._waiting_members(pod) for pod in self._arrivals(clearing, self._served))

    def _has_ended(self, clearing: _Clearing, plan: RoomPlan, review: Review) -> bool:
        target, judge = clearing.target, review.planning.judge
        pod = target.pod if target.group.is_spare else self._cluster.pod(target.pod.uid)
        if self._has_served(clearing, plan):
            judge(clearing.victims)
        elif not pod or pod.leaving:
            if not clearing.is_complete:  # Otherwise it may have run there, too briefly for us to see.
                judge(clearing.victims, f"{target.pod} was deleted before its room was made")
        elif pod.node and not self._arrivals(clearing, self._served):
            judge(clearing.victims, f"{pod} got room on {pod.node} instead")
        elif review.now >= (until := max(clearing.moved_at, self.last_move) + self._timeout):
            judge(clearing.victims, self._failure(clearing, ""))
        else:
            review.look_again(until)
            return False
        return True

    def _failure(self, clearing: _Clearing, why_none: str) -> str:
        target = clearing.target
        if self._arrivals(clearing, self._served):
            return f"only a part of {target.group} got room"
        if others := self._arrivals(clearing, None):
            return f"{others[0]} took the room that was made for {target.group} on {target.node}"
        if clearing.is_complete and not why_none:
            return f"the scheduler did not use the room that was made for {target.group} on {target.node}"
        return f"the room for {target.group} on {target.node} could not be completed" + (
            why_none and f": {why_none}"
        )

    def _arrivals(self, clearing: _Clearing, among: set[str] | None) -> list[Pod]:
        new = (
            pod for pod in self._cluster.pods_on(clearing.target.node) if pod.uid not in clearing.residents
        )
        return [pod for pod in new if among is None or pod.uid in among]

    def _waiting_members(self, pod: Pod) -> bool:
        if not (gang := named_gang(self._settings, pod.template)):
            return False
        members = self._cluster.replicas_of(templates_of(self._cluster, self._settings, gang))
        return any(not (each.node or each.leaving) for each in members)
