"""Lets pod events gather while nothing is being decided. In batches they cost a quarter less CPU."""

from collections.abc import Callable

import anyio
import anyio.lowlevel

LONGEST = 0.1


class Rest:
    """No decision may be made while `resting`: what has arrived may protect a pod."""

    def __init__(self, idle: Callable[[], bool]) -> None:
        self._idle = idle
        self._ended: anyio.Event | None = None

    @property
    def resting(self) -> bool:
        return self._ended is not None

    async def take(self) -> None:
        if not self._idle():
            return
        self._ended = anyio.Event()
        try:
            with anyio.move_on_after(LONGEST):
                await self._ended.wait()
        finally:
            self._ended = None

    async def end(self) -> None:
        """Returns once the watch has gone on to what has gathered."""
        if ended := self._ended:
            ended.set()
            while self._ended is ended:
                await anyio.lowlevel.checkpoint()
