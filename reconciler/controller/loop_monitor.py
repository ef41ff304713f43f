"""Notices when the event loop stalls, or the whole process is frozen."""

import time
from collections.abc import Callable

import anyio

PERIOD = 0.1
FROZEN_AFTER = 2.0
CATCH_UP_SECONDS = 1.0


class LoopMonitor:
    """A timer that measures how late it runs."""

    def __init__(self, on_lag: Callable[[float], None]) -> None:
        self._on_lag = on_lag
        self._ran_at = time.monotonic()
        self._caught_up_at = 0.0

    @property
    def responsive(self) -> bool:
        """Whether the loop has kept running. After a freeze, the watches first need to read their backlog."""
        return self._caught_up_at <= time.monotonic() < self._ran_at + FROZEN_AFTER

    async def run(self) -> None:
        while True:
            self._ran_at = time.monotonic()
            await anyio.sleep(PERIOD)
            lag = time.monotonic() - self._ran_at - PERIOD
            self._on_lag(lag)
            if lag + PERIOD >= FROZEN_AFTER:
                self._caught_up_at = time.monotonic() + CATCH_UP_SECONDS
