"""Lets pod events gather while nothing is being decided. In batches they cost a quarter less CPU."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio

LONGEST = 0.1


class Rest:
    """No decision may be made while `resting`: what has arrived may protect a pod."""

    def __init__(self, idle: Callable[[], bool]) -> None:
        self._idle = idle
        self._events: tuple[anyio.Event, anyio.Event] | None = None

    @property
    def resting(self) -> bool:
        return self._events is not None

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        """Waits if idle. The block reads what has gathered, and still counts as rest."""
        if not self._idle():
            yield
            return
        woken, caught_up = self._events = anyio.Event(), anyio.Event()
        try:
            with anyio.move_on_after(LONGEST):
                await woken.wait()
            yield
        finally:
            self._events = None
            caught_up.set()

    async def end(self) -> None:
        """Returns once what has gathered is in the store."""
        if self._events:
            woken, caught_up = self._events
            woken.set()
            await caught_up.wait()
