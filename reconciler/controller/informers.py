"""Keeps the store in step with the cluster, and knows when it is not."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import anyio
import structlog
from anyio.abc import TaskGroup

from reconciler.cluster.store import Store
from reconciler.controller.batching import PodBatching
from reconciler.controller.wakeup import Wakeup
from reconciler.disruption.tracker import CommandTracker
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.missing_rules import checks_off
from reconciler.kube.ordering import PodOrder
from reconciler.kube.watch import Watch, WatchState
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import KINDS, PODS, AnyKind
from reconciler.wire.server_version import PLACEMENT_GROUPS, is_served, set_minor

log = structlog.get_logger()

# We go on without the kinds that we can spare once their lists have brought nothing this long. For disks and
# devices that is before the controller would call off every move.
OWNERS_STALL, STALL = 5.0, 3.0
VERSION_EVERY = 60.0
UNSYNCED_FOR_LONG = 5.0  # Moves are called off once the watches have not been current for this long.
SMALL_KINDS_FIRST = 3.0  # The relists of pods and owners wait this long at most for the other kinds.
_BEHIND = WatchState.LOADING, WatchState.BROKEN
_STILL_ENFORCING = "taints are still enforced for pods that need no destination"
_ONLY_ENFORCING = {
    WatchState.RELISTING: f"listing pods again ({_STILL_ENFORCING})",
    WatchState.UNCONFIRMED: f"confirming the cached list of pods ({_STILL_ENFORCING})",
}


class Informers:
    """A watch for each kind that the cluster's version serves, feeding its table of the store.

    With `reads_pods`, the caller can enforce while the pods are behind, by reading some through `pod_order`.
    """

    def __init__(
        self,
        client: Client,
        store: Store,
        on_state: Callable[[], None],
        on_restart: Callable[[str, str], None],
        reads_pods: bool = False,
        batching: PodBatching | None = None,
    ) -> None:
        self._client, self._store, self._batching = client, store, batching
        self._on_state, self._on_restart = on_state, on_restart
        self.intakes = [Intake(store, kind) for kind in KINDS.values()]
        self._watches: dict[AnyKind, Watch] = {}
        pods = next(each for each in self.intakes if each.kind is PODS)
        self.pod_order = PodOrder(store, pods) if reads_pods else None
        # The first says why the store is not current, and the second why nothing at all may be decided.
        self.unsynced_reason: str | None = "the watches have not started"
        self.blind_reason: str | None = self.unsynced_reason
        self._synced_at = time.monotonic()
        self._changed = anyio.Event()
        self._awaits_owners = True
        self._stalled: set[AnyKind] = set()  # These kinds count as unknown until their watches catch up.
        self._resumed = Wakeup()

    def start(self, tasks: TaskGroup) -> None:
        if self._client.kubernetes_minor is None:
            log.warning("The API server does not tell its version; allow get on the URL /version")
        self._apply_version(tasks)
        tasks.start_soon(self._follow_version, tasks)
        tasks.start_soon(self._limit_waits)

    def call_off_unseen_moves(self, tracker: CommandTracker) -> None:
        """Call off the moves that we can no longer see to their end."""
        if not self.unsynced_reason:
            self._synced_at = time.monotonic()
        elif time.monotonic() > self._synced_at + UNSYNCED_FOR_LONG:
            (tracker.expire_decisions if self.blind_reason else tracker.call_off_moves)(self.unsynced_reason)

    def checks_off(self) -> dict[str, str]:
        """Each check that a missing permission turns off, and what would turn it on."""
        return checks_off(self.forbidden())

    def forbidden(self) -> dict[AnyKind, str]:
        """The kinds that we may not read, each with the remedy."""
        unavailable = (
            (kind, each) for kind, each in self._watches.items() if each.state is WatchState.UNAVAILABLE
        )
        return {kind: watch.problem for kind, watch in unavailable if watch.forbidden}

    def _apply_version(self, tasks: TaskGroup) -> None:
        """Store the version that was read last, and start the watches that it newly serves."""
        minor = self._client.kubernetes_minor
        set_minor(self._store, minor)
        for intake in self.intakes:
            if (kind := intake.kind) not in self._watches and is_served(kind, minor):
                on_restart = partial(self._on_restart, kind.plural)
                sink = self.pod_order if kind is PODS and self.pod_order else intake
                self._watches[kind] = Watch(
                    self._client,
                    kind,
                    sink,
                    self._state_changed,
                    on_restart,
                    before_relist=self._wait_for_small_kinds if _is_large(kind) else None,
                    between_reads=self._batching.wait if kind is PODS and self._batching else None,
                )
                tasks.start_soon(self._watches[kind].run)
        self._state_changed()

    async def _wait_for_small_kinds(self) -> None:
        """Let the kinds that enforcement cannot do without be listed first, when all watches expire."""
        with anyio.move_on_after(SMALL_KINDS_FIRST):
            while not all(map(_is_large, self._behind())):
                await self._changed.wait()

    async def _follow_version(self, tasks: TaskGroup) -> None:
        """An upgrade breaks the watches, so we read when they resume. The timer is for a gentler one."""
        while True:
            await self._resumed.wait(VERSION_EVERY)
            before = self._client.kubernetes_minor
            with suppress(ApiError):
                await self._client.read_version()
            if self._client.kubernetes_minor != before:
                log.info(
                    "Kubernetes has changed its version", kubernetes=f"1.{self._client.kubernetes_minor}"
                )
                self._apply_version(tasks)

    async def _limit_waits(self) -> None:
        progress, since = None, time.monotonic()
        while True:
            behind = self._behind()
            # A broken watch may bring the same pages again and again, which must not keep us waiting.
            loading = [
                kind for kind in behind if kind.inferable or self._watches[kind].state is WatchState.LOADING
            ]
            before, progress = (
                progress,
                (behind, [each.events for each in self.intakes if each.kind in loading]),
            )
            patience = OWNERS_STALL if any(kind.inferable for kind in behind) else STALL
            if progress != before:
                since = time.monotonic()
            elif behind and time.monotonic() >= since + patience and all(map(_can_be_spared, behind)):
                self._go_on_without(behind)
            await (anyio.sleep(STALL / 10) if behind else self._changed.wait())

    def _go_on_without(self, kinds: list[AnyKind]) -> None:
        if owners := [kind.plural for kind in kinds if kind.inferable]:
            log.warning("Going on without some owners, which are read for each eviction", kinds=owners)
        if others := [kind for kind in kinds if not kind.inferable]:
            log.warning(
                "Going on without some kinds, so the pods that need them cannot be judged",
                kinds=[kind.plural for kind in others],
            )
        self._awaits_owners = False
        self._stalled.update(others)
        self._state_changed()

    def _behind(self) -> list[AnyKind]:
        """The kinds whose watches must catch up before anything is decided."""
        return [
            kind
            for kind, watch in self._watches.items()
            if watch.state in _BEHIND
            and (self._awaits_owners if kind.inferable else kind not in self._stalled)
        ]

    def _state_changed(self) -> None:
        self._stalled = {kind for kind in self._stalled if self._watches[kind].state in _BEHIND}
        for kind in KINDS.values():
            state = self._watches[kind].state if kind in self._watches else WatchState.UNAVAILABLE
            table = kind.table(self._store)
            if kind.inferable:
                table.set_available(state is WatchState.SYNCED)
                self._store.workloads[kind.name].set_behind(state in _BEHIND)
            else:
                table.set_available(state is not WatchState.UNAVAILABLE and kind not in self._stalled)
        behind = self._behind()
        if self.blind_reason and not behind and not self._awaits_owners:
            self._resumed.set()
        self._awaits_owners = self._awaits_owners and bool(behind)
        self.blind_reason = next(
            (self._watches[kind].problem or f"loading {kind.plural}" for kind in behind), None
        )
        pods = self._watches[PODS].state
        self.unsynced_reason = self.blind_reason or _ONLY_ENFORCING.get(pods)
        if pods in _ONLY_ENFORCING or pods is WatchState.SYNCED:
            self._store.set_pods_behind(pods in _ONLY_ENFORCING)
        self._changed.set()
        self._changed = anyio.Event()
        self._on_state()


def _is_large(kind: AnyKind) -> bool:
    return kind is PODS or kind.inferable


def _can_be_spared(kind: AnyKind) -> bool:
    return kind.inferable or kind.group in PLACEMENT_GROUPS
