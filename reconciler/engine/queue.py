"""The debounced work queue, and timers."""

import heapq
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)


class Lane(IntEnum):
    FRESH = 0  # Enforcement that a change has just asked for.
    BULK = 1  # Enforcement from a full review, a timer or a lifted hold.
    BALANCE = 2


# How long a key must be quiet, and the ceiling on that wait from its first touch.
DEBOUNCE = {Lane.FRESH: (0.003, 0.05), Lane.BULK: (0.01, 0.1), Lane.BALANCE: (0.1, 1.0)}


class Cause(NamedTuple):
    trigger: str
    at: float


class KeyedHeap(Generic[K]):
    """Keys in order of a value, each at most once."""

    def __init__(self) -> None:
        self._entries: dict[K, tuple[Any, int, K]] = {}
        self._heap: list[tuple[Any, int, K]] = []
        self._arrivals = count()

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[K]:
        return iter(self._entries)

    def put(self, key: K, value: Any) -> None:
        entry = self._entries[key] = value, next(self._arrivals), key
        heapq.heappush(self._heap, entry)
        self._compact()

    def value(self, key: K) -> Any:
        return self._entries[key][0]

    def discard(self, key: K) -> None:
        if self._entries.pop(key, None):
            self._compact()

    def first(self, default: Any = math.inf) -> Any:
        """The smallest value."""
        heap = self._heap
        while heap and self._entries.get(heap[0][2]) is not heap[0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else default

    def pop(self) -> K:
        self.first()
        key = heapq.heappop(self._heap)[2]
        del self._entries[key]
        return key

    def pop_until(self, now: float) -> Iterator[tuple[K, float]]:
        while (at := self.first()) <= now:
            yield self.pop(), at

    def _compact(self) -> None:
        if len(self._heap) > 2 * len(self._entries) + 64:
            self._heap = sorted(self._entries.values())


@dataclass(slots=True)
class _Waiting:
    lane: Lane
    cause: Cause
    latest: float


class WorkQueue(Generic[K]):
    """A key waits in one lane, however often it is touched."""

    def __init__(self) -> None:
        self._waiting: dict[K, _Waiting] = {}
        self._lanes: dict[Lane, KeyedHeap[K]] = {lane: KeyedHeap() for lane in Lane}

    def __len__(self) -> int:
        return len(self._waiting)

    def touch(self, key: K, lane: Lane, cause: Cause, now: float, not_before: float = 0.0) -> None:
        waiting = self._waiting.get(key)
        if waiting is None or lane < waiting.lane:
            self.discard(key)
            waiting = self._waiting[key] = _Waiting(lane, cause, now + DEBOUNCE[lane][1])
        elif now >= waiting.latest or lane > waiting.lane:
            return
        due = min(now + DEBOUNCE[lane][0], waiting.latest)
        self._lanes[lane].put(key, max(due, not_before))

    def put_now(self, key: K, lane: Lane, cause: Cause, now: float) -> None:
        """Due at once, behind what is due already."""
        waiting = self._waiting.setdefault(key, _Waiting(lane, cause, now))
        waiting.latest = now
        self._lanes[waiting.lane].put(key, now)

    def discard(self, key: K) -> None:
        if waiting := self._waiting.pop(key, None):
            self._lanes[waiting.lane].discard(key)

    def due(self, lane: Lane) -> float:
        due: float = self._lanes[lane].first()
        return due

    def pop(self, lane: Lane) -> tuple[K, Cause]:
        key = self._lanes[lane].pop()
        return key, self._waiting.pop(key).cause
