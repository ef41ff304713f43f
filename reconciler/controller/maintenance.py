"""The controller's small periodic jobs. None of them reviews a pod."""

from collections.abc import Callable

import anyio
import structlog

from reconciler.controller.history_sync import HistorySync
from reconciler.controller.informers import Informers
from reconciler.controller.ledger_sync import LedgerSync
from reconciler.controller.permissions import Permissions
from reconciler.controller.telemetry import Telemetry
from reconciler.engine.engine import Engine
from reconciler.server.metrics import Metrics

log = structlog.get_logger()

HOLD_EVENTS_A_SECOND = 10
PRUNE_EVERY = 30


class Maintenance:
    """The task that warns of missing permissions, announces lasting holds, and prunes caches and series."""

    def __init__(
        self,
        engine: Engine,
        informers: Informers,
        ledger_sync: LedgerSync | None,
        history_sync: HistorySync | None,
        permissions: Permissions | None,
        telemetry: Telemetry,
        metrics: Metrics,
    ) -> None:
        self._engine, self._informers, self._ledger_sync = engine, informers, ledger_sync
        self._telemetry, self._metrics = telemetry, metrics
        self._permissions, self._history_sync = permissions, history_sync
        self._checks_off: set[str] = set()
        self._nodes: set[str] = set()
        self._namespaces: set[str] = set()

    async def run(self, sync_clock: Callable[[], None]) -> None:
        while True:
            for _ in range(PRUNE_EVERY):
                await anyio.sleep(1)
                sync_clock()
                if self._ledger_sync:
                    await self._ledger_sync.probe()
                if self._permissions:
                    await self._permissions.update()
                self.warn_of_checks_off()
                for held in self._engine.findings.take_lasting(self._engine.now(), HOLD_EVENTS_A_SECOND):
                    self._telemetry.lasting(held)
            self._prune()

    def checks_off(self) -> dict[str, str]:
        return self._informers.checks_off() | (self._permissions.checks_off() if self._permissions else {})

    def warn_of_checks_off(self) -> None:
        off = self.checks_off()
        if no_ledger := self._ledger_sync and self._ledger_sync.forbidden:
            off["limits and back-offs that survive a restart"] = no_ledger
        # The ledger is tried first, and by a standby too. One warning then covers both.
        if (history := self._history_sync) and (history.forbidden or (no_ledger and not history.works)):
            off["a history that outlasts Events"] = history.needs
        if new := {check: remedy for check, remedy in off.items() if check not in self._checks_off}:
            log.warning("Some checks are off for lack of permission", checks=new)
        self._checks_off = set(off)

    def _prune(self) -> None:
        store = self._engine.store
        self._engine.prune()
        for name in self._nodes - store.nodes.keys():
            self._metrics.forget_node(name)
        for name in self._namespaces - store.namespaces.keys():
            self._metrics.forget_namespace(name)
        self._nodes, self._namespaces = set(store.nodes), set(store.namespaces)
