"""Notices when the event loop stalls, or the whole process is frozen."""

import time
from collections.abc import Callable

import anyio

from reconciler.controller.wakeup import until_tick

PERIOD = 0.5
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
            await anyio.sleep(wait := until_tick(PERIOD))
            passed = time.monotonic() - self._ran_at
            self._on_lag(passed - wait)
            if passed >= FROZEN_AFTER:
                self._caught_up_at = time.monotonic() + CATCH_UP_SECONDS
