"""The time of day, without its jumps."""

import time

TOLERANCE = 3.0  # The Date header is cut to the second, and spends time in transit.
SLEW = 0.05


# Linux's monotonic clock stops while the machine is suspended. Elsewhere there is no other.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def uptime() -> float:
    """Seconds since some fixed moment, by a clock that neither jumps nor stops."""
    return time.clock_gettime(_STEADY)


class SteadyClock:
    """A clock that is set once, and then only runs. A leap of the wall clock must not age pods."""

    def __init__(self) -> None:
        self._offset = time.time() - uptime()
        self._followed_at: float | None = None

    def now(self) -> float:
        return uptime() + self._offset

    def follow(self, server_now: float | None) -> None:
        """Ages are measured against the API server's timestamps: take its time at first, then drift to it."""
        if server_now is None:
            return
        steady = uptime()
        error = server_now - self.now()
        if abs(error) > TOLERANCE:
            most = abs(error) if self._followed_at is None else (steady - self._followed_at) * SLEW
            self._offset += max(-most, min(most, error))
        self._followed_at = steady
