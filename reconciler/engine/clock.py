"""The time of day, without its jumps."""

import time

TOLERANCE = 3.0  # The Date header is cut to the second, and spends time in transit.
SLEW = 0.05

_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class SteadyClock:
    """Set once, then it only runs. A wall clock that leaps a day must not age every pod by a day."""

    def __init__(self) -> None:
        self._offset = time.time() - time.clock_gettime(_STEADY)
        self._followed_at: float | None = None

    def now(self) -> float:
        return time.clock_gettime(_STEADY) + self._offset

    def follow(self, server_now: float) -> None:
        """Ages are measured against the API server's timestamps: take its time at first, then drift to it."""
        steady = time.clock_gettime(_STEADY)
        error = server_now - self.now()
        if abs(error) > TOLERANCE:
            most = abs(error) if self._followed_at is None else (steady - self._followed_at) * SLEW
            self._offset += max(-most, min(most, error))
        self._followed_at = steady
