"""Adding and ranking the scores of thousands of nodes, without a step of Python for each node."""

import struct
from collections.abc import Iterable, Iterator
from itertools import compress, count, groupby, repeat
from operator import ge, lt

_BEST_SHARE = 16  # About one node in this many is ranked at first, which mostly decides the pick.


def weighted_sum(columns: list[tuple[int, list[int]]], length: int) -> list[int]:
    """The sum of columns of scores from 0 to 100, each times its weight.

    Each column is read as one long integer, with enough bytes for each score that no sum carries over.
    """
    width, code = (2, "H") if 100 * sum(weight for weight, _ in columns) < 1 << 16 else (8, "Q")
    spaced, total = bytearray(width * length), 0
    for weight, scores in columns:
        spaced[::width] = bytearray(scores)
        total += weight * int.from_bytes(spaced, "little")
    return list(struct.unpack(f"<{length}{code}", total.to_bytes(width * length, "little")))


class Ranking:
    """The places of a column in groups of equal totals, the highest first. It sorts only when it must."""

    def __init__(self, totals: list[int]) -> None:
        self._groups: list[list[int]] = []
        self._rest = _in_groups(totals)

    def __iter__(self) -> Iterator[list[int]]:
        for index in count():
            if index == len(self._groups):
                if not (group := next(self._rest, None)):
                    return
                self._groups.append(group)
            yield self._groups[index]


def _in_groups(totals: list[int]) -> Iterator[list[int]]:
    parts: list[Iterable[int]] = [range(len(totals))]
    if len(some := sorted(totals[::_BEST_SHARE], reverse=True)) > _BEST_SHARE:
        bound = some[len(some) // _BEST_SHARE]
        parts = [compress(count(), map(compare, totals, repeat(bound))) for compare in (ge, lt)]
    for places in parts:
        for _, equals in groupby(sorted(places, key=totals.__getitem__, reverse=True), totals.__getitem__):
            yield list(equals)
