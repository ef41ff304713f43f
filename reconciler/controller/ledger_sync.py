"""Reads the ledger on taking charge, and writes it as the guards' state changes."""

from collections.abc import Callable

import anyio
import structlog

from reconciler.controller.usage_memory import UsageMemory
from reconciler.controller.wakeup import until_tick
from reconciler.disruption import ledger
from reconciler.engine.engine import Engine
from reconciler.kube.errors import ApiError
from reconciler.kube.ledger import LedgerConflict, LedgerForbidden, LedgerStore
from reconciler.kube.refusals import Refusals

log = structlog.get_logger()

SAVE_EVERY = 0.5
ASK_AGAIN_AFTER = 30.0


class LedgerSync:
    """The link between the engine's guard state and the ledger's ConfigMap."""

    def __init__(self, store: LedgerStore, engine: Engine, usage: UsageMemory) -> None:
        self._store, self._engine, self._usage = store, engine, usage
        self.forbidden: str | None = None  # Without the permission, we go on without a ledger.
        self._ask_again_at = 0.0
        self._saved = self._encode()
        self._lock = anyio.Lock()
        self._failing = False
        self._refusals = Refusals()

    async def probe(self) -> None:
        """Try to read the ledger, so that a standby warns of a missing permission before it leads."""
        if self._refusals.has_answer:
            return
        async with self._lock:
            if self._refusals.has_answer:  # A read that was under way has brought it.
                return
            try:
                await self._store.load()
                self._refusals.allowed()
            except LedgerForbidden as error:
                self._do_without(error)
            except ApiError:
                pass  # If the fault lasts, `load` reports it.

    async def load(self) -> None:
        """Merge the stored ledger. Raises ApiError, since starting without it would reset the limits."""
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
                self._failing = True
                self._refusals.interrupted()
                return str(error)
            self._saved, self.forbidden, self._failing = text, None, False
            self._refusals.allowed()
            return None

    async def run(self, in_charge: Callable[[], bool]) -> None:
        while True:
            await anyio.sleep(until_tick(SAVE_EVERY))
            if in_charge():
                await self.save()

    async def _load(self) -> None:
        engine = self._engine
        text = await self._store.load()
        self._refusals.allowed()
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
        """Go on without a ledger, unless the refusal is too new to count. Returns whether we do."""
        if not (self.forbidden or self._refusals.refused()):
            return False
        self.forbidden, self._ask_again_at = str(error), self._engine.now() + ASK_AGAIN_AFTER
        return True
