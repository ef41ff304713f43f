"""Which node the scheduler would pick for a pod's replacement."""

import math
from collections.abc import Callable, Collection, Container
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from reconciler.cluster.totals import Load
from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.model.quantities import Resources
from reconciler.model.schedulers import SchedulerProfile
from reconciler.placement import scores
from reconciler.placement.filters.base import Doubt
from reconciler.placement.room import Room
from reconciler.placement.sampling import Samples
from reconciler.placement.scores import WEIGHTS, OldPod, Scores
from reconciler.placement.search import Placement

Harm = Callable[[Node], str | None]  # It says what is wrong with a landing on a node.
AVOIDED = "to be emptied, or full"  # This is the harm of a node that keeps our soft taint between moves.


class Rival(NamedTuple):
    """A node that would win and do harm, and how it compares with the best node that would not."""

    node: str
    harm: str
    score: int
    runner_up: str  # It is empty if no harmless node passes the filters.
    runner_up_score: int
    plugin: str  # This plugin favours the node most. It is empty in a tie.


class Pick(NamedTuple):
    """The scheduler's likely choice."""

    chance: float  # The chance of a harmless landing is 0 or 1, unless the scheduler samples.
    node: str  # This is the likeliest harmless node, if there is one.
    rival: Rival | None
    lead: float = math.inf  # That node beats the best one with our soft taint by this many points.


@dataclass
class Scoring:
    """The scores of the nodes that pass the filters, at one moment. `pick` adds those for taints."""

    pod: Pod
    nodes: list[Node]
    by_plugin: dict[str, Scores]

    @cached_property
    def _subtotals(self) -> Scores:
        totals = [0] * len(self.nodes)
        for plugin, column in self.by_plugin.items():
            if any(column):
                weight = WEIGHTS[plugin]
                totals = [total + weight * score for total, score in zip(totals, column, strict=True)]
        return totals

    def pick(self, harm: Harm, steered: Container[str], orders: list[Samples]) -> Pick:
        """The likely choice if the `steered` nodes have our soft taint. A harmful node wins a tie."""
        taints, weight = scores.taints(self.pod.template.needs, self.nodes, steered), WEIGHTS[scores.TAINTS]
        totals = [total + weight * score for total, score in zip(self._subtotals, taints, strict=True)]
        ranked = sorted(range(len(totals)), key=totals.__getitem__, reverse=True)
        chance, loser = min(
            (self._chance(ranked, totals, harm, samples) for samples in orders),
            key=lambda pair: pair[0],
        )
        best = next((place for place in ranked if not harm(self.nodes[place])), None)
        node = "" if best is None else self.nodes[best].name
        if loser is None:
            tainted = (place for place in ranked if place != best and self.nodes[place].name in steered)
            second = next(tainted, None)
            lead = math.inf if best is None or second is None else totals[best] - totals[second]
            return Pick(chance, node, None, lead)
        columns = {**self.by_plugin, scores.TAINTS: taints}
        leads = (
            {}
            if best is None
            else {name: (each[loser] - each[best]) * WEIGHTS[name] for name, each in columns.items()}
        )
        plugin = max(leads, key=leads.__getitem__) if sum(leads.values()) > 0 else ""
        winner, best_score = self.nodes[loser], 0 if best is None else totals[best]
        return Pick(
            chance, node, Rival(winner.name, harm(winner) or "", totals[loser], node, best_score, plugin)
        )

    def _chance(
        self, ranked: list[int], totals: Scores, harm: Harm, samples: Samples
    ) -> tuple[float, int | None]:
        """The share of samples that a harmless node wins, and the best node that wins one of the others."""
        undecided, good, loser = samples.all, 0, None
        for _, equals in groupby(ranked, totals.__getitem__):
            won = lost = 0
            for place in equals:
                if starts := samples.including(self.nodes[place].name) & undecided:
                    if harm(self.nodes[place]):
                        lost, loser = lost | starts, place if loser is None else loser
                    else:
                        won |= starts
            good, undecided = good | (won & ~lost), undecided & ~(won | lost)
            if not undecided:
                break
        return good.bit_count() / samples.all.bit_count(), loser


class Prediction:
    """The scheduler's pick for one pod's replacement. It is valid until the view changes.

    Nobody knows whether leaving pods will have exited, and their taints have gone, by the time that the
    replacement is scheduled. So it is scored both ways, and the worse counts.
    """

    def __init__(
        self,
        placement: Placement,
        pod: Pod,
        scheduler: SchedulerProfile,
        overlap: bool = False,
        among: Collection[str] | None = None,
    ) -> None:
        """With `overlap`, the pod is released instead of evicted. `among` leaves out all other nodes."""
        self._among = among
        self._placement, self._pod, self._scheduler, self._overlap = placement, pod, scheduler, overlap
        self._cluster: ClusterView = placement.cluster
        self._doubts: dict[str, Doubt] = {}
        self._known_samples: dict[int, list[Samples]] = {}
        self._spread: tuple[object, Scores] = None, []
        self._resource_scores: dict[str, tuple[Resources, tuple[int, int]]] = {}

    def pick(self, harm: Harm, steer: bool = False) -> Pick:
        """The likely choice. With `steer`, the pod's node has our soft taint."""
        source = self._cluster.avoided | {self._pod.node} if steer else self._cluster.avoided
        others = self._cluster.steered - {self._pod.node}
        known: dict[str, str | None] = {}

        def judged(node: Node) -> str | None:
            if node.name not in known:
                known[node.name] = self._doubts.get(node.name) or harm(node)
            return known[node.name]

        early = self.early.pick(judged, source | others, self._samples(self.early.nodes))
        if not early.chance:
            return early
        late = self.late.pick(judged, source, self._samples(self.late.nodes))
        worse = late._replace(node=early.node) if late.chance < early.chance else early
        return worse._replace(lead=min(early.lead, late.lead))

    @cached_property
    def early(self) -> Scoring:
        """The scores while the leaving pods are still there. A StatefulSet waits until its own has gone."""
        waits = self._pod.template.system.stable_names
        old = OldPod.RELEASED if self._overlap else OldPod.GONE if waits else OldPod.TERMINATING
        requests, rooms = self._pod.template.needs.requests, []
        for settled, load in self._feasible:
            room = settled if load.taken is settled.taken else Room(settled.node, load.taken)
            if waits and room.node.name == self._pod.node:
                room = self._without_own(room)
            if room is settled or not room.lacking(requests):
                rooms.append(room)
        return self._score(rooms, old, leaving=True)

    @cached_property
    def late(self) -> Scoring:
        """The scores once the leaving pods have gone."""
        rooms = [settled for settled, _ in self._feasible]
        return self._score(rooms, OldPod.RELEASED if self._overlap else OldPod.GONE, leaving=False)

    @cached_property
    def _feasible(self) -> list[tuple[Room, Load]]:
        """The settled room and the load of each node that passes the filters."""
        feasible = []
        cluster, fit = self._cluster, self._placement.fit(self._pod, self._overlap)
        names = self._among or cluster.node_index.narrowed(self._pod.template.needs.choice)
        for node in (
            cluster.nodes.values() if names is None else map(cluster.nodes.__getitem__, sorted(names))
        ):
            load = cluster.load(node.name)
            settled = Room(node, load.settled)
            if node.name == self._pod.node and not self._overlap:
                settled = self._without_own(settled)
            if isinstance(refusal := fit.refusal(node, settled), Doubt):
                self._doubts[node.name] = refusal
            elif refusal:
                continue
            feasible.append((settled, load))
        return feasible

    def _samples(self, nodes: list[Node]) -> list[Samples]:
        """The samples of these nodes. The early nodes are among the late ones, so their number is the key."""
        if len(nodes) not in self._known_samples:
            names, orders = {node.name for node in nodes}, self._placement.scheduler_orders()
            self._known_samples[len(nodes)] = [Samples(order, names) for order in orders]
        return self._known_samples[len(nodes)]

    def _without_own(self, room: Room) -> Room:
        own = self._cluster.pod(self._pod.uid)
        return room.after_removing(own.template.needs.load) if own and not own.leaving else room

    def _score(self, rooms: list[Room], old: OldPod, leaving: bool) -> Scoring:
        cluster, pod, needs = self._cluster, self._pod, self._pod.template.needs
        nodes, known, pairs = [room.node for room in rooms], self._resource_scores, []
        score = scores.resources(needs, self._scheduler)
        for room in rooms:
            node, taken = room.node, room.taken
            if not (entry := known.get(node.name)) or entry[0] is not taken:
                entry = known[node.name] = taken, score(node, taken)
            pairs.append(entry[1])
        constraints = list(scores.soft_constraints(cluster, pod, old, leaving))
        if self._spread[0] != (inputs := (len(nodes), constraints)):  # Early and late mostly agree.
            self._spread = inputs, scores.spread(cluster, pod, constraints, nodes)
        by_plugin = {
            scores.NODE_AFFINITY: scores.node_affinity(needs, nodes),
            scores.SPREAD: self._spread[1],
            scores.POD_AFFINITY: scores.pod_affinity(cluster, pod, old, leaving, nodes),
            scores.RESOURCES: [fit for fit, _ in pairs],
            scores.BALANCE: [balance for _, balance in pairs],
            scores.IMAGES: scores.images(cluster, pod.template, nodes),
        }
        return Scoring(pod, nodes, by_plugin)
