"""Makes the writes that help a move, and undoes those that are no longer needed."""

import math
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

import anyio
import structlog

from reconciler.controller.permissions import patch_rule
from reconciler.controller.wakeup import Wakeup
from reconciler.disruption.command import Command
from reconciler.disruption.leftovers import AVOIDED_FOR, GRACE, Leftovers, written
from reconciler.disruption.steps.base import Target, Write
from reconciler.disruption.steps.steer import Steer
from reconciler.engine.engine import Engine
from reconciler.kube import patches
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, Withdrawn
from reconciler.model.marks import UndoRecord
from reconciler.wire.pods import read_pod

log = structlog.get_logger()

MAX_WRITING = 8
LOOK_EVERY = 0.02  # At most this often, however many changes come,
LOOK_PER_TAINT = 0.0002  # and this much less often for each node that has our taint.
RETRY_AFTER = 2.0  # Also how long an undo may take to show in the watch, before the object is read again.


class MoveWriter:
    """The only part of a controller that patches nodes and pods."""

    def __init__(
        self,
        client: Client,
        engine: Engine,
        installation: str,
        on_undone: Callable[[Target, UndoRecord], None],
    ) -> None:
        self._client, self._engine, self._tracker = client, engine, engine.tracker
        self._installation, self._on_undone = installation, on_undone
        self._leftovers = Leftovers(installation, engine.accounting.overlay, engine.tracker)
        self._sent: set[Target] = set()  # These are ours, whether or not the watch shows them yet.
        self._not_before: dict[Target, float] = {}
        self._tainted_at: dict[str, float] = {}  # This has the latest try for each avoided node.
        self._untaintable: set[str] = set()
        # The locks keep an undo from overtaking the next move's taint on the same node.
        self._locks: WeakValueDictionary[Target, anyio.Lock] = WeakValueDictionary()
        self.failing: dict[Target, str] = {}
        self.wakeup = Wakeup()

    async def write(self, command: Command, step: Write, wanted: Callable[[], bool]) -> None:
        """Make the write of the command's present step, and tell the tracker."""
        until = self._engine.now() + command.owner.spec.profile.moves.timeout
        record = UndoRecord(self._installation, command.owner.name, until + GRACE)
        try:
            await self._write(step.target, record, until, wanted)
        except Withdrawn:
            self._tracker.cancelled(command)
        except ApiError as error:
            if error.maybe_applied and step.is_costly:
                self._tracker.wrote(command)  # The watch will show whether it was made.
            else:
                self._tracker.refused(command, f"cannot patch the {step.target}: {error}")
        else:
            self._tracker.wrote(command)

    async def released_version(self, command: Command, replacement: str) -> str:
        """The released pod's resourceVersion, if it and its replacement are as the watch shows them.

        Putting the pod back deletes its replacement, so the eviction must then fail. Raises ApiError.
        """
        pod, other = command.eviction.pod, self._engine.store.pods.get(replacement)
        raw = await self._client.request("GET", patches.pod_path(pod.namespace, pod.name), timeout=4)
        if other and read_pod(raw).template.marks.released:
            other = read_pod(
                await self._client.request("GET", patches.pod_path(pod.namespace, other.name), timeout=4)
            )
            if other.uid == replacement and other.status.ready and not other.leaving:
                return str(raw["metadata"]["resourceVersion"])
        raise ApiError(409, "Conflict", "it or its replacement has changed, and our watch has yet to show it")

    @property
    def has_work(self) -> bool:
        avoided = self._engine.accounting.overlay.avoided
        return bool(self._sent or avoided or any(written(self._engine.store)))

    async def run(self, in_charge: Callable[[], bool], unpaused: Callable[[], bool]) -> None:
        def may_taint() -> bool:
            return in_charge() and unpaused()

        while True:
            await self.wakeup.wait(1.0)
            if in_charge():
                await self.undo_leftovers(in_charge)
            if may_taint():
                await self._taint_avoided(may_taint)
            await anyio.sleep(LOOK_EVERY + LOOK_PER_TAINT * len(self._engine.store.nodes.index.moves))

    async def undo_leftovers(self, in_charge: Callable[[], bool], at_once: bool = False) -> None:
        """Undo what no move needs, and note in `failing` what stays. Without `at_once`, recent tries wait."""
        due = {*self._leftovers, *(each for each in self._sent if not self._leftovers.is_needed(each))}
        self._not_before = {target: at for target, at in self._not_before.items() if target in due}
        self.failing = {target: why for target, why in self.failing.items() if target in due}
        now = math.inf if at_once else self._engine.now()
        # Released pods go first, so that they do not wait for thousands of taints.
        waiting = [target for target in due if now >= self._not_before.get(target, 0.0)]
        waiting.sort(key=lambda target: target.kind.is_costly)

        def may_undo(target: Target, record: UndoRecord) -> bool:
            return in_charge() and self._leftovers.includes(target, record)

        async def work() -> None:
            while waiting:
                async with self._lock(target := waiting.pop()):
                    await self._undo(target, partial(may_undo, target))

        async with anyio.create_task_group() as requests:
            for _ in waiting[:MAX_WRITING]:
                requests.start_soon(work)

    async def _taint_avoided(self, may_taint: Callable[[], bool]) -> None:
        """Taint the avoided nodes for a second at most, so that undoing does not wait for thousands."""
        now = self._engine.now()
        self._tainted_at = {node: at for node, at in self._tainted_at.items() if now < at + RETRY_AFTER}
        due = [pair for pair in self._leftovers.taints_due() if pair[0] not in self._tainted_at]

        async def work() -> None:
            while due and self._engine.now() < now + 1:
                await self._taint(*due.pop(), may_taint)

        async with anyio.create_task_group() as requests:
            for _ in due[:MAX_WRITING]:
                requests.start_soon(work)
        if due:
            self.wakeup.set()

    async def _taint(self, node: str, instance: str, may_taint: Callable[[], bool]) -> None:
        engine = self._engine
        strategy = next((each.name for each in engine.instances if each.full_name == instance), "")
        record = UndoRecord(self._installation, strategy, engine.now() + AVOIDED_FOR)

        def wanted() -> bool:
            return may_taint() and node in engine.accounting.overlay.avoided

        try:
            await self._write(Target(Steer, node), record, record.until - AVOIDED_FOR / 4, wanted)
        except Withdrawn:
            return
        except ApiError as error:
            if node not in self._untaintable:
                log.warning("Cannot soft-taint a node", node=node, error=str(error))
            self._untaintable = (self._untaintable & engine.accounting.overlay.avoided) | {node}
        self._tainted_at[node] = engine.now()

    async def _write(
        self, target: Target, record: UndoRecord, until: float, wanted: Callable[[], bool]
    ) -> None:
        async with self._lock(target):
            self._sent.add(target)
            self._not_before.pop(target, None)
            await patches.write(self._client, target, record, until, wanted)

    async def _undo(self, target: Target, may_undo: Callable[[UndoRecord], bool]) -> None:
        try:
            record = await patches.undo(self._client, target, may_undo)
        except ApiError as error:
            why = str(error)
            if error.status == 403:
                why += f"; add the RBAC rule {patch_rule(target.kind.resource)}, or run `reconciler clean-up`"
            if target not in self.failing:
                log.warning("Cannot undo a move", object=str(target), error=why)
            self.failing[target] = why
        else:
            self.failing.pop(target, None)
            if not self._leftovers.is_needed(target):
                self._sent.discard(target)
            if record is not None:
                self._on_undone(target, record)
        self._not_before[target] = self._engine.now() + RETRY_AFTER

    def _lock(self, target: Target) -> anyio.Lock:
        return self._locks.setdefault(target, anyio.Lock(fast_acquire=True))
