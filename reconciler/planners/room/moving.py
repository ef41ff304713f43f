"""Makes a plan's moves, each as soon as the budgets allow it and the one before has landed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from reconciler.cluster.wakeups import Always, PodChanged, WorkloadChanged
from reconciler.guards import last_replica
from reconciler.guards.holds import INVALID, Hold
from reconciler.model.pods import Pod
from reconciler.planners.room.movable import MovablePods
from reconciler.planners.room.pending import PendingQueue
from reconciler.planners.room.plan import PlannedMove, RoomPlan, refusal_on, stuck_from, suppose_bound
from reconciler.planners.room.preemption import may_preempt
from reconciler.planners.room.progress import Progress
from reconciler.planners.room.simulation import PlanSimulation, proposal_for
from reconciler.strategies.base import Review, Steps, Strategy

# This many moves are simulated ahead of their turn, before the plan's own order is kept.
MOST_OUT_OF_TURN = 2


class Stop(NamedTuple):
    """Where one review's moves have ended."""

    plan: RoomPlan  # It has the moves that are left.
    hold: Hold | None = None  # The next of them waits for this.

    @property
    def is_outdated(self) -> bool:
        """Whether those moves no longer lead to room."""
        return self.hold is not None and self.hold.guard == INVALID


class Mover:
    """One review's moves."""

    def __init__(
        self,
        strategy: Strategy[Any],
        review: Review,
        progress: Progress,
        movable: MovablePods,
        queue: PendingQueue,
    ) -> None:
        self._strategy, self._review, self._progress, self._movable = strategy, review, progress, movable
        self._simulation = PlanSimulation(strategy, review)
        self._turns, self._room_changes = _turns(queue), queue.room_changes
        self.has_tainted = False

    def run(self, plan: RoomPlan) -> Steps[Stop]:
        review = self._review
        while plan.moves:
            if awaited := self._progress.awaited_move(review):
                why = f"the move of {awaited.victim} is not over"
                return Stop(plan, Hold("placement", why, "that", (Always.STRATEGY_TRIGGER,), transient=True))
            found = yield from self._with_next_move_first(plan)
            if isinstance(found, Stop):
                return found
            self.has_tainted = True
            # A kept node may refuse our taint. The simulation has then found that no victim lands there.
            refused = plan.kept.intersection(review.planning.untaintable)
            if hold := review.planning.avoid(plan.nodes - refused) or self._propose(found):
                return Stop(plan, hold)
            plan = found._replace(moves=found.moves[1:], kept=found.kept | {found.moves[0].target.node})
            self._progress.note(found.moves[0], plan, review.now)
        return Stop(plan)

    def show_as_held(self, stop: Stop) -> Steps[None]:
        """Have `plan`, `explain` and the status page list the pods that go later."""
        for move in () if stop.is_outdated else stop.plan.moves:
            yield
            if (pod := self._strategy.cluster.pod(move.victim.uid)) and not pod.leaving and stop.hold:
                proposal = proposal_for(move._replace(victim=pod), stop.plan.nodes)
                proposal.obstacle = self._own_hold(move) or stop.hold
                self._review.propose(proposal)

    def _with_next_move_first(self, plan: RoomPlan) -> Steps[RoomPlan | Stop]:
        """The plan, simulated afresh, in an order whose first move can be made now.

        Groups are served one after another where that harms no later move. A pod whose workload would go
        down goes last, and not while another victim of its group is held: that wave may never come.
        """
        holds = {}
        for move in plan.moves:
            yield
            own = self._own_hold(move)
            holds[move.victim.uid] = own.naming(move.victim) if own else None
        first_hold, tries, is_alone = None, MOST_OUT_OF_TURN, self._movable.is_alone
        for move in sorted(
            plan.moves, key=lambda each: (self._turns[each.target.pod.uid], is_alone(each.victim))
        ):
            is_in_turn = move is plan.moves[0]
            if not (tries or is_in_turn):
                continue
            victims = [each.victim for each in plan.moves_for(move.target.group)]
            awaited = [move.victim, *victims] if is_alone(move.victim) else [move.victim]
            hold = next(filter(None, (holds[each.uid] for each in awaited)), None)
            if hold := hold or self._review.planning.server_hold(victims):
                first_hold = first_hold or hold
                continue
            others = (each for each in plan.moves if each is not move)
            found = yield from self._simulation.run(plan._replace(moves=(move, *others)))
            if not isinstance(found, str):
                return found
            if is_in_turn:
                self._review.look_again(self._review.now)
                return Stop(plan, Hold(INVALID, found, "a new plan", (Always.STRATEGY_TRIGGER,)))
            tries -= 1
        return Stop(plan, first_hold)

    def _own_hold(self, move: PlannedMove) -> Hold | None:
        victim, pending = move.victim, move.target.pod
        if hold := self._review.planning.hold_on(victim):
            return hold
        if self._movable.would_go_down(victim, move.target.group):
            why, wakes = "it is its workload's only ready pod", (WorkloadChanged(victim.template.workload),)
            return Hold(last_replica.GUARD, why, "a replica turning ready", wakes, transient=True)
        # The scheduler counts an exiting pod as present, and might preempt another in its place.
        for other in () if may_preempt(pending, victim) else self._strategy.cluster.pods_on(victim.node):
            if other.leaving and may_preempt(pending, other) and self._review.now < stuck_from(other):
                why = f"{pending} could preempt pods on its node until {other} has exited"
                return Hold("placement", why, "that", (PodChanged(other.uid),), transient=True)
        return None

    def _propose(self, plan: RoomPlan) -> Hold | None:
        move, cluster = plan.moves[0], self._strategy.cluster

        def premise(_: Sequence[Pod]) -> str | None:
            for pod in () if move.target.group.is_spare else move.target.group.pods:
                latest = cluster.pod(pod.uid)
                if not latest or latest.node or latest.leaving or latest.nominated != pod.nominated:
                    return f"{pod} no longer waits for room"
            if self._has_found_room(move, plan):
                return f"{move.target.pod} no longer needs the room"
            if self._movable.would_go_down(move.victim, move.target.group):
                return f"{move.victim} has become its workload's only ready pod"
            return self._simulation.unmet(plan)

        proposal = proposal_for(move, plan.nodes)
        proposal.premise = premise
        return self._review.propose(proposal).hold

    def _has_found_room(self, move: PlannedMove, plan: RoomPlan) -> bool:
        """Whether a node that no other pending pod counts on has gained room for the move's pod."""
        cluster = self._strategy.cluster
        changed, _ = cluster.room_changes(self._room_changes)
        if not (nodes := set(cluster.nodes if changed is None else changed) - plan.nodes):
            return False
        with cluster.draft() as simulator:
            for target in (*plan.fitting, *plan.cleared):
                if (
                    target.pod.uid != move.target.pod.uid
                    and target.group.is_spare == move.target.group.is_spare
                ):
                    suppose_bound(simulator, target)
            fit = self._strategy.placement.fit(move.target.pod)
            return not all(refusal_on(fit, node) for node in nodes)


def _turns(queue: PendingQueue) -> dict[str, int]:
    """Each pending pod's place in the order of serving.

    That is the queue's, but a pod goes before a larger one, whose room it would take while that grows.
    """
    order: list[Pod] = []
    for pod in (pod for need in queue.needs for pod in need.lacking):
        larger = (place for place, other in enumerate(order) if _is_smaller(pod, other))
        order.insert(next(larger, len(order)), pod)
    return {pod.uid: place for place, pod in enumerate(order)}


def _is_smaller(pod: Pod, other: Pod) -> bool:
    ours, theirs = pod.template.needs.requests, other.template.needs.requests
    return ours != theirs and all(amount <= theirs.get(name, 0) for name, amount in ours.items())
