"""Plays a plan's moves through, one after another, with the scheduler's pick for each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from reconciler.cluster.simulator import Simulator
from reconciler.cluster.view import ClusterView
from reconciler.guards.holds import Hold, Motive, Proposal
from reconciler.model.marks import AVOID
from reconciler.model.nodes import Taint, tolerates
from reconciler.model.pods import Pod
from reconciler.placement.pending import is_unschedulable
from reconciler.placement.search import Goal
from reconciler.planners.room.movable import must_stay_up
from reconciler.planners.room.plan import (
    PlannedMove,
    RoomPlan,
    refusal_on,
    suppose_bound,
    suppose_exited,
)
from reconciler.planners.room.preemption import may_preempt, preemptor_after
from reconciler.strategies.base import Review, Steps, Strategy

# Given a plan that ends before a victim with nowhere to go, this adds moves that make way for it, and it.
MakeWay = Callable[[RoomPlan, PlannedMove, frozenset[str]], Steps[RoomPlan | None]]


class PlanSimulation:
    """One review's simulations. Each move is supposed to be over before the next begins."""

    def __init__(self, strategy: Strategy[Any], review: Review) -> None:
        self._strategy, self._review = strategy, review
        self.work = 0

    def run(self, plan: RoomPlan, make_way: MakeWay | None = None) -> Steps[RoomPlan | str]:
        """The plan with each move's destination, or why it would not get its pods running."""
        done = yield from self.extend(plan._replace(moves=()), plan.moves, plan.nodes, make_way)
        yield
        return done if isinstance(done, str) else self.unmet(done) or done

    def extend(
        self,
        done: RoomPlan,
        moves: Iterable[PlannedMove],
        avoided: frozenset[str],
        make_way: MakeWay | None = None,
    ) -> Steps[RoomPlan | str]:
        """The plan with these moves after its own, or what keeps one of them from being made."""
        for move in moves:
            yield
            if why := self._preemption(done, move, avoided):
                return why
            found = self._destination(done, move, avoided)
            if isinstance(found, str):
                done = done._replace(moves=(*done.moves, move._replace(destination=found)))
            elif make_way and not found.rival and (helped := (yield from make_way(done, move, avoided))):
                done = helped
            else:
                return _why_no_destination(move, found, avoided)
        return done

    def unmet(self, plan: RoomPlan) -> str | None:
        """Why the plan would fail even if each victim went to its predicted node. It scores nothing."""
        placement = self._strategy.placement
        with self._draft(plan._replace(moves=()), plan.nodes | _sources(plan.moves)) as simulator:
            for move in plan.moves:
                pod = self._strategy.cluster.pod(move.victim.uid)
                if not pod or pod.leaving:
                    return f"{move.victim} has left"
                if refusal := refusal_on(placement.fit(self._strategy.replacement(pod)), move.destination):
                    return f"{move.destination} has stopped taking {pod} ({refusal})"
                self._suppose_made(simulator, move)
            for target in (*(each for each in plan.fitting if each.node in plan.kept), *plan.cleared):
                if refusal := refusal_on(placement.fit(target.pod), target.node):
                    return f"{target.node} would still not take {target.pod} ({refusal})"
                suppose_bound(simulator, target)
        return None

    def suppose(self, view: ClusterView, simulator: Simulator, plan: RoomPlan, nodes: Iterable[str]) -> None:
        """Suppose that the plan's moves were over, and that the leaving pods of these nodes had gone too.

        A kept node stays free, as the scheduler will see it until its pod is bound.
        """
        nodes = {*nodes, *(each.node for each in plan.fitting), *_sources(plan.moves)}
        suppose_exited(view, simulator, nodes, self._review.now)
        for target in plan.fitting:
            if target.node not in plan.kept and not target.group.is_spare:
                suppose_bound(simulator, target)
        for move in plan.moves:
            self._suppose_made(simulator, move)

    def _preemption(self, done: RoomPlan, move: PlannedMove, avoided: frozenset[str]) -> str | None:
        cluster, victim = self._strategy.cluster, move.victim
        lowest = min(cluster.pods_on(victim.node), key=lambda pod: pod.template.priority or 0, default=victim)
        served = {each.pod.uid for each in done.fitting}
        pods = (pod for pod in cluster.pods_on("") if may_preempt(pod, lowest) and is_unschedulable(pod))
        kinds = {
            (pod.template.needs, pod.template.priority): pod
            for pod in pods
            if not (pod.uid in served or pod.nominated)
        }
        if not kinds:
            return None
        with self._draft(done, avoided):
            pod = preemptor_after(self._strategy.placement, victim, kinds.values())
        return (
            f"once {victim} has left, the scheduler would preempt other pods on {victim.node} for {pod}"
            if pod
            else None
        )

    def _destination(self, done: RoomPlan, move: PlannedMove, avoided: frozenset[str]) -> str | Hold:
        self.work += work_of_a_search(self._strategy.cluster, move.victim)
        with self._draft(done, avoided):
            return self._review.planning.destination(proposal_for(move, avoided, in_turn=True), avoided)

    @contextmanager
    def _draft(self, plan: RoomPlan, nodes: Iterable[str]) -> Iterator[Simulator]:
        with self._strategy.cluster.draft() as simulator:
            self.suppose(self._strategy.cluster, simulator, plan, nodes)
            yield simulator

    def _suppose_made(self, simulator: Simulator, move: PlannedMove) -> None:
        simulator.replace(move.victim)
        simulator.place(self._strategy.replacement(move.victim), move.destination)


def _why_no_destination(move: PlannedMove, hold: Hold, avoided: frozenset[str]) -> str:
    ours = Taint(AVOID, "", "PreferNoSchedule")
    if hold.rival in avoided and tolerates(move.victim.template.needs.tolerations, ours):
        return f"{move.victim} tolerates our soft taint, so its replacement would land on {hold.rival}"
    return f"{hold.why} (lifted by {hold.lifted_by})"


def work_of_a_search(cluster: ClusterView, pod: Pod) -> int:
    """What it costs to ask every node about the pod, in the units of `VictimSets.work`."""
    return 100 + len(cluster.nodes) * (10 if pod.template.needs.has_devices else 1)


def kept_off(nodes: frozenset[str]) -> Goal:
    return Goal("kept for a pending pod", lambda node: None if node.name in nodes else 0)


def proposal_for(move: PlannedMove, avoided: frozenset[str], in_turn: bool = False) -> Proposal:
    """With `in_turn`, it is asked about ahead of time, when its siblings may not have recovered yet."""
    group = move.target.group
    purpose = f"{group}" if group.is_spare else f"{group}, which no node can take"
    way = "lets a larger pod leave" if move.is_indirect else "makes room on"
    return Proposal(
        move.victim,
        f"its move {way} {move.target.node}, for {purpose}",
        Motive.BALANCE,
        imbalance=group.pods[0].uid,
        began=None if group.is_spare else group.since,
        goal=kept_off(avoided),
        must_fit=True,
        must_stay_up=must_stay_up(move.victim, group) and not in_turn,
        may_take_spare_room=not group.is_spare,
    )


def _sources(moves: Sequence[PlannedMove]) -> set[str]:
    return {move.victim.node for move in moves}
