"""Watches over the event loop itself: stalls, freezes, and the garbage collector's pauses."""

import gc
import time
from collections.abc import Callable

import anyio

PERIOD = 0.1
FROZEN_AFTER = 2.0
CATCH_UP_SECONDS = 1.0
SLOW_COLLECTION = 0.015


class LoopMonitor:
    def __init__(self, on_lag: Callable[[float], None]) -> None:
        self._on_lag = on_lag
        self._ran_at = time.monotonic()
        self._caught_up_at = 0.0
        self._collecting_since = 0.0

    @property
    def responsive(self) -> bool:
        """False just after a freeze: timers are due at once, but the watches have a backlog to read."""
        return self._caught_up_at <= time.monotonic() < self._ran_at + FROZEN_AFTER

    async def run(self) -> None:
        gc.callbacks.append(self._collected)
        try:
            while True:
                self._ran_at = time.monotonic()
                await anyio.sleep(PERIOD)
                lag = time.monotonic() - self._ran_at - PERIOD
                self._on_lag(lag)
                if lag + PERIOD >= FROZEN_AFTER:
                    self._caught_up_at = time.monotonic() + CATCH_UP_SECONDS
        finally:
            gc.callbacks.remove(self._collected)

    def _collected(self, phase: str, info: dict[str, int]) -> None:
        """Records hold no cycles, so survivors of a slow collection are left out of later ones.

        Reference counts still free them. Without this, each full collection would walk every pod.
        """
        if phase == "start":
            self._collecting_since = time.perf_counter()
        elif info["generation"] == 2 and time.perf_counter() - self._collecting_since > SLOW_COLLECTION:
            gc.freeze()
