"""Sends commands' steps to the API server, concurrently, each checked once more just before it goes."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import assert_never

import anyio
from anyio.abc import TaskGroup

from reconciler.controller.fresh_owners import read_owners
from reconciler.controller.fresh_pods import FreshPods
from reconciler.controller.move_writer import MoveWriter
from reconciler.controller.pause_check import PauseCheck
from reconciler.controller.wakeup import Wakeup
from reconciler.disruption.command import Command
from reconciler.disruption.steps.base import Write
from reconciler.disruption.tracker import CommandTracker
from reconciler.engine.engine import Engine
from reconciler.guards.jobs import must_migrate
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.evictions import Reply, ReplyKind, evict
from reconciler.kube.listing import Part
from reconciler.model.marks import EVICT
from reconciler.model.nodes import Node
from reconciler.wire.kinds import NODES
from reconciler.wire.objects import read_node

MAX_REQUESTS = 48
# A request takes a dozen turns of the event loop, and a review would run in each. So the first command after
# a calm is sent alone, and reviews wait this long at most for its reply.
HEAD_START, CALM_AFTER = 0.03, 0.25


class _NodeReading:
    """One read of a node, shared by the evictions that were decided together."""

    def __init__(self, client: Client, name: str) -> None:
        self._client, self._name = client, name
        self._lock = anyio.Lock(fast_acquire=True)
        self._result: Node | ApiError | None = None

    async def objection(self, decided_on: Node) -> str | None:
        async with self._lock:
            if self._result is None:
                try:
                    raw = await self._client.request(
                        "GET", f"{NODES.path}/{self._name}", timeout=4, throttle=False
                    )
                    self._result = read_node(raw)
                except ApiError as error:
                    self._result = error
        if isinstance(self._result, ApiError):
            return f"its node could not be read to confirm the violation: {self._result}"
        same = self._result.has_rules_of(decided_on)
        return None if same else "its node has changed, and our watch has yet to show it"


class Executor:
    """The task that empties the tracker's outbox, and reports each reply to the tracker."""

    def __init__(
        self,
        client: Client,
        engine: Engine,
        save_ledger: Callable[[], Awaitable[str | None]],
        writer: MoveWriter,
        pause_check: PauseCheck,
        may_act: Callable[[], bool],
        on_reply: Callable[[], None],
        on_evicting: Callable[[], None] = lambda: None,
        fresh_pods: FreshPods | None = None,
    ) -> None:
        self._client, self._engine, self._tracker = client, engine, engine.tracker
        self._save_ledger, self._may_act, self._on_reply = save_ledger, may_act, on_reply
        self._writer, self._pause_check, self._on_evicting = writer, pause_check, on_evicting
        self._fresh_pods = fresh_pods
        self._slots = anyio.Semaphore(MAX_REQUESTS, fast_acquire=True)
        self.wakeup = Wakeup()
        self._replied, self._replied_at = anyio.Event(), 0.0

    @property
    def idle(self) -> bool:
        return not self._tracker.outbox and self._slots.value == MAX_REQUESTS

    async def step_engine(self) -> bool:
        """Step the engine, and give the first command after a calm a head start. False if nothing is due."""
        if not self.idle or time.monotonic() < self._replied_at + CALM_AFTER:
            return self._engine.step()
        has_worked = self._engine.step(most_commands=1)
        if self._tracker.outbox:
            self._replied = anyio.Event()
            with anyio.move_on_after(HEAD_START):
                await self._replied.wait()
        return has_worked

    def wake(self) -> None:
        """Wake this task and the writer's, if they have work."""
        if self._tracker.outbox:
            self.wakeup.set()
        if self._writer.has_work:
            self._writer.wakeup.set()

    async def wait_until_idle(self, timeout: float) -> None:
        with anyio.move_on_after(timeout):
            while not self.idle:
                await anyio.sleep(0.01)

    async def run(self) -> None:
        async with anyio.create_task_group() as requests:
            while True:
                while not self._tracker.outbox:
                    await self.wakeup.wait()
                await self._send_batch(requests)
                self._on_reply()

    async def _send_batch(self, requests: TaskGroup) -> None:
        outbox = self._tracker.outbox
        batch, decided_by = len(outbox), time.monotonic()
        unwritten = await self._write_ledger()
        readings: dict[str, _NodeReading] = {}
        for _ in range(batch):
            command = outbox[0]
            if not self._wanted(command):
                self._tracker.cancelled(command)
            elif unwritten:
                self._tracker.postponed(command, f"the ledger could not be written first: {unwritten}")
            else:
                await self._client.throttle()
                await self._slots.acquire()
                name = command.eviction.node.name
                reading = readings.get(name) or readings.setdefault(name, _NodeReading(self._client, name))
                self._on_evicting()  # Now, or its task would run after those of the whole batch.
                requests.start_soon(self._send, command, reading, decided_by)
            outbox.popleft()

    async def _write_ledger(self) -> str | None:
        """Write down any use of a limit or of a usage sample, so that a crash cannot forget it.

        Returns what failed.
        """
        engine, settings = self._engine, self._engine.policy.settings
        limits = [settings.max_total, settings.max_per_node, settings.max_per_namespace]
        limits += [each.spec.args.max_per_node() for each in engine.instances if not each.accounting.dry_run]
        uses_limit = not engine.options.one_pass and set(limits) != {None}
        uses_sample = any(each.owner.strategy.usage_query is not None for each in self._tracker.outbox)
        if not (uses_limit or uses_sample):
            return None
        return await self._save_ledger()

    def _wanted(self, command: Command) -> bool:
        return self._tracker.still_wanted(command) and self._may_act()

    def _may_send(self, command: Command) -> bool:
        """The last check, made just before the request's body is written."""
        is_fresh = not self._tracker.needs_confirming(command)
        return is_fresh and self._wanted(command) and self._pause_check.passes()

    async def _confirm(self, command: Command, decided_by: float) -> bool:
        """Read what the decision rests on, and have it made again. False if it is not to be sent."""
        tracker, fresh, store = self._tracker, self._fresh_pods, self._engine.store
        problem = await fresh.read(Part(command.eviction.pod.namespace), decided_by) if fresh else None
        if problem := problem or await read_owners(self._client, store, tracker.owners_to_read(command)):
            tracker.postponed(command, f"what the decision rests on could not be read: {problem}")
            return False
        return tracker.confirm(command)

    async def _send(self, command: Command, reading: _NodeReading, decided_by: float) -> None:
        self._client.steps_under_way += 1
        try:
            if self._tracker.needs_confirming(command):
                if not self._wanted(command):
                    self._tracker.cancelled(command)
                    return
                if not await self._confirm(command, decided_by):
                    return
                reading = _NodeReading(self._client, command.eviction.node.name)  # The batch's may be old.
            eviction, step = command.eviction, command.step
            # The watches are not ordered against each other: the pod may be newer than our node.
            first = step.name == eviction.steps[0]
            objection = await reading.objection(eviction.node) if eviction.read_node and first else None
            objection = objection or await self._pause_check.objection()
            if not self._wanted(command):
                self._tracker.cancelled(command)
            elif objection:
                self._tracker.postponed(command, objection)
            elif isinstance(step, Write):
                await self._writer.write(command, step, lambda: self._may_send(command))
            else:
                await self._evict(command)
        finally:
            self._client.steps_under_way -= 1
            self._slots.release()
            self._replied.set()
            self._replied_at = time.monotonic()
            self._on_reply()

    async def _evict(self, command: Command) -> None:
        eviction, owner, move, version = command.eviction, command.owner, command.step.reservation.move, None
        if move and move.surging:
            try:
                version = await self._writer.released_version(command, move.replacement)
            except ApiError as error:
                self._tracker.postponed(command, str(error))
                return
            if version is None:
                self._tracker.has_left(command)
                return
        request = partial(
            evict,
            self._client,
            namespace=eviction.pod.namespace,
            name=eviction.pod.name,
            uid=eviction.pod.uid,
            grace_seconds=self._engine.policy.grace_seconds,
            reason=f"triggered by {owner.profile}/{owner.name}: {eviction.reason}"[:1024],
            only_if=lambda: self._may_send(command),
            version=version,
        )
        # A VM's pod does not show whether it would migrate, but the answer to a dry run does.
        if must_migrate(owner.guards.context, eviction.pod, eviction.motive):
            trial = await request(dry_run=True)
            if trial.kind is ReplyKind.WITHDRAWN:
                self._tracker.cancelled(command)
                return
            if trial.kind is not ReplyKind.EVACUATING:
                self._tracker.postponed(command, _why_no_migration(trial))
                return
        self._on_evicting()
        self._tracker.sending(command)
        report_reply(self._tracker, command, await request())


def _why_no_migration(trial: Reply) -> str:
    if trial.kind is ReplyKind.ACCEPTED:
        return (
            "its VM would be shut down, and not migrated; give it evictionStrategy: LiveMigrate, "
            f'or mark it {EVICT}: "true"'
        )
    return f"a dry run did not show that its VM would be migrated: {trial.message}"


def report_reply(tracker: CommandTracker, command: Command, reply: Reply) -> None:
    match reply.kind:
        case ReplyKind.ACCEPTED:
            tracker.accepted(command)
        case ReplyKind.WITHDRAWN:
            tracker.cancelled(command)
        case ReplyKind.UNKNOWN:
            tracker.unsure(command, reply.message)
        case ReplyKind.GONE:
            tracker.gone(command, reply.message)
        case ReplyKind.EVACUATING:
            tracker.evacuating(command)
        case ReplyKind.BUDGET | ReplyKind.THROTTLED | ReplyKind.REFUSED:
            by_pdb, for_now = reply.kind is ReplyKind.BUDGET, reply.kind is not ReplyKind.REFUSED
            tracker.refused(command, reply.message, by_pdb, reply.retry_after, for_now)
        case _:
            assert_never(reply.kind)
