"""Lets pods' events gather while they change nothing. Handling five at once costs little more than one."""

from collections.abc import Callable

from reconciler.cluster.store import Store
from reconciler.controller.wakeup import Wakeup

GATHER_FOR = 0.1


class PodBatching:
    """A wait between two reads of the pods' watch. Any work ends it, so no eviction misses an event."""

    def __init__(self, store: Store, is_idle: Callable[[], bool]) -> None:
        self._pods, self._is_idle = store.pods, is_idle
        self._version = self._pods.version
        self.wakeup = Wakeup()

    async def wait(self) -> None:
        """Wait, unless the last events have changed a pod or an eviction is under way."""
        before, self._version = self._version, self._pods.version
        if before == self._version and self._is_idle():
            await self.wakeup.wait(GATHER_FOR)
