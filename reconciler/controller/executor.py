"""Sends admitted evictions, concurrently, each checked once more just before it goes."""

from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup

from reconciler.controller.ledger_sync import LedgerSync
from reconciler.controller.wakeup import Wakeup
from reconciler.engine.engine import Engine
from reconciler.engine.flights import Eviction
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.evictions import Reply, ReplyKind, evict
from reconciler.kube.resources import NODES
from reconciler.model.nodes import Node
from reconciler.wire.objects import read_node

MAX_REQUESTS = 48
# The first request after a lull goes alone. Thirty at once would all wait for each other's handshakes.
HEAD_START = 0.03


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
        return (
            None if self._result == decided_on else "its node has changed, and our watch has yet to show it"
        )


class Executor:
    def __init__(
        self, client: Client, engine: Engine, ledger_sync: LedgerSync | None, may_act: Callable[[], bool]
    ) -> None:
        """Without a ledger_sync it is a dry run."""
        self._client, self._engine, self._keeper, self._may_act = client, engine, ledger_sync, may_act
        self._flights = engine.flights
        self._slots = anyio.Semaphore(MAX_REQUESTS, fast_acquire=True)
        self.wakeup = Wakeup()

    @property
    def idle(self) -> bool:
        return not self._flights.outbox and self._slots.value == MAX_REQUESTS

    async def run(self) -> None:
        async with anyio.create_task_group() as requests:
            while True:
                while not self._flights.outbox:
                    await self.wakeup.wait()
                await self._send_batch(requests)
                self._engine.on_work()

    async def _send_batch(self, requests: TaskGroup) -> None:
        outbox = self._flights.outbox
        batch = len(outbox)
        unwritten = await self._write_down()
        readings: dict[str, _NodeReading] = {}
        first = anyio.Event() if self._slots.value == MAX_REQUESTS else None
        for _ in range(batch):
            eviction, answered = outbox[0], None
            if not self._wanted(eviction):
                self._flights.cancelled(eviction)
            elif unwritten:
                self._flights.postponed(eviction, f"the ledger could not be written first: {unwritten}")
            elif not self._keeper:
                self._flights.rehearsed(eviction)
            else:
                await self._client.throttle()
                await self._slots.acquire()
                name = eviction.node.name
                reading = readings.get(name) or readings.setdefault(name, _NodeReading(self._client, name))
                answered, first = first, None
                requests.start_soon(self._send, eviction, reading, answered)
            outbox.popleft()
            if answered:
                with anyio.move_on_after(HEAD_START):
                    await answered.wait()

    async def _write_down(self) -> str | None:
        """Where a limit is set, a crash after the request must not forget its use."""
        engine, settings = self._engine, self._engine.policy.settings
        limits = [settings.max_total, settings.max_per_node, settings.max_per_namespace]
        limits += [worker.rule.max_per_node for worker in engine.workers]
        if not self._keeper or engine.desk.one_pass or set(limits) == {None}:
            return None
        return await self._keeper.save() if self._may_act() else "this replica may not act now"

    def _wanted(self, eviction: Eviction) -> bool:
        return self._flights.still_wanted(eviction) and self._may_act()

    async def _send(self, eviction: Eviction, reading: _NodeReading, answered: anyio.Event | None) -> None:
        pod, worker = eviction.pod, eviction.worker
        try:
            # The watches are not ordered against each other: the pod may be newer than our node.
            objection = await reading.objection(eviction.node) if eviction.proposal.read_node else None
            if not self._wanted(eviction):
                self._flights.cancelled(eviction)
            elif objection:
                self._flights.postponed(eviction, objection)
            else:
                reply = await evict(
                    self._client,
                    namespace=pod.namespace,
                    name=pod.name,
                    uid=pod.uid,
                    grace_seconds=self._engine.policy.grace_seconds,
                    reason=f"triggered by {worker.profile}/{worker.name}: {eviction.proposal.reason}"[:1024],
                    only_if=lambda: self._wanted(eviction),
                )
                self._settle(eviction, reply)
        finally:
            if answered:
                answered.set()
            self._slots.release()
            self._engine.on_work()

    def _settle(self, eviction: Eviction, reply: Reply) -> None:
        match reply.kind:
            case ReplyKind.ACCEPTED:
                self._flights.accepted(eviction)
            case ReplyKind.WITHDRAWN:
                self._flights.cancelled(eviction)
            case ReplyKind.UNKNOWN:
                self._flights.unsure(eviction, reply.message)
            case ReplyKind.EVACUATING:
                self._flights.evacuating(eviction, reply.message)
            case _:
                self._flights.refused(
                    eviction, reply.message, reply.kind is ReplyKind.BUDGET, reply.retry_after
                )
