"""Hands changes to their handlers, one at a time and in order."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from reconciler.cluster.changes import Change


class ChangeQueue:
    """The changes that have yet to be handled.

    It is empty between calls from outside, so a handler sees the watches' records as they were right
    after the change. A change that a handler causes waits until the present one is done.
    """

    def __init__(self) -> None:
        self.handlers: list[Callable[[Change], None]] = []
        self._waiting: deque[Change] = deque()
        self._busy = False

    def publish(self, change: Change) -> None:
        if self.handlers:
            self._waiting.append(change)
            self._drain()

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Handle the block's changes when it ends, so that no handler sees it half done."""
        busy, self._busy = self._busy, True
        try:
            yield
        finally:
            self._busy = busy
        self._drain()

    def _drain(self) -> None:
        if self._busy:
            return
        self._busy = True
        try:
            while self._waiting:
                change = self._waiting.popleft()
                for handle in self.handlers:
                    handle(change)
        finally:
            self._busy = False
