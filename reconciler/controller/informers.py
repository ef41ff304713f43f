"""Keeps the store in step with the cluster, and knows when it is not."""

from collections.abc import Callable
from functools import partial

from anyio.abc import TaskGroup

from reconciler.cluster.store import Store
from reconciler.kube.client import Client
from reconciler.kube.watch import Watch, WatchState
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import KINDS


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

    def start(self, tasks: TaskGroup) -> None:
        for watch in self._watches:
            tasks.start_soon(watch.run)
        self._state_changed()

    def checks_off(self) -> dict[str, str]:
        """Each check that a missing permission turns off, and what would turn it on."""
        off = (watch for watch in self._watches if watch.state is WatchState.UNAVAILABLE and watch.forbidden)
        return {watch.resource.off_without: watch.problem for watch in off}

    def _state_changed(self) -> None:
        for watch in self._watches:
            watch.resource.table(self._store).set_available(watch.state is not WatchState.UNAVAILABLE)
        behind = [watch for watch in self._watches if watch.state in (WatchState.LOADING, WatchState.BROKEN)]
        self.unsynced_reason = next(
            (each.problem or f"loading {each.resource.plural}" for each in behind), None
        )
        self._on_state()
