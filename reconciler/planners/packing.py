"""Chooses the nodes to empty, all together, so that no pod lands on one that is emptied later.

A choice takes the nodes in some order, for as long as the rest have room for their requests in total. It is
then simulated pod by pod. The nodes that fail are left out of the next choice, and the best choice wins.
"""

import random
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from reconciler.cluster.overlay import ARRIVALS_KEPT
from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import NominationChanged, PodChanged, ScoresChanged
from reconciler.model.durations import show_time
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.model.schedulers import SchedulerProfile
from reconciler.placement.spare_room import SpareRoom, last_room
from reconciler.planners.node_pool import NodePool, Selection, residents
from reconciler.planners.packing_simulation import PackingSimulation
from reconciler.strategies.base import Review, Steps, Strategy
from reconciler.strategies.forecast import Forecast, ForecastKind

MOST_STEPS = 8000  # One search simulates about this many moves at most.
MOST_CHOICES = 8  # This many choices are tried for each order of the nodes.
# Which nodes stay decides where pods with soft rules can land. So while the best choice is smaller than the
# totals allow, or has a small lead, shuffled orders are tried too, until either of these is reached.
MOST_SHUFFLES, SHUFFLED_STEPS = 40, 7000
ENOUGH_LEAD = 20  # A choice whose landings all win by this many points is unlikely to be upset by ties.
STEPS_A_NODE = 0.2  # Adding up one node for a choice costs this much.
# The scheduler breaks ties at random, so between nodes the last pods of a choice are simulated again.
MOST_REORDERED, MOST_REORDERS = 100, 8


@dataclass
class Choice:
    """The nodes to empty, in order, and why each of the others stays."""

    empty: list[str] = field(default_factory=list)
    order: list[str] = field(default_factory=list)
    stays: dict[str, Forecast] = field(default_factory=dict)
    untried: set[str] = field(default_factory=set)  # No simulation has reached these nodes of `order`.
    first: set[str] = field(default_factory=set)  # These workloads go early, as they fail to land later.
    lead: float = ENOUGH_LEAD  # Every landing beat the tainted nodes by at least this much.

    @property
    def merit(self) -> tuple[int, float]:
        return len(self.order), self.lead

    def keep(self, node: str, why: str, pod: Pod | None = None) -> None:
        if node in self.order:
            self.order.remove(node)
        self.stays[node] = Forecast(ForecastKind.STAYS, why, node, pod)


class Packing:
    """One review's search. It reads the cluster between its steps, so admission must check the result."""

    def __init__(self, strategy: Strategy[Any], pool: NodePool, review: Review) -> None:
        self._strategy, self._pool, self._review, self._cluster = strategy, pool, review, strategy.cluster
        self._pins: dict[str, tuple[Pod, str] | None] = {}
        self._steps_left = float(MOST_STEPS)

    def pods_in_order(self, node: str, first: Container[str] = ()) -> list[Pod]:
        """The workloads in `first`, then the largest, as the scheduler leaves no large gaps."""
        return sorted(
            residents(self._cluster, node),
            key=lambda pod: (pod.template.workload not in first, -self._size(pod), self._strategy.order(pod)),
        )

    def select(self, empty: list[str], order: Iterable[str], ask_guards: bool) -> Steps[Choice]:
        """As many of these nodes as the floors and the totals allow, in this order."""
        pool, selection, choice = self._pool, Selection(self._pool), Choice()
        names = [*empty, *order]
        spare_on = self._spare_room(names)
        for name in names:
            yield
            self._steps_left -= STEPS_A_NODE
            if not (node := pool.nodes.get(name)) or not pool.selects(node):
                continue
            pods = list(map(self._strategy.replacement, residents(self._cluster, name)))
            if why := pool.reason_to_keep(node):
                choice.keep(name, why)
            elif pin := self._pin(name) if ask_guards else self._own_pin(pods):
                choice.keep(name, pin[1], pin[0])
            elif why := selection.floor_reason(node):
                choice.keep(name, why)
            elif short := selection.first_without_room(node, pods):
                pod, resource = short
                choice.keep(
                    name,
                    f"the nodes that stay have too little {resource} for {pod}, within targetThresholds",
                    pod,
                )
            # The nodes that have turned out to stay may have the room, so it is looked for again.
            elif name in spare_on and name in (spare_on := self._spare_room(names, choice.stays)):
                choice.keep(name, f"it has {last_room(spare_on[name])}")
            else:
                selection.add(node, pods)
                (choice.order if pods else choice.empty).append(name)
        return choice

    def search(self, empty: list[str], left_alone: Mapping[str, Forecast]) -> Steps[Choice]:
        """The best choice that was found. The nodes in `left_alone` stay."""
        pool, measures = self._pool, {}
        for name in sorted(pool.nodes.keys() - {*empty, *left_alone}):
            yield
            if pool.selects(pool.nodes[name]):
                sizes = [self._size(pod) for pod in residents(self._cluster, name)]
                measures[name] = self._capacity(pool.nodes[name]), sum(sizes), max(sizes, default=0.0)
        best, most, hard = None, 0, set[str]()
        for attempt, order in enumerate(_orders(measures)):
            failed: dict[str, Forecast] = {}
            for _ in range(MOST_CHOICES):
                choice = yield from self.select(empty, (name for name in order if name not in failed), True)
                choice.stays |= failed
                most = max(most, len(choice.order))
                if best and {*choice.order} == {*best.order}:
                    best.stays = choice.stays  # The same nodes are chosen, so keep the newer explanations.
                if best and ((len(choice.order), ENOUGH_LEAD) <= best.merit or self._steps_left <= 0):
                    break
                choice.first, ranks = set(hard), {}  # What was hard to land in earlier choices goes early.
                for name in choice.order:
                    yield
                    ranks[name] = self._hardness(name, hard) if hard else 0, measures.get(name, (0, 0, 0))[2]
                choice.order.sort(key=ranks.__getitem__, reverse=True)
                failures = yield from self._simulate_until_sound(choice)
                hard |= choice.first
                failed |= {name: choice.stays[name] for name in failures}
                tried = len(choice.order) - len(choice.untried)
                if not best or (
                    choice.merit > best.merit and tried >= len(best.order) + bool(choice.untried)
                ):
                    best = choice
                elif not best.order:
                    best.stays |= failed
                if not failures:
                    break
            if attempt and best and (best.merit == (most, ENOUGH_LEAD) or self.steps > SHUFFLED_STEPS):
                break
        assert best
        best.stays |= left_alone
        return best

    def reorder(self, choice: Choice) -> Steps[None]:
        """Find a new order for what is left of a choice, if pods have landed so that its own would fail."""
        if sum(len(residents(self._cluster, name)) for name in choice.order) > MOST_REORDERED:
            return
        chance, best, fewest = random.Random(0), choice, len(choice.order) + 1
        trial = Choice(choice.empty, list(choice.order), first=set(choice.first))
        for _ in range(MOST_REORDERS):
            if len(failures := (yield from self._simulate(trial))) < fewest:
                best, fewest = trial, len(failures)
            if not failures:
                break
            failing = {pod.template.workload for pod, _ in failures.values()}
            # What failed goes first. Where that has been tried, any other order may do.
            is_new = not failing <= trial.first
            order = trial.order if is_new else chance.sample(trial.order, len(trial.order))
            first = trial.first | failing if is_new or chance.random() < 0.5 else failing
            trial = Choice(choice.empty, sorted(order, key=lambda name: name not in failures), first=first)
        choice.order, choice.first = best.order, best.first

    @property
    def steps(self) -> float:
        """The work of its simulations so far."""
        return MOST_STEPS - self._steps_left

    def _simulate_until_sound(self, choice: Choice) -> Steps[list[str]]:
        """Take the nodes that fail out of the choice, and return them.

        A workload's first failure only moves its pods to the front, where the nodes that stay have most room
        and score best. Any change alters where all the other pods land, so the simulation starts again.
        """
        dropped: list[str] = []
        choice.untried = set(choice.order)
        while choice.order and self._steps_left > 0 and (failures := (yield from self._simulate(choice))):
            new = {pod.template.workload for pod, _ in failures.values()} - choice.first
            if new and self._steps_left > 0:
                choice.first |= new
                choice.order.sort(key=lambda name: not self._has_pod_of(name, new))
                continue
            for name, (pod, why) in failures.items():
                choice.keep(name, f"{pod} {why}", pod)
            dropped += failures
        return dropped

    def _simulate(self, choice: Choice) -> Steps[dict[str, tuple[Pod, str]]]:
        """For each node that cannot be emptied, the pod that fails and why."""
        failures = {}
        self._review.wait_for(ScoresChanged())
        with self._cluster.fork() as (cluster, simulator):
            steers = self._review.planning.steers
            simulation = PackingSimulation(
                cluster,
                simulator,
                [*choice.empty, *choice.order],
                steers,
                self._harm,
                self._strategy.settings.spare_capacity,
            )
            for name in choice.order:
                if simulation.steps >= self._steps_left:
                    break
                choice.untried.discard(name)
                pods = map(self._strategy.replacement, self.pods_in_order(name, choice.first))
                if failure := (
                    yield from simulation.empty(name, [(pod, self._scoring(pod)) for pod in pods])
                ):
                    failures[name] = failure
        self._steps_left -= simulation.steps
        choice.lead = min(simulation.least_lead, ENOUGH_LEAD)
        return failures

    def _spare_room(self, emptied: list[str], staying: Container[str] = ()) -> Mapping[str, str]:
        """The nodes that `spareCapacity` counts on, each with an entry. It takes few of the `emptied`."""
        if not (entries := self._strategy.settings.spare_capacity):
            return {}
        self._review.wait_for(ScoresChanged(), NominationChanged())
        going = (name for name in emptied if name not in staying)
        return SpareRoom(self._strategy.placement, entries, going).entry_on

    def _hardness(self, node: str, workloads: set[str]) -> float:
        """How many of these workloads it has, per share of load that emptying it adds elsewhere."""
        pods = residents(self._cluster, node)
        return len(workloads & {pod.template.workload for pod in pods}) / (sum(map(self._size, pods)) or 1e-3)

    def _has_pod_of(self, node: str, workloads: set[str]) -> bool:
        return any(pod.template.workload in workloads for pod in residents(self._cluster, node))

    def _scoring(self, pod: Pod) -> SchedulerProfile:
        strategy = self._strategy
        return strategy.settings.scheduler(pod.template.needs.other_scheduler) or strategy.assumed_scheduler

    def _harm(self, cluster: ClusterView, pod: Pod, node: Node) -> str | None:
        return (
            "past targetThresholds"
            if self._pool.over_target(cluster, pod.template.needs.requests, node)
            else None
        )

    def _pin(self, node: str) -> tuple[Pod, str] | None:
        if node not in self._pins:
            pods = self.pods_in_order(node)
            held = self._review.planning.lasting_hold(pods)
            self._pins[node] = (held[0], held[1].why) if held else self._own_pin(pods)
        return self._pins[node]

    def _own_pin(self, pods: list[Pod]) -> tuple[Pod, str] | None:
        """A pod that stays whatever the guards say, and why."""
        for pod in pods:
            if why := self._strategy.exclusion_reason(pod):
                self._review.wait_for(PodChanged(pod.uid))
                return pod, f"{pod} is left out, as {why}"
            if not pod.template.controlled:
                self._review.wait_for(PodChanged(pod.uid))
                return pod, f"nothing would replace {pod}"
            if self._review.now < (until := self._cluster.last_arrival(pod) + ARRIVALS_KEPT):
                self._review.look_again(until)
                return (
                    pod,
                    f"{pod} or a sibling was moved here, and is not moved again before {show_time(until)}",
                )
        return None

    def _size(self, pod: Pod) -> float:
        """Its larger share of a typical node."""
        requests = pod.template.needs.requests
        return max(requests.get(name, 0) / total for name, total in self._typical.items())

    def _capacity(self, node: Node) -> float:
        """Its size in typical nodes. It is rounded, as nodes of one type differ by a few pages of memory."""
        return round(sum(node.allocatable.get(name, 0) / total for name, total in self._typical.items()), 1)

    @cached_property
    def _typical(self) -> dict[str, float]:
        nodes = self._pool.nodes.values()
        totals = {name: sum(node.allocatable.get(name, 0) for node in nodes) for name in ("cpu", "memory")}
        return {name: max(1, total) / max(1, len(nodes)) for name, total in totals.items()}


def _orders(measures: Mapping[str, tuple[float, float, float]]) -> Iterator[list[str]]:
    """Orders in which to choose nodes, small ones early, given each one's capacity, load and largest pod."""
    yield sorted(measures, key=lambda name: measures[name])
    yield sorted(measures, key=lambda name: (measures[name][0], measures[name][2], measures[name][1]))
    chance = random.Random(0)  # The seed is fixed, so that plans repeat.
    for _ in range(MOST_SHUFFLES):
        yield sorted(measures, key=lambda name: measures[name][0] * chance.uniform(1, 3))
