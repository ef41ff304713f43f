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
    totals = [nodes.allocatable(name) for name, _ in requests]
    frees = [nodes.free(name) for name, _ in requests]
    amounts = [amount for _, amount in requests]
    if len(requests) != 2 or not all(map(all, totals)):
        columns = map(_shares, totals, frees, amounts)
        return [_balance([each for each in row if each is not None]) for row in zip(*columns, strict=True)]
    # This is the usual case, so it takes one pass and calls no function of ours.
    scores, (amount, other_amount) = [], amounts
    for total, other_total, free, other_free in zip(*totals, *frees, strict=True):
        share = (total - free + amount) / total if free > amount else 1.0
        other = (other_total - other_free + other_amount) / other_total if other_free > other_amount else 1.0
        scores.append(floor((1.0 - (share - other if share > other else other - share) * 0.5) * 100.0))
    return scores


def _shares(totals: list[int], frees: list[int], amount: int) -> list[float | None]:
    """The share of a resource that would be in use, or None on a node that lacks it."""
    return [
        (total - free + amount) / total if free > amount else 1.0 if total else None
        for total, free in zip(totals, frees, strict=True)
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
