"""The debounced work queue."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, TypeVar

from reconciler.cluster.indexes import count
from reconciler.cluster.keyed_heap import KeyedHeap
from reconciler.disruption.command import Cause

K = TypeVar("K", bound=Hashable)


class Lane(IntEnum):
    """A class of work. The lower, the more urgent."""

    FRESH = 0  # A change has just asked for this enforcement.
    BULK = 1  # This enforcement comes from a full review, a timer or a lifted hold.
    TEAM_FRESH = 2  # Teams' policies come later, since the administrator does not control their cost.
    TEAM_BULK = 3
    BALANCE = 4
    TRIAL = 5  # All work of profiles on trial comes last.

    @property
    def is_fresh(self) -> bool:
        return self is Lane.FRESH or self is Lane.TEAM_FRESH


# A key must be quiet for the first time, but waits no longer than the second after its first touch.
DEBOUNCE = {
    Lane.FRESH: (0.003, 0.05),
    Lane.BULK: (0.01, 0.1),
    Lane.TEAM_FRESH: (0.01, 0.05),
    Lane.TEAM_BULK: (0.01, 0.1),
    Lane.BALANCE: (0.1, 1.0),
    Lane.TRIAL: (0.1, 1.0),
}


@dataclass(slots=True)
class _Waiting:
    """A key's entry in the queue."""

    lane: Lane
    cause: Cause
    latest: float  # Further touches cannot put it off beyond this.


class WorkQueue(Generic[K]):
    """The keys that wait for a review. Each is in one lane, however often it is touched."""

    def __init__(self, owner: Callable[[K], Hashable] = lambda key: None) -> None:
        self._owner = owner
        self._touched_at = self._burst_began = -math.inf  # Both are about the fresh lane.
        self._by_owner: dict[tuple[Hashable, Lane], int] = {}
        self._waiting: dict[K, _Waiting] = {}
        self._lanes: dict[Lane, KeyedHeap[K, float]] = {lane: KeyedHeap() for lane in Lane}

    def __len__(self) -> int:
        return len(self._waiting)

    def __iter__(self) -> Iterator[K]:
        return iter(self._waiting)

    def touch(self, key: K, lane: Lane, cause: Cause, now: float, not_before: float = 0.0) -> None:
        waiting = self._waiting.get(key)
        if waiting is None or lane < waiting.lane:
            self.discard(key)
            waiting = self._add(key, _Waiting(lane, cause, now + DEBOUNCE[lane][1]))
        elif now >= waiting.latest or lane > waiting.lane:
            return
        due = min(now + DEBOUNCE[lane][0], waiting.latest)
        if lane is Lane.FRESH:
            # The first change after a calm does not wait. It may touch several keys, all at the same time.
            if now > self._touched_at + DEBOUNCE[lane][1]:
                self._burst_began = now
            self._touched_at, due = now, now if now == self._burst_began else due
        self._lanes[lane].put(key, max(due, not_before))

    def put_now(self, key: K, lane: Lane, cause: Cause, now: float) -> None:
        """Due at once, behind what is due already."""
        waiting = self._waiting.get(key) or self._add(key, _Waiting(lane, cause, now))
        waiting.latest = now
        self._lanes[waiting.lane].put(key, now)

    def discard(self, key: K) -> None:
        if waiting := self._waiting.pop(key, None):
            self._lanes[waiting.lane].discard(key)
            count(self._by_owner, (self._owner(key), waiting.lane), -1)

    def due(self, lane: Lane) -> float:
        return self._lanes[lane].first(math.inf)

    def pop(self, lane: Lane) -> tuple[K, Cause]:
        key = self._lanes[lane].pop()
        count(self._by_owner, (self._owner(key), lane), -1)
        return key, self._waiting.pop(key).cause

    def has_keys_of(self, owner: Hashable, lane: Lane) -> bool:
        return (owner, lane) in self._by_owner

    def _add(self, key: K, waiting: _Waiting) -> _Waiting:
        self._waiting[key] = waiting
        count(self._by_owner, (self._owner(key), waiting.lane), 1)
        return waiting
