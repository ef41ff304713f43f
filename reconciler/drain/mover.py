"""The controller's parts that a drain needs: watches, engine, executor and writer, but no Lease."""

from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup

from reconciler.cluster.store import Store
from reconciler.controller.controller import FINISH_WITHIN, UNDO_WITHIN
from reconciler.controller.executor import Executor
from reconciler.controller.informers import Informers
from reconciler.controller.loop_monitor import LoopMonitor
from reconciler.controller.move_writer import UNDO_WAITS, MoveWriter, UndoObserver
from reconciler.controller.pause_check import PauseCheck
from reconciler.controller.wakeup import Wakeup
from reconciler.disruption.steps.base import Target
from reconciler.engine.clock import SteadyClock
from reconciler.engine.engine import Engine
from reconciler.engine.observer import Observer
from reconciler.engine.options import EngineOptions
from reconciler.kube.client import Client
from reconciler.kube.pacing import TimeSlice
from reconciler.model.marks import Author
from reconciler.wire.kinds import POLICIES

AUTHOR = "drain"


class Mover:
    """An engine on the live cluster. It writes nothing before `start_writing`."""

    def __init__(self, client: Client, observer: Observer, lease_namespace: str) -> None:
        clock = SteadyClock()
        clock.follow(client.server_now())
        self._client, self.wakeup, self.store = client, Wakeup(), Store(clock.now)
        options = EngineOptions(lease_namespace=lease_namespace, installation=AUTHOR)
        self.engine = Engine(self.store, clock.now, observer, options, self._on_work)
        self.informers = Informers(client, self.store, self.wakeup.set, lambda kind, why: None)
        self._loop_monitor = LoopMonitor(lambda lag: None)
        self._executor: Executor | None = None
        self._writer: MoveWriter | None = None
        self._stopping = False

    async def load(self, tasks: TaskGroup) -> None:
        tasks.start_soon(self._loop_monitor.run)
        self.informers.start(tasks)
        await self.wait_until(lambda: not self.informers.unsynced_reason)
        self.engine.listen()

    def unreadable_kinds(self) -> list[str]:
        """The kinds that a drain would read, and that the user may not."""
        return [kind.plural for kind in self.informers.forbidden() if kind is not POLICIES]

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self.wakeup.wait(0.02)

    def start_writing(self, tasks: TaskGroup, nodes: frozenset[str], observer: UndoObserver) -> MoveWriter:
        """From now on, what any drain of these nodes has left is undone."""

        async def no_ledger() -> None:
            return None

        pause_check = PauseCheck(self._client, self.engine)
        self._writer = writer = MoveWriter(
            self._client, self.engine, Author(AUTHOR, nodes), observer, pause_check
        )
        self._executor = Executor(
            self._client, self.engine, no_ledger, writer, pause_check, self._may_act, self.wakeup.set
        )
        tasks.start_soon(pause_check.run)
        tasks.start_soon(writer.run, lambda: True)
        tasks.start_soon(self._executor.run)
        return writer

    @property
    def has_leftovers(self) -> bool:
        """Whether the watches show a write that is ours to undo."""
        return self._writer is not None and self._writer.has_leftovers

    async def decide(self) -> None:
        """Do all that is due."""
        self.informers.call_off_unseen_moves(self.engine.tracker)
        time_slice = TimeSlice()
        while self._may_act() and self.engine.step():
            if time_slice.over:
                await time_slice.checkpoint()

    async def finish(self) -> dict[Target, str]:
        """Let the requests under way end, and undo what moves have written. Returns what stays, and why."""
        self._stopping = True
        if not (self._writer and self._executor):
            return {}
        await self._executor.wait_until_idle(FINISH_WITHIN + UNDO_WITHIN)
        for wait in UNDO_WAITS:
            await anyio.sleep(wait)
            await self._writer.undo_all(lambda: True, "the drain is ending")
            if not self._writer.failing:
                break
        return self._writer.failing

    def _may_act(self) -> bool:
        return not self._stopping and not self.informers.unsynced_reason and self._loop_monitor.responsive

    def _on_work(self) -> None:
        self.wakeup.set()
        if self._executor:
            self._executor.wake()
