"""Turns an exception of our own, raised while a pod was judged, into a hold on that pod."""

import traceback
from collections.abc import Container

import structlog

from reconciler.cluster.wakeups import Until
from reconciler.guards.holds import Hold

log = structlog.get_logger()

GUARD = "fault"
RETRY_AFTER = 10.0
MOST_KEPT = 20


class Faults:
    """The exceptions that judging pods has raised. Each line of code that raises is logged once."""

    def __init__(self) -> None:
        self.logged: dict[tuple[str, int], str] = {}  # The key is the file and line that raised.

    def hold(self, error: Exception, strategy_modules: Container[str], now: float) -> Hold:
        """The hold for this error. An error from the strategy's own code is raised again."""
        frames = list(traceback.walk_tb(error.__traceback__))
        if any(frame.f_globals.get("__name__") in strategy_modules for frame, _ in frames):
            raise error
        frame, line = frames[-1]
        place, what = (frame.f_code.co_filename, line), f"{type(error).__name__}: {str(error)[:200]}"
        if place not in self.logged and len(self.logged) < MOST_KEPT:
            self.logged[place] = what
            log.error("Cannot judge a pod", exc_info=error)
        why = f"it could not be judged, as our own code raised {what}"
        return Hold(GUARD, why, "the next try", (Until(now + RETRY_AFTER),))
