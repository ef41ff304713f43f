"""Makes the writes that help a move, and undoes those that are no longer needed."""

import math
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

import anyio
import structlog

from reconciler.controller.pause_check import PauseCheck
from reconciler.controller.permissions import patch_rule
from reconciler.controller.wakeup import Wakeup, until_tick
from reconciler.disruption.command import Command
from reconciler.disruption.leftovers import GRACE, Leftovers, written
from reconciler.disruption.steps.base import Operations, Target, Write
from reconciler.disruption.steps.json_patch import Patch
from reconciler.disruption.steps.steer import Steer
from reconciler.disruption.taints import AVOIDED_FOR
from reconciler.engine.engine import Engine
from reconciler.guards.chain import CONSENT
from reconciler.guards.context import Request
from reconciler.guards.holds import Motive
from reconciler.kube import patches
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, Withdrawn
from reconciler.kube.put_back import Undone, undo
from reconciler.model.marks import Author, UndoRecord
from reconciler.wire.pods import read_pod

log = structlog.get_logger()

MAX_WRITING = 8
LOOK_EVERY = 0.02  # At most this often, however many changes come,
LOOK_PER_TAINT = 0.0002  # and this much less often for each node that has our taint.
RETRY_AFTER = 2.0  # Also how long an undo may take to show in the watch, before the object is read again.
UNDO_WAITS = 0, 1, 3  # A process that is about to exit tries to undo its writes after each of these.
# The chart's admission policies say this. Their denial means that they are older than this program, or
# need to know of a webhook. That is ours to mend, and no reason to take an app down.
OWN_POLICY = "The descheduler may"


class UndoObserver:
    """A listener for the undoing of writes. This base class ignores it all."""

    def undone(self, target: Target, undone: Undone | None) -> None:
        """The write is gone. With None, it was gone already."""

    def stuck(self, target: Target, why: str) -> None:
        """The write cannot be undone, for a new reason. It is tried again."""


class MoveWriter:
    """The only part of a controller that patches nodes and pods."""

    def __init__(
        self,
        client: Client,
        engine: Engine,
        author: Author,
        observer: UndoObserver,
        pause_check: PauseCheck,
    ) -> None:
        self._client, self._engine, self._tracker = client, engine, engine.tracker
        self._author, self._observer, self._pause_check = author, observer, pause_check
        self._taints = engine.accounting.taints
        self._leftovers = Leftovers(author, engine.accounting.overlay, engine.tracker)
        self._sent: set[Target] = set()  # These are ours, whether or not the watch shows them yet.
        self._not_before: dict[Target, float] = {}
        self._tainted_at: dict[str, float] = {}  # This has the latest try for each avoided node.
        self._not_tainted: set[str] = set()  # The log has been told of these nodes.
        # The locks keep an undo from overtaking the next move's taint on the same node.
        self._locks: WeakValueDictionary[Target, anyio.Lock] = WeakValueDictionary()
        self.failing: dict[Target, str] = {}
        self._told: dict[Target, str] = {}  # The observer has been told of these failures.
        self.wakeup = Wakeup()

    async def write(self, command: Command, step: Write, wanted: Callable[[], bool]) -> None:
        """Make the write of the command's present step, and tell the tracker."""
        until = self._engine.now() + command.owner.spec.profile.moves.timeout
        record = UndoRecord(
            self._author.name_on(command.eviction.pod.node), command.owner.name, until + GRACE
        )
        try:
            await self._write(step.target, step.operations, record, until, wanted)
        except Withdrawn:
            self._tracker.cancelled(command)
        except ApiError as error:
            why = f"cannot patch the {step.target}: {error}"
            if error.is_denial and OWN_POLICY not in error.message:
                self._tracker.denied(command, why)
            elif error.maybe_applied and step.is_costly:
                self._tracker.wrote(command)  # The watch will show whether it was made.
            else:
                self._tracker.refused(command, why)
        else:
            self._tracker.wrote(command)

    async def released_version(self, command: Command, replacement: str) -> str | None:
        """The released pod's resourceVersion, if it and its replacement are as the watch shows them.

        Putting the pod back deletes its replacement, so the eviction must then fail. It is None if the pod
        is gone or terminating. Raises ApiError.
        """
        pod, other = command.eviction.pod, self._engine.store.pods.get(replacement)
        try:
            raw = await self._client.request("GET", patches.pod_path(pod.namespace, pod.name), timeout=4)
        except ApiError as error:
            if error.reason == "NotFound":
                return None
            raise
        if raw["metadata"].get("deletionTimestamp"):
            return None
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

    async def run(self, in_charge: Callable[[], bool]) -> None:
        def may_taint() -> bool:
            return in_charge() and self._pause_check.passes()

        while True:
            await self.wakeup.wait(until_tick(1.0))
            if not (self.has_work or self._not_before):
                continue
            if in_charge():
                await self.undo_leftovers(in_charge)
            if may_taint() and await self._taint_avoided(may_taint):
                self.wakeup.set()
                continue
            await anyio.sleep(LOOK_EVERY + LOOK_PER_TAINT * len(self._engine.store.nodes.index.moves))

    @property
    def has_taints_due(self) -> bool:
        """Whether some avoided node has yet to get our taint, or to have it renewed."""
        return any(self._taints.due())

    @property
    def has_leftovers(self) -> bool:
        return any(self._leftovers)

    async def undo_all(self, in_charge: Callable[[], bool], why: str) -> None:
        """Call off every move, and undo its writes. Only the taints that are to outlast us stay."""
        self._tracker.expire_decisions(why)
        self._engine.release_taints()
        await self.undo_leftovers(in_charge, at_once=True)

    async def undo_leftovers(self, in_charge: Callable[[], bool], at_once: bool = False) -> None:
        """Undo what no move needs, and note in `failing` what stays. Without `at_once`, recent tries wait."""
        due = {*self._leftovers, *(each for each in self._sent if not self._leftovers.is_needed(each))}
        self._not_before = {target: at for target, at in self._not_before.items() if target in due}
        self.failing = {target: why for target, why in self.failing.items() if target in due}
        self._told = {target: why for target, why in self._told.items() if target in self.failing}
        now = math.inf if at_once else self._engine.now()
        # Released pods go first, so that they do not wait for thousands of taints.
        waiting = [target for target in due if now >= self._not_before.get(target, 0.0)]
        waiting.sort(key=lambda target: target.kind.is_costly)

        async def work() -> None:
            while waiting:
                async with self._lock(target := waiting.pop()):
                    await self._undo(target, in_charge)

        async with anyio.create_task_group() as requests:
            for _ in waiting[:MAX_WRITING]:
                requests.start_soon(work)

    async def _taint_avoided(self, may_taint: Callable[[], bool]) -> bool:
        """Taint avoided nodes for a second, so that undoing does not wait long. True if more are due."""
        now = self._engine.now()
        self._tainted_at = {node: at for node, at in self._tainted_at.items() if now < at + RETRY_AFTER}
        due = [pair for pair in self._taints.due() if pair[0] not in self._tainted_at]

        deadline = anyio.current_time() + 1

        async def work() -> None:
            while due and anyio.current_time() < deadline:
                with anyio.CancelScope(deadline=deadline) as waiting:
                    await self._client.throttle_behind_others()
                if due and not waiting.cancelled_caught:
                    await self._taint(*due.pop(), may_taint)

        async with anyio.create_task_group() as requests:
            for _ in due[:MAX_WRITING]:
                requests.start_soon(work)
        return bool(due)

    async def _taint(self, node: str, instance: str, may_taint: Callable[[], bool]) -> None:
        engine = self._engine
        strategy = next((each.name for each in engine.instances if each.full_name == instance), "")
        record = UndoRecord(self._author.name_on(node), strategy, engine.now() + AVOIDED_FOR)

        def wanted() -> bool:
            return may_taint() and node in engine.accounting.overlay.avoided

        target, seen = Target(Steer, node), engine.store.nodes.get(node)
        guess = Steer.patch_unread(seen, record) if seen and not seen.move else None
        # If the taint is in doubt and still there, only a new record can show that in the watch.
        until = math.inf if self._taints.is_in_doubt(node) else record.until - AVOIDED_FOR / 4
        try:
            await self._write(target, Steer.operations, record, until, wanted, guess)
        except Withdrawn:
            return
        except ApiError as error:
            if error.is_denial or node not in self._not_tainted:
                log.warning("Cannot soft-taint a node", node=node, error=str(error))
            self._not_tainted = (self._not_tainted & engine.accounting.overlay.avoided) | {node}
            if error.is_denial:
                self._taints.refuse(node, error.message)
        self._tainted_at[node] = engine.now()

    async def _write(
        self,
        target: Target,
        operations: Operations,
        record: UndoRecord,
        until: float,
        wanted: Callable[[], bool],
        guess: Patch | None = None,
    ) -> None:
        """Make a write. A `guess` at its patch is tried before the object is read."""
        async with self._lock(target):
            self._sent.add(target)
            self._not_before.pop(target, None)
            if target.kind is Steer:
                self._taints.putting_on(target.name)
            if guess and await patches.write_unread(self._client, target, guess, wanted):
                return
            may_renew = partial(self._leftovers.may_change, target)
            await patches.write(self._client, target, operations, record, until, wanted, may_renew)

    async def _undo(self, target: Target, in_charge: Callable[[], bool]) -> None:
        is_left_alone = False

        def may_undo(record: UndoRecord) -> bool:
            nonlocal is_left_alone
            is_left_alone = not in_charge() or self._leftovers.is_needed(target)
            is_due = in_charge() and self._leftovers.includes(target, record)
            if is_due and target.kind is Steer:
                self._taints.taking_off(target.name, record)
            return is_due

        try:
            undone = await undo(self._client, target, may_undo, lambda: self._may_evict(target))
        except ApiError as error:
            why = str(error)
            if error.is_denial and target.kind is Steer:
                self._taints.refuse(target.name, error.message)
            if error.status == 403 and not error.is_denial:
                rule = "" if "cannot list" in why else f" {patch_rule(target.kind.resource)}"
                why += f"; add the RBAC rule{rule}, or run `reconciler clean-up`"
            # One lost reply does not show that the write is still there.
            if self._told.get(target) != why and (target in self.failing or not error.maybe_applied):
                self._told[target] = why
                self._observer.stuck(target, why)
            self.failing[target] = why
        else:
            self.failing.pop(target, None)
            if not self._leftovers.is_needed(target):
                self._sent.discard(target)
                if target.kind is Steer:
                    self._taints.taken_off(target.name)
            if undone or not is_left_alone:
                self._observer.undone(target, undone)
        self._not_before[target] = self._engine.now() + RETRY_AFTER

    def _may_evict(self, target: Target) -> bool:
        """Whether the strategy that released the pod may still evict it, as far as the policy goes."""
        engine = self._engine
        pod = engine.accounting.cluster.pod(target.uid)
        if not (pod and (record := pod.template.marks.released) and self._pause_check.passes()):
            return False
        request = Request.about(pod, Motive.MISPLACED, engine.now())
        return any(
            not each.selector.exclusion_reason(pod) and not any(each.guards.holds(request, CONSENT))
            for each in engine.instances
            if each.name == record.strategy and not each.on_trial
        )

    def _lock(self, target: Target) -> anyio.Lock:
        return self._locks.setdefault(target, anyio.Lock(fast_acquire=True))
