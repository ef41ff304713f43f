"""Ways to slow down: a rate limit, a back-off, and sharing the event loop."""

import random
import time
from collections.abc import Callable

import anyio
import anyio.lowlevel

from reconciler.kube.errors import ApiError

_FIRST_WAIT = 0.1
_LONGEST_WAIT = 2.0  # It is short, because nothing is enforced until the next attempt succeeds.
_LONGEST_RETRY_AFTER = 60.0
_SLICE_SECONDS = 0.004
_LONG_OVERRUN = 0.015
_PATIENCE_SECONDS = 5.0
_RESERVED_PART = 4  # Requests that can wait leave one in this many tokens of the burst to the others.


class TokenBucket:
    """A rate limit that serves callers in order. As in client-go, a rate of zero or less means none."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._per_second = per_second
        self._burst = max(burst, 1)
        self._tokens = float(self._burst)  # It is negative while callers wait.
        self._counted_at = time.monotonic()

    async def take(self) -> None:
        if self._per_second <= 0:
            return
        self._refill()
        self._tokens -= 1
        if self._tokens < 0:
            try:
                await anyio.sleep(-self._tokens / self._per_second)
            except anyio.get_cancelled_exc_class():
                self._tokens += 1
                raise

    async def take_spare(self) -> None:
        """Take a token that no caller of `take` waits for, and leave them a part of the burst."""
        if self._per_second <= 0:
            return
        self._refill()
        while (lacking := 1 + self._burst // _RESERVED_PART - self._tokens) > 0:
            await anyio.sleep(lacking / self._per_second)
            self._refill()
        self._tokens -= 1

    def _refill(self) -> None:
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * self._per_second)
        self._counted_at = now


class RetryDelay:
    """A wait between tries that doubles with each failure."""

    def __init__(self) -> None:
        self.failures = 0

    def reset(self) -> None:
        self.failures = 0

    async def wait(self, error: ApiError) -> None:
        ours = min(_FIRST_WAIT * 2 ** min(self.failures, 10), _LONGEST_WAIT) * random.uniform(0.75, 1)
        self.failures += 1
        await anyio.sleep(max(ours, min(error.retry_after or 0, _LONGEST_RETRY_AFTER)))


class TimeSlice:
    """A bound on how long a loop runs before other tasks do. When it is `over`, await `checkpoint`."""

    def __init__(self) -> None:
        self._ends = time.monotonic() + _SLICE_SECONDS

    @property
    def over(self) -> bool:
        return time.monotonic() > self._ends

    async def checkpoint(self) -> None:
        if time.monotonic() > self._ends + _LONG_OVERRUN:
            # A timer's task needs two turns of the loop. Given only one, it would wait for three long steps.
            await anyio.sleep(0.001)
        else:
            await anyio.lowlevel.checkpoint()
        self._ends = time.monotonic() + _SLICE_SECONDS


class PatientTimeSlice(TimeSlice):
    """A time slice whose checkpoint waits while more urgent work is under way, for a few seconds in all."""

    def __init__(self, must_wait: Callable[[], bool]) -> None:
        super().__init__()
        self._must_wait, self._patience = must_wait, _PATIENCE_SECONDS

    async def checkpoint(self) -> None:
        began = time.monotonic()
        while self._must_wait() and time.monotonic() < began + self._patience:
            await anyio.sleep(2 * _SLICE_SECONDS)
        self._patience -= time.monotonic() - began
        await super().checkpoint()
