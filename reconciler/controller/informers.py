"""Keeps the store in step with the cluster, and knows when it is not."""

from collections.abc import Callable
from functools import partial

import anyio
import structlog
from anyio.abc import TaskGroup

from reconciler.cluster.store import Store
from reconciler.kube.client import Client
from reconciler.kube.watch import Watch, WatchState
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import KINDS

log = structlog.get_logger()

OWNERS_STALL = 5.0  # At the start, we go on without the owners if their lists bring nothing for this long.
_BEHIND = WatchState.LOADING, WatchState.BROKEN


class Informers:
    """A watch for each kind, feeding its table of the store."""

    def __init__(
        self,
        client: Client,
        store: Store,
        on_state: Callable[[], None],
        on_restart: Callable[[str, str], None],
    ) -> None:
        self._store, self._on_state = store, on_state
        self.intakes = [Intake(store, kind) for kind in KINDS.values()]
        self._watches = [
            Watch(client, intake.kind, intake, self._state_changed, partial(on_restart, intake.kind.plural))
            for intake in self.intakes
        ]
        self.unsynced_reason: str | None = "the watches have not started"
        self._awaits_owners = True

    def start(self, tasks: TaskGroup) -> None:
        for watch in self._watches:
            tasks.start_soon(watch.run)
        tasks.start_soon(self._limit_wait_for_owners)
        self._state_changed()

    def checks_off(self) -> dict[str, str]:
        """Each check that a missing permission turns off, and what would turn it on."""
        off = (watch for watch in self._watches if watch.state is WatchState.UNAVAILABLE and watch.forbidden)
        return {watch.resource.off_without: watch.problem for watch in off}

    async def _limit_wait_for_owners(self) -> None:
        seen = None
        while self._awaits_owners:
            behind = [watch.resource for watch in self._behind()]
            before, seen = seen, sum(intake.events for intake in self.intakes if intake.kind in behind)
            if behind and seen == before and all(kind.inferable for kind in behind):
                log.warning(
                    "Going on without some owners, which are inferred from pods",
                    kinds=[kind.plural for kind in behind],
                )
                self._awaits_owners = False
                self._state_changed()
            await anyio.sleep(OWNERS_STALL)

    def _behind(self) -> list[Watch]:
        """The watches that must catch up before anything is decided."""
        return [
            watch
            for watch in self._watches
            if watch.state in _BEHIND and (self._awaits_owners or not watch.resource.inferable)
        ]

    def _state_changed(self) -> None:
        for watch in self._watches:
            kind, state = watch.resource, watch.state
            available = state is WatchState.SYNCED if kind.inferable else state is not WatchState.UNAVAILABLE
            kind.table(self._store).set_available(available)
            if kind.inferable:
                self._store.workloads[kind.name].set_behind(state in _BEHIND)
        behind = self._behind()
        self._awaits_owners = self._awaits_owners and bool(behind)
        self.unsynced_reason = next(
            (each.problem or f"loading {each.resource.plural}" for each in behind), None
        )
        self._on_state()
