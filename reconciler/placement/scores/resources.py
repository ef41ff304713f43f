"""The score for how full a node would be, by one of the scheduler's three strategies."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, repeat
from operator import floordiv
from typing import Self

from reconciler.cluster.view import ClusterView
from reconciler.model.pods import ASSUMED, SchedulingSpec
from reconciler.model.schedulers import BALANCE, RESOURCES, SchedulerProfile, ScoringStrategy
from reconciler.model.versions import Feature
from reconciler.placement.columns import Columns, Rows
from reconciler.placement.scores.base import Moment, Score, Scores, added

_ALWAYS_SCORED = "cpu", "memory", "ephemeral-storage"

Shape = tuple[tuple[int, int], ...]
Parts = tuple[tuple[str, int, int], ...]  # Each has a resource, its weight, and the pod's request.


@dataclass
class NodeResourcesFit(Score):
    """A node gets the weighted mean of its scores for those resources that it has."""

    name = RESOURCES
    reads_loads = True

    strategy: ScoringStrategy
    shape: Shape
    parts: Parts
    from_devices: list[str]

    @classmethod
    def at(cls, moment: Moment) -> Self | None:
        needs, scheduler = moment.pod.template.needs, moment.scheduler
        amounts = {**needs.requests, **dict(zip(ASSUMED, needs.scored_requests, strict=True))}
        parts = tuple(
            (name, weight, amounts.get(name, 0))
            for name, weight in scheduler.resources
            if is_scored(name, needs)
        )
        from_devices = served_by_devices(moment.cluster, (name for name, _, _ in parts))
        return cls(scheduler.strategy, scheduler.shape, parts, from_devices) if parts else None

    def scores(self, nodes: Columns) -> Scores | None:
        if any(0 in nodes.allocatable(name) for name in self.from_devices):
            return None
        return nodes.of_loads(_means, self.strategy, self.shape, self.parts)


def is_scored(resource: str, needs: SchedulingSpec) -> bool:
    """Whether a resource that a profile lists counts for this pod. An extended one must be requested."""
    return resource in _ALWAYS_SCORED or (
        resource != "pods" and (resource in needs.requests or resource in dict(needs.claimed))
    )


def served_by_devices(cluster: ClusterView, resources: Iterable[str]) -> list[str]:
    """Those of the resources that the scheduler counts in devices, on a node that has none allocatable."""
    extended = [name for name in resources if "/" in name]
    return extended if extended and cluster.has(Feature.CLASSES_SERVE_EXTENDED_RESOURCES) else []


def sensitivity(scheduler: SchedulerProfile) -> float:
    """How many times as fast as under the default profile a node's points can change with its load."""
    slope = 1.0
    if scheduler.strategy is ScoringStrategy.RATIO:
        slopes = (10 * abs(y - y0) / (x - x0) for (x0, y0), (x, y) in pairwise(scheduler.shape))
        slope = max(slopes, default=0)
    return max(1, slope * scheduler.weights.get(RESOURCES, 0), scheduler.weights.get(BALANCE, 0))


def _means(nodes: Rows, strategy: ScoringStrategy, shape: Shape, parts: Parts) -> Scores:
    sums = None
    everywhere, in_places = 0, None  # These are the weights of the resources that count.
    for name, weight, amount in parts:
        counted = nodes.allocatable(name)
        rooms = zip(counted, nodes.of_loads(_free_as_scored, name), strict=True)
        if strategy is ScoringStrategy.LEAST_ALLOCATED:
            scores = [100 * (free - amount) // total if free > amount else 0 for total, free in rooms]
        else:
            curve = _curve(shape) if strategy is ScoringStrategy.RATIO else range(101)
            scores = [
                curve[100 * (total - free + amount) // total if free > amount else 100] if total else 0
                for total, free in rooms
            ]
        if strategy is ScoringStrategy.RATIO:
            counted = scores  # This strategy also leaves a resource that scores zero out of the mean.
        sums = added(sums, scores, weight)
        if all(counted):
            everywhere += weight
        else:
            in_places = added(in_places, [weight if each else 0 for each in counted])
    assert sums is not None
    weights = [(everywhere + each) or 1 for each in in_places] if in_places else repeat(everywhere)
    if strategy is ScoringStrategy.RATIO:  # It alone rounds to the nearest.
        return [(2 * total + weight) // (2 * weight) for total, weight in zip(sums, weights, strict=False)]
    return list(map(floordiv, sums, weights))


def _free_as_scored(nodes: Rows, resource: str) -> list[int]:
    """What is left after the requests, and after those that are assumed of containers that make none."""
    assumed = ASSUMED.get(resource, "")
    rooms = zip(nodes.allocatable(resource), nodes.taken, strict=True)
    return [total - taken.get(resource, 0) - taken.get(assumed, 0) for total, taken in rooms]


@lru_cache(maxsize=16)
def _curve(shape: Shape) -> Scores:
    """The score for each whole percentage in use. The shape is flat beyond its ends."""
    curve = []
    for percent in range(101):
        after = bisect_left(shape, (percent,))
        (x0, y0), (x, y) = shape[max(after - 1, 0)], shape[min(after, len(shape) - 1)]
        # The step from the point before is rounded towards zero, on a falling line too.
        curve.append(10 * y0 + (int(10 * (y - y0) * (percent - x0) / (x - x0)) if x != x0 else 0))
    return curve
