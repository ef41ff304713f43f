"""Remembers the moves that have been made for each node, until it is known whether they have helped."""

from dataclasses import dataclass, field

from reconciler.cluster.view import ClusterView
from reconciler.guards.roles import named_gang, templates_of
from reconciler.model.pods import Pod, Template
from reconciler.placement.devices.shortfall import devices_asked
from reconciler.placement.pending import is_unschedulable
from reconciler.planners.room.plan import PlannedMove, RoomPlan, Target
from reconciler.settings.profile import Settings
from reconciler.strategies.base import Review


@dataclass
class _Clearing:
    """The moves that have been made for one node."""

    target: Target
    residents: frozenset[str]  # The node had these pods when the first move was made.
    victims: set[str] = field(default_factory=set)
    # The scheduler may give the room to any of these pods of the plan, even to a smaller one.
    planned: set[str] = field(default_factory=set)
    waiting: set[str] = field(default_factory=set)  # If one of these takes the room, it is not wasted.
    moved_at: float = 0.0
    is_complete: bool = False  # No move was left to make.
    is_given_up: bool = False


class Outcomes:
    """The nodes for which pods have moved, and whose moves are not judged yet. All pods go by their UIDs."""

    def __init__(self, cluster: ClusterView, settings: Settings) -> None:
        self._cluster, self.settings = cluster, settings
        self._clearings: dict[str, _Clearing] = {}  # The key is the node's name.

    def __contains__(self, node: str) -> bool:
        return node in self._clearings

    def __len__(self) -> int:
        return len(self._clearings)

    @property
    def nodes_in_progress(self) -> frozenset[str]:
        return frozenset(node for node, each in self._clearings.items() if not each.is_given_up)

    def has_begun_for(self, pod: Pod) -> bool:
        """Whether moves have been made for a plan that gives this pending pod room."""
        return any(pod.uid in each.planned for each in self._clearings.values() if not each.is_given_up)

    def moves_made_for(self, node: str) -> int:
        return len(self._clearings[node].victims) if node in self._clearings else 0

    def note(self, move: PlannedMove, plan: RoomPlan, now: float) -> None:
        """Take note that the move has been admitted. `plan` has the moves that are left."""
        node = move.target.node
        if node not in self._clearings:
            residents = frozenset(each.uid for each in self._cluster.pods_on(node))
            self._clearings[node] = _Clearing(move.target, residents)
        clearing = self._clearings[node]
        clearing.victims.add(move.victim.uid)
        clearing.planned.update(each.target.pod.uid for each in (move, *plan.moves))
        clearing.waiting.update(each.uid for each in self._cluster.pods_on("") if is_unschedulable(each))
        clearing.moved_at, clearing.is_complete = now, all(each.target.node != node for each in plan.moves)

    def drop_called_off(self) -> int:
        """Forget the victims that stay after all, and return how many they are."""
        count = 0
        for node, clearing in list(self._clearings.items()):
            if staying := {
                uid for uid in clearing.victims if (pod := self._cluster.pod(uid)) and not pod.leaving
            }:
                clearing.victims -= staying
                clearing.is_complete = False
                count += len(staying)
            if not clearing.victims:
                del self._clearings[node]
        return count

    def judge(self, plan: RoomPlan, deadline: float, review: Review) -> None:
        """Tell whether each node's moves have helped, where that is known by now.

        A node that is out of the plan may come back into it, so its moves are futile only at `deadline`.
        """
        targets = {each.node: each for each in (*plan.fitting, *plan.cleared) if each.node in plan.nodes}
        for node, clearing in list(self._clearings.items()):
            if self._has_served(clearing, plan):
                review.planning.judge(clearing.victims)
            elif node in targets:
                clearing.target, clearing.is_given_up = targets[node], False
                continue
            elif not self._has_failed(clearing, deadline, review):
                continue
            del self._clearings[node]

    def give_up_unplanned(self, plan: RoomPlan, why_none: dict[str, str]) -> list[tuple[Pod, float, str]]:
        """Give up the nodes that a new plan lacks.

        Returns each pod that has lost its room that way, with the time of the last move and the reason.
        """
        lost, targets = [], (*plan.fitting, *plan.cleared)
        for node, clearing in self._clearings.items():
            if (
                clearing.is_given_up
                or any(each.node == node for each in targets)
                or self._has_served(clearing, plan)
            ):
                continue
            clearing.is_given_up, pod = True, self._pending_pod(clearing)
            has_other_room = pod and (
                pod.node or pod.nominated or any(each.pod.uid == pod.uid for each in plan.fitting)
            )
            is_used = self._users(clearing) or any(
                each.uid in clearing.waiting for each in self._arrivals(clearing)
            )
            if pod and not has_other_room and not is_used:
                lost.append((pod, clearing.moved_at, self._failure(clearing, why_none.get(pod.uid, ""))))
        return lost

    def _has_served(self, clearing: _Clearing, plan: RoomPlan) -> bool:
        if any(not self._has_waiting_members(pod) for pod in self._users(clearing)):
            return True
        is_spare = any(each.node == clearing.target.node and each.group.is_spare for each in plan.fitting)
        has_exited = clearing.is_complete and not any(map(self._cluster.pod, clearing.victims))
        return clearing.target.group.is_spare and is_spare and has_exited

    def _has_failed(self, clearing: _Clearing, deadline: float, review: Review) -> bool:
        judge = review.planning.judge
        if not (pod := self._pending_pod(clearing)):
            if not clearing.is_complete:  # Otherwise it may have run there, too briefly for us to see.
                judge(clearing.victims, f"{clearing.target.pod} was deleted before its room was made")
        elif pod.node and not self._users(clearing):
            judge(clearing.victims, f"{pod} got room on {pod.node} instead")
        elif review.now >= deadline:
            judge(clearing.victims, self._failure(clearing, ""))
        else:
            review.look_again(deadline)
            return False
        return True

    def _failure(self, clearing: _Clearing, why_none: str) -> str:
        group, node = clearing.target.group, clearing.target.node
        if users := self._users(clearing):
            return f"{users[0]} got the room on {node}, but the rest of its gang got none"
        if others := self._arrivals(clearing):
            return f"{others[0]} took the room that was made for {group} on {node}"
        if why_none or not clearing.is_complete:
            return f"the room for {group} on {node} could not be completed" + (why_none and f": {why_none}")
        if stuck := next(filter(None, map(self._cluster.pod, clearing.victims)), None):
            return f"{stuck} has not exited, so {group} has no room on {node}"
        return f"the scheduler did not use the room that was made for {group} on {node}"

    def _pending_pod(self, clearing: _Clearing) -> Pod | None:
        """The target's pod as it is now, unless it has been deleted."""
        target = clearing.target
        pod = target.pod if target.group.is_spare else self._cluster.pod(target.pod.uid)
        return pod if pod and not pod.leaving else None

    def _arrivals(self, clearing: _Clearing) -> list[Pod]:
        return [
            pod for pod in self._cluster.pods_on(clearing.target.node) if pod.uid not in clearing.residents
        ]

    def _users(self, clearing: _Clearing) -> list[Pod]:
        """The pods that use the room as it was meant: those of the plan, and any that is as large."""
        wanted = clearing.target.pod.template

        def is_as_large(template: Template) -> bool:
            asks = template.needs.requests
            covers = all(asks.get(name, 0) >= amount for name, amount in wanted.needs.requests.items())
            return covers and devices_asked(self._cluster, template) >= devices_asked(self._cluster, wanted)

        return [
            pod
            for pod in self._arrivals(clearing)
            if pod.uid in clearing.planned or is_as_large(pod.template)
        ]

    def _has_waiting_members(self, pod: Pod) -> bool:
        if not (gang := named_gang(self.settings, pod.template)):
            return False
        members = self._cluster.replicas_of(templates_of(self._cluster, self.settings, gang))
        return any(not (each.node or each.leaving) for each in members)
