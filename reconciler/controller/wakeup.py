"""Lets one task wake another, and lets tasks that poll wake together."""

import time

import anyio


def until_tick(period: float) -> float:
    """The seconds until the clock next shows a multiple of the period.

    Waking an idle process costs more than most polls do, so the polls share these moments.
    """
    return period - time.monotonic() % period


class Wakeup:
    """An event that resets itself. If it is set while nobody waits, the next `wait` returns at once."""

    def __init__(self) -> None:
        self._event = anyio.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self, timeout: float | None = None) -> None:
        with anyio.move_on_after(timeout):
            await self._event.wait()
        if self._event.is_set():
            self._event = anyio.Event()
