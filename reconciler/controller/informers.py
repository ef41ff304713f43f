"""Keeps the store in step with the cluster, and knows when it is not."""

from collections.abc import Callable
from functools import partial

import structlog
from anyio.abc import TaskGroup

from reconciler.cluster.store import Store
from reconciler.kube import resources
from reconciler.kube.client import Client
from reconciler.kube.watch import Sink, Watch, WatchState
from reconciler.wire.intake import Intake

log = structlog.get_logger()

STORED = (
    *(resources.NODES, resources.NAMESPACES, resources.PODS, resources.BUDGETS),
    *(resources.CLAIMS, resources.VOLUMES, resources.PRIORITY_CLASSES),
)
WITHOUT = {
    resources.BUDGETS: "holding pods for their PDBs before asking (PodsWithoutPDB protects all)",
    resources.CLAIMS: "volume zones in placement, and protectedStorageClasses (every claim protects)",
    resources.VOLUMES: "volume zones in placement",
    resources.PRIORITY_CLASSES: "priorityThreshold by name",
    resources.POLICIES: "DeschedulingPolicy resources",
}


class Informers:
    def __init__(
        self,
        client: Client,
        store: Store,
        policies: Sink,
        on_state: Callable[[], None],
        on_restart: Callable[[str, str], None],
    ) -> None:
        self._store, self._on_state = store, on_state
        self.intakes = {resource: Intake(store, resource.kind) for resource in STORED}
        sinks: dict[resources.Resource, Sink] = {**self.intakes, resources.POLICIES: policies}
        self.watches: list[Watch] = []
        for resource, sink in sinks.items():
            restarted = partial(on_restart, resource.plural)
            self.watches.append(Watch(client, resource, sink, self._state_changed, restarted))
        self.unsynced_reason: str | None = "the watches have not started"

    def start(self, tasks: TaskGroup) -> None:
        for watch in self.watches:
            tasks.start_soon(watch.run)
        self._state_changed()

    def checks_off(self) -> dict[str, str]:
        """Each check that a missing permission turns off, and what would turn it on."""
        off = (watch for watch in self.watches if watch.state is WatchState.UNAVAILABLE and watch.forbidden)
        return {WITHOUT[watch.resource]: watch.problem for watch in off}

    def _state_changed(self) -> None:
        states = {watch: watch.state for watch in self.watches}
        self._store.unavailable = {
            w.resource.kind for w, state in states.items() if state is WatchState.UNAVAILABLE
        }
        behind = (w for w, state in states.items() if state in (WatchState.LOADING, WatchState.BROKEN))
        self.unsynced_reason = next(
            (watch.problem or f"loading {watch.resource.plural}" for watch in behind), None
        )
        self._on_state()
