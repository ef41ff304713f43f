"""The score for how evenly a node's resources would be used."""

from dataclasses import dataclass
from math import floor, sqrt
from typing import Self

from reconciler.model.schedulers import BALANCE
from reconciler.model.versions import Feature
from reconciler.placement.columns import Columns, Rows
from reconciler.placement.scores.base import Moment, Score, Scores
from reconciler.placement.scores.resources import is_scored, served_by_devices

Requests = tuple[tuple[str, int], ...]


@dataclass
class BalancedAllocation(Score):
    """A node's balance is 100, less the standard deviation of its resources' percentages in use."""

    name = BALANCE
    reads_loads = True

    requests: Requests
    scores_the_change: bool  # A node gets 75, plus half of what the pod adds to its balance.
    from_devices: list[str]

    @classmethod
    def at(cls, moment: Moment) -> Self | None:
        cluster, needs = moment.cluster, moment.pod.template.needs
        names = [name for name in moment.scheduler.balanced_resources if is_scored(name, needs)]
        if needs.requests.keys().isdisjoint(names):
            return None
        requests = tuple((name, needs.requests.get(name, 0)) for name in names)
        return cls(
            requests, cluster.has(Feature.BALANCE_SCORES_THE_CHANGE), served_by_devices(cluster, names)
        )

    def scores(self, nodes: Columns) -> Scores | None:
        if any(0 in nodes.allocatable(name) for name in self.from_devices):
            return None
        return nodes.of_loads(_changes if self.scores_the_change else _balances, self.requests)


def _changes(nodes: Rows, requests: Requests) -> Scores:
    without = nodes.of_loads(_balances, tuple((name, 0) for name, _ in requests))
    pairs = zip(without, _balances(nodes, requests), strict=True)
    return [50 + (50 + after - before) // 2 for before, after in pairs]


def _balances(nodes: Rows, requests: Requests) -> Scores:
    shares = [_shares(nodes, name, amount) for name, amount in requests]
    if len(shares) != 2:
        return [_balance([each for each in row if each is not None]) for row in zip(*shares, strict=True)]
    # This is the usual case, so it calls no function of ours for each node.
    return [
        100 if one is None or other is None else floor((1.0 - abs(one - other) * 0.5) * 100.0)
        for one, other in zip(*shares, strict=True)
    ]


def _shares(nodes: Rows, resource: str, amount: int) -> list[float | None]:
    """The share of the resource that would be in use, or None on a node that lacks it."""
    return [
        (total - free + amount) / total if free > amount else 1.0 if total else None
        for total, free in zip(nodes.allocatable(resource), nodes.free(resource), strict=True)
    ]


def _balance(shares: list[float]) -> int:
    if len(shares) <= 2:
        return int((1 - abs(shares[0] - shares[-1]) / 2) * 100) if shares else 100
    # From Python 3.12, `sum` corrects the rounding errors that the scheduler makes.
    total = squares = 0.0
    for share in shares:
        total += share
    mean = total / len(shares)
    for share in shares:
        squares += (share - mean) * (share - mean)
    return int((1 - sqrt(squares / len(shares))) * 100)
