"""Confirms by direct reads that there is no pause, since a silent watch would hide one."""

import math
import time

import anyio

from reconciler.engine.engine import Engine
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.pause import READ_VALID_FOR, fetch_namespace
from reconciler.model.objects import Pause

# This is less than READ_VALID_FOR, so that an eviction finds a valid read and need not wait.
READ_EVERY = 3.0


class PauseCheck:
    """The latest direct read of the Lease's namespace. No move may start unless it `passes`."""

    def __init__(self, client: Client, engine: Engine) -> None:
        self._client, self._engine, self._name = client, engine, engine.options.lease_namespace
        self._lock = anyio.Lock(fast_acquire=True)
        self._pause: Pause | None = None
        self._valid_until = self._last_try_began = -math.inf  # Both are in time.monotonic().
        self._error = ""

    def passes(self) -> bool:
        """Whether a read that began less than READ_VALID_FOR ago showed no pause in force."""
        return time.monotonic() < self._valid_until and not self._is_paused()

    async def objection(self) -> str | None:
        """Why no move may start, if none may. It reads again only if the latest read does not pass."""
        asked = time.monotonic()
        if not self.passes():
            async with self._lock:
                # Callers that wait together share one read.
                if not self.passes() and self._last_try_began < asked:
                    await self._read()
        if self.passes():
            return None
        if self._is_paused():
            return f"the namespace {self._name} showed a pause when it was last read"
        why = self._error or "the reply came too late"
        return f"the namespace {self._name} could not be read to rule out a pause: {why}"

    async def run(self) -> None:
        while True:
            async with self._lock:
                await self._read()
            await anyio.sleep(max(0.0, self._last_try_began + READ_EVERY - time.monotonic()))

    def _is_paused(self) -> bool:
        return self._pause is not None and self._pause.in_force(self._engine.now())

    async def _read(self) -> None:
        namespaces = self._engine.store.namespaces
        watched = namespaces.get(self._name)
        self._last_try_began = time.monotonic()
        try:
            namespace = await fetch_namespace(self._client, self._name)
        except ApiError as error:
            self._error = str(error)
            return
        self._pause, self._error = namespace.pause if namespace else None, ""
        self._valid_until = self._last_try_began + READ_VALID_FOR
        # The guards, the log and the status page follow the store, so they learn what the watch has missed.
        # If the watch has reported a change during the read, its record may be the newer one.
        if watched and namespaces.get(self._name) is watched and watched.pause != self._pause:
            namespaces.put(self._name, namespace)
