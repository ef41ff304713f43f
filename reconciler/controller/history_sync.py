"""Reads the history on taking charge, and writes it as it grows. No eviction ever waits for this.

The record is too large to write for each eviction. So what it lacks goes at once into a second, small
ConfigMap of the same format, where the successor of a killed leader finds it.
"""

import base64
from collections.abc import Awaitable, Callable

import anyio
import structlog

from reconciler.controller.history import History
from reconciler.controller.policy_file import PolicyFile
from reconciler.controller.savings import Savings
from reconciler.controller.wakeup import Wakeup, until_tick
from reconciler.engine.engine import Engine
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.ledger import HistoryStore, LedgerConflict, LedgerForbidden, rules_needed
from reconciler.kube.refusals import Refusals
from reconciler.report import history
from reconciler.report.history import Stored

log = structlog.get_logger()

SAVE_EVERY = 0.5
# etcd keeps every version until it compacts, so a large record is written less often.
BYTES_A_SECOND = 120_000
ASK_AGAIN_AFTER = 30.0


class _ConfigMap:
    """One of the history's two ConfigMaps, with the state of our writes to it."""

    def __init__(self, store: HistoryStore, merge: Callable[[Stored], None]) -> None:
        self._store, self._merge = store, merge
        self.is_loaded = self.failing = self.forbidden = False
        self.refused = False  # The last attempt was refused. It is `forbidden` only once that has lasted.
        self.written: object = None  # It is what was last written, in any form that can be compared.
        self.bytes_sent = 0
        self._refusals = Refusals(has_answer=True)  # Nothing waits for us, so we doubt the first too.
        self._lock = anyio.Lock()

    async def write(self, data: bytes, state: object) -> None:
        self.written = None  # A write that fails may have been applied.
        self.bytes_sent += len(data)
        await self._store.save(base64.b64encode(data).decode())
        self.written = state

    async def attempt(self, save: Callable[[], Awaitable[None]]) -> None:
        """Call `save`, after merging what another leader has written. A failure is noted, and not raised."""
        async with self._lock:
            self.refused = False
            try:
                try:
                    await self._load()
                    await save()
                except LedgerConflict:
                    self.is_loaded = False
                    await self._load()
                    await save()
            except LedgerForbidden:
                self.forbidden, self.failing, self.refused = self._refusals.refused(), True, True
            except (ApiError, LedgerConflict) as error:
                if not self.failing:
                    log.warning("Cannot write the history", error=str(error))
                self.failing = True
            else:
                self.forbidden = self.failing = False
                self._refusals.allowed()

    async def _load(self) -> None:
        if self.is_loaded:
            return
        text = await self._store.load()
        self.is_loaded, self.written = True, None
        try:
            self._merge(history.decode(base64.b64decode(text)) if text else Stored([], None))
        except history.HistoryError as error:
            log.warning("Starting the history afresh", why=str(error))


class HistorySync:
    """The link between the history in memory and its ConfigMaps."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        lease: str,
        kept: History,
        savings: Savings,
        engine: Engine,
        policy_file: PolicyFile,
    ) -> None:
        self._history, self._savings, self._engine, self._policy_file = kept, savings, engine, policy_file
        record, pending = f"{lease}-history", f"{lease}-history-pending"
        self.needs = rules_needed("history", namespace, record, pending)
        self._record = _ConfigMap(HistoryStore(client, namespace, record), self._merge_record)
        self._pending = _ConfigMap(
            HistoryStore(client, namespace, pending),
            lambda stored: kept.adopt(stored.moves, engine.store, engine.accounting.cluster),
        )
        self.evicting = Wakeup()

    @property
    def forbidden(self) -> bool:
        return self._record.forbidden or self._pending.forbidden

    @property
    def works(self) -> bool:
        return self._record.is_loaded and not self._record.failing

    async def run(self, in_charge: Callable[[], bool]) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_pending, in_charge)
            while True:
                before = self._record.bytes_sent
                if in_charge():
                    await self._attempt_record()
                    self.evicting.set()
                else:
                    self._record.is_loaded = self._pending.is_loaded = False
                sent = self._record.bytes_sent - before
                rest = max(SAVE_EVERY, sent / BYTES_A_SECOND) if sent else until_tick(SAVE_EVERY)
                await anyio.sleep(ASK_AGAIN_AFTER if self._record.forbidden else rest)

    async def save(self) -> None:
        await self._attempt_record()
        if self._record.is_loaded:
            await self._pending.attempt(self._save_pending)
            await self._record.attempt(self._save_record)  # The pending one may have added moves.

    async def _keep_pending(self, in_charge: Callable[[], bool]) -> None:
        while True:
            await self.evicting.wait()
            if in_charge() and not self._record.is_loaded and not self._record.failing:
                await self._record.attempt(self._save_record)
            # Only the record tells which of an earlier leader's pending moves are missing.
            if in_charge() and self._record.is_loaded:
                await self._pending.attempt(self._save_pending)
                if self._pending.failing:
                    await anyio.sleep(ASK_AGAIN_AFTER if self._pending.forbidden else SAVE_EVERY)

    def _merge_record(self, stored: Stored) -> None:
        self._history.merge(stored.moves)
        self._savings.merge(stored.removed)

    async def _attempt_record(self) -> None:
        self._savings.catch_up()
        await self._record.attempt(self._save_record)
        if self._record.refused:  # The log and the metrics need no permission.
            self._savings.count(self._savings.removed())
            self._savings.forget_counted()

    async def _save_record(self) -> None:
        kept, savings, accounting = self._history, self._savings, self._engine.accounting
        if self._pending.is_loaded or self._pending.failing:  # It may have outcomes that the record lacks.
            kept.catch_up(accounting.replacements, accounting.cluster)
        if (state := (kept.version, savings.version, self._policy_file.version)) != self._record.written:
            stored = Stored(kept.moves(), self._policy_file.text_to_share, savings.removed())
            await self._record.write(await anyio.to_thread.run_sync(history.encode, stored), state)
            kept.saved(stored.moves)
            savings.count(stored.removed)
        savings.forget_counted()

    async def _save_pending(self) -> None:
        moves = self._history.pending(self._engine.tracker.evicting(), self._engine.now())
        if (state := {(move.uid, move.why) for move in moves}) != self._pending.written:
            await self._pending.write(history.encode(Stored(moves, None)), state)
