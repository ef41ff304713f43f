"""Finds how many nodes of each kind to empty so as to save the most, going by totals alone.

This is a knapsack problem. The kinds are taken in turn, those that save most for the room that they take
first, and only the most promising partial answers are kept after each.
"""

from bisect import bisect_right
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from reconciler.planners.selection import Amounts
from reconciler.strategies.base import Steps

MOST_MIXES = 200
MOST_WORK = 12_000  # About this many partial answers are looked at, however many kinds there are.
MOST_COUNTS = 8  # For each kind, only the largest numbers that fit are tried, and zero.
SCARCE_RESOURCES = "cpu", "memory"


class Member(NamedTuple):
    """One node of a kind."""

    takes: Amounts
    pods: int


class Kind(NamedTuple):
    """Nodes that each save the same, and take about the same. The first members are emptied first."""

    saving: float
    members: Sequence[Member]


class Mix(NamedTuple):
    """A number of nodes of each kind, what emptying them saves, and how many pods it moves."""

    saving: float
    pods: int
    counts: Mapping[Hashable, int]


def best_mixes(kinds: Mapping[Hashable, Kind], left: Amounts) -> Steps[list[Mix]]:
    """Mixes that `left` has enough for: those that save most first, and then those that move fewest pods."""
    outlook = _Outlook(kinds, left)
    width = max(1, min(MOST_MIXES, MOST_WORK // (MOST_COUNTS * max(1, len(kinds)))))
    partial = [(Mix(0.0, 0, {}), left)]
    for place, key in enumerate(outlook.order):
        kind, grown = kinds[key], []
        takes = list(accumulate((each.takes for each in kind.members), _plus, initial=Amounts()))
        pods = list(accumulate((each.pods for each in kind.members), initial=0))
        for mix, room in partial:
            yield
            most = bisect_right(takes, False, key=lambda each: not _fits(each, room)) - 1
            grown.append((mix, room))
            for count in range(most, max(0, most - MOST_COUNTS), -1):
                larger = Mix(
                    mix.saving + count * kind.saving, mix.pods + pods[count], {**mix.counts, key: count}
                )
                grown.append((larger, _plus(room, takes[count], -1)))
        grown.sort(key=lambda pair: (-round(pair[0].saving + outlook.after(place, pair[1]), 9), pair[0].pods))
        partial = grown[:width]
    return [mix for mix, _ in partial]


class _Outlook:
    """The kinds in order of what they save for the scarcest resource, and what the later ones can add."""

    def __init__(self, kinds: Mapping[Hashable, Kind], left: Amounts) -> None:
        def total(key: Hashable, resource: str) -> float:
            return sum(each.takes[resource] for each in kinds[key].members) + 1e-9

        self._scarcest = scarcest = min(
            SCARCE_RESOURCES,
            key=lambda name: left.get(name, 0) / (sum(total(key, name) for key in kinds) or 1),
        )
        savings = {key: kind.saving * len(kind.members) for key, kind in kinds.items()}
        self.order = sorted(kinds, key=lambda key: -savings[key] / total(key, scarcest))
        self._taken = list(accumulate((total(key, scarcest) for key in self.order), initial=0.0))
        self._saved = list(accumulate(map(savings.__getitem__, self.order), initial=0.0))

    def after(self, place: int, room: Amounts) -> float:
        """The most that the kinds after this one could save, if parts of nodes could be emptied."""
        taken, saved, start = self._taken, self._saved, place + 1
        end = taken[start] + max(0.0, room[self._scarcest])
        if (whole := bisect_right(taken, end) - 1) == len(self.order):
            return saved[-1] - saved[start]
        share = (end - taken[whole]) / (taken[whole + 1] - taken[whole])
        return saved[whole] - saved[start] + share * (saved[whole + 1] - saved[whole])


def _fits(takes: Amounts, room: Amounts) -> bool:
    return all(amount <= room[name] + 1e-6 for name, amount in takes.items())


def _plus(one: Amounts, other: Amounts, times: int = 1) -> Amounts:
    return one | {name: one.get(name, 0) + times * amount for name, amount in other.items()}
