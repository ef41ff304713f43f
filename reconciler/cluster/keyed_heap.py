"""A priority queue whose entries can be moved and removed."""

import heapq
from collections.abc import Hashable, Iterator
from itertools import count
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", float, tuple[Any, ...])


class KeyedHeap(Generic[K, V]):
    """A heap of keys in order of their values. Each key is in it at most once."""

    def __init__(self) -> None:
        self._entries: dict[K, tuple[V, int, K]] = {}
        self._heap: list[tuple[V, int, K]] = []
        self._arrivals = count()

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[K]:
        return iter(self._entries)

    def put(self, key: K, value: V) -> None:
        entry = self._entries[key] = value, next(self._arrivals), key
        heapq.heappush(self._heap, entry)
        self._compact()

    def value(self, key: K) -> V:
        return self._entries[key][0]

    def discard(self, key: K) -> None:
        if self._entries.pop(key, None):
            self._compact()

    def first(self, default: V) -> V:
        """The smallest value."""
        self._skip_outdated()
        return self._heap[0][0] if self._heap else default

    def pop(self) -> K:
        self._skip_outdated()
        key = heapq.heappop(self._heap)[2]
        self.discard(key)
        return key

    def pop_until(self, limit: V) -> Iterator[tuple[K, V]]:
        while self._entries and (value := self.first(limit)) <= limit:
            yield self.pop(), value

    def _skip_outdated(self) -> None:
        heap = self._heap
        while heap and self._entries.get(heap[0][2]) is not heap[0]:
            heapq.heappop(heap)

    def _compact(self) -> None:
        if not self._entries or len(self._heap) > 2 * len(self._entries) + 64:
            self._heap = sorted(self._entries.values())
