"""Reads the ledger on taking charge, and writes it as the guards' state changes."""

import math
from collections.abc import Callable

import anyio
import structlog

from reconciler.controller.usage_memory import UsageMemory
from reconciler.disruption import ledger
from reconciler.engine.engine import Engine
from reconciler.kube.errors import ApiError
from reconciler.kube.ledger import LedgerConflict, LedgerForbidden, LedgerStore

log = structlog.get_logger()

SAVE_EVERY = 0.5
ASK_AGAIN_AFTER = 30.0
DOUBT_FOR = 3.0  # An API server that is starting forbids everything until it has read its roles.


class LedgerSync:
    """The link between the engine's guard state and the ledger's ConfigMap."""

    def __init__(self, store: LedgerStore, engine: Engine, usage: UsageMemory) -> None:
        self._store, self._engine, self._usage = store, engine, usage
        self.forbidden: str | None = None  # Without the permission, we go on without a ledger.
        self._ask_again_at = 0.0
        self._saved = self._encode()
        self._lock = anyio.Lock()
        self._failing = False
        self._was_readable = False
        self._refused_since = math.inf

    async def probe(self) -> None:
        """So that a standby learns of a missing permission before the day that it leads."""
        if self._was_readable or self.forbidden or self._lock.locked():
            return
        async with self._lock:
            try:
                await self._store.load()
                self._was_readable = True
            except LedgerForbidden as error:
                self._do_without(error)
            except ApiError:
                pass  # `load` will say, if it lasts.

    async def load(self) -> None:
        """Raises ApiError: to start without a ledger that may exist would reset the limits."""
        async with self._lock:
            try:
                await self._load()
                self.forbidden = None
            except LedgerForbidden as error:
                if not self._do_without(error):
                    raise ApiError(403, "Forbidden", str(error)) from None

    async def save(self) -> str | None:
        """Write the present state. Returns why that failed, if evictions should wait for it."""
        async with self._lock:
            now = self._engine.now()
            if self.forbidden and now < self._ask_again_at:
                return None
            if (text := self._encode()) == self._saved:
                return None
            try:
                try:
                    await self._store.save(text)
                except LedgerConflict as error:
                    await self._load()
                    return str(error)
            except LedgerForbidden as error:
                return None if self._do_without(error) else str(error)
            except ApiError as error:
                if not self._failing:
                    log.warning("Cannot write the ledger", error=str(error))
                self._failing, self._refused_since = True, math.inf
                return str(error)
            self._saved, self.forbidden, self._failing = text, None, False
            self._refused_since = math.inf
            return None

    async def run(self, in_charge: Callable[[], bool]) -> None:
        while True:
            await anyio.sleep(SAVE_EVERY)
            if in_charge():
                await self.save()

    async def _load(self) -> None:
        engine = self._engine
        text = await self._store.load()
        self._was_readable, self._refused_since = True, math.inf
        if text is None:
            log.warning("There is no ledger yet", effect="no earlier limits or back-offs are known")
            return
        if known := ledger.read(text):
            ledger.restore(engine.accounting, known, engine.now())
            self._usage.restore(known.usage, engine.now())
            self._saved = text
        else:
            self._saved = self._encode()  # It is left as it is until we have something of our own to write.

    def _encode(self) -> str:
        engine = self._engine
        queries = {query for each in engine.instances if (query := each.strategy.usage_query) is not None}
        usage = self._usage.rows(engine.accounting, queries)
        return ledger.encode(engine.accounting, engine.now(), usage)

    def _do_without(self, error: LedgerForbidden) -> bool:
        """False while a refusal is too new to be believed."""
        now = self._engine.now()
        self._refused_since = min(self._refused_since, now)
        if self._was_readable and not self.forbidden and now < self._refused_since + DOUBT_FOR:
            return False
        self.forbidden, self._ask_again_at = str(error), now + ASK_AGAIN_AFTER
        return True
