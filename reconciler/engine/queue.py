"""The debounced work queue. What the places mean, and which is served when, is up to scheduler.py."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from reconciler.cluster.indexes import count
from reconciler.cluster.keyed_heap import KeyedHeap
from reconciler.disruption.command import Cause
from reconciler.disruption.instance import ScopeKey, StrategyInstance

P = TypeVar("P", bound=tuple[int, ...])  # The lower a place, the more urgent.


class Debounce(NamedTuple):
    """How long a key must be quiet, and the longest that it waits after its first touch."""

    quiet: float
    ceiling: float


@dataclass(slots=True)
class _Waiting(Generic[P]):
    """A key's entry in the queue."""

    place: P
    cause: Cause
    latest: float  # Further touches cannot put it off beyond this.


class WorkQueue(Generic[P]):
    """The keys that wait for a review. Each is in one place, however often it is touched."""

    def __init__(self) -> None:
        self._waiting: dict[ScopeKey, _Waiting[P]] = {}
        self._places: dict[P, KeyedHeap[ScopeKey, float]] = {}
        self._by_instance: dict[tuple[StrategyInstance, P], int] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def __iter__(self) -> Iterator[ScopeKey]:
        return iter(self._waiting)

    def touch(
        self, key: ScopeKey, place: P, cause: Cause, now: float, debounce: Debounce, not_before: float = 0.0
    ) -> None:
        waiting = self._waiting.get(key)
        if waiting is None or place < waiting.place:
            self.discard(key)
            waiting = self._add(key, _Waiting(place, cause, now + debounce.ceiling))
        elif now >= waiting.latest or place > waiting.place:
            return
        self._places[place].put(key, max(min(now + debounce.quiet, waiting.latest), not_before))

    def put_now(self, key: ScopeKey, place: P, cause: Cause, now: float) -> None:
        """Due at once, behind what is due already."""
        waiting = self._waiting.get(key) or self._add(key, _Waiting(place, cause, now))
        waiting.latest = now
        self._places[waiting.place].put(key, now)

    def discard(self, key: ScopeKey) -> None:
        if waiting := self._waiting.pop(key, None):
            self._places[waiting.place].discard(key)
            count(self._by_instance, (key.instance, waiting.place), -1)

    def due(self) -> dict[P, float]:
        """When the first key is due, in each place that has one."""
        return {place: keys.first(math.inf) for place, keys in self._places.items() if keys}

    def pop(self, place: P) -> tuple[ScopeKey, Cause]:
        key = self._places[place].pop()
        count(self._by_instance, (key.instance, place), -1)
        return key, self._waiting.pop(key).cause

    def has_keys_of(self, instance: StrategyInstance, place: P) -> bool:
        return (instance, place) in self._by_instance

    def _add(self, key: ScopeKey, waiting: _Waiting[P]) -> _Waiting[P]:
        self._waiting[key] = waiting
        if waiting.place not in self._places:
            self._places[waiting.place] = KeyedHeap()
        count(self._by_instance, (key.instance, waiting.place), 1)
        return waiting
