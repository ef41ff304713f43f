"""A drain from beginning to end: load, simulate, cordon, move, and leave nothing behind."""

import math
import signal
import time
from collections.abc import Mapping
from typing import Protocol

import anyio
from anyio.abc import TaskGroup, TaskStatus

from reconciler.controller.move_writer import UndoObserver
from reconciler.disruption.steps.base import SHOWS_WITHIN, Target
from reconciler.disruption.steps.surge import Surge
from reconciler.drain import checks
from reconciler.drain.cordon import cordon
from reconciler.drain.mover import Mover
from reconciler.drain.plan import DrainPlan, Refusal
from reconciler.drain.progress import PodProgress, Progress, State
from reconciler.drain.request import DrainRequest
from reconciler.drain.result import DrainResult, Ending
from reconciler.drain.simulation import plan_drain
from reconciler.drain.strategy import DrainArgs, drain_policy
from reconciler.kube.client import Client, Connection, connect
from reconciler.kube.errors import ApiError, ConnectError
from reconciler.kube.put_back import Undone
from reconciler.wire.kinds import PODS
from reconciler.wire.pods import read_pod

LOOK_EVERY, LIST_EVERY = 0.05, 0.5
# The scheduler's watch may show a cordon this much later than ours, and bind another pod meanwhile.
CORDON_LAG = 0.25
GIVE_UP_AFTER = 10.0  # The drain ends once every pod that is left has been blocked for this long.
PUT_BACK_SHOWS_WITHIN = 5.0


class Display(Protocol):
    """What shows a drain to its user."""

    def doing(self, text: str) -> None:
        """The drain is getting ready."""

    def planned(self, result: DrainResult) -> None: ...

    def say(self, text: str) -> None: ...

    def progress(self, pods: list[PodProgress]) -> None: ...


async def drain(connection: Connection, request: DrainRequest, display: Display) -> DrainResult:
    """Raises ConnectError."""
    result, began = DrainResult(), time.monotonic()
    display.doing("Connecting")
    async with connect(connection) as client, anyio.create_task_group() as tasks:
        run = _Run(client, request, display, result)
        working = anyio.CancelScope(deadline=anyio.current_time() + (request.timeout or math.inf))
        await tasks.start(_stop_on_signal, working, result, display)
        result.ending = Ending.TIMED_OUT
        try:
            with working:
                result.ending = await run.run(tasks)
        except* ApiError as errors:
            raise ConnectError(
                f"cannot ask the API server what it would allow: {errors.exceptions[0]}"
            ) from None
        finally:
            with anyio.CancelScope(shield=True):
                await run.finish()
        tasks.cancel_scope.cancel()
    result.seconds = time.monotonic() - began
    return result


async def _stop_on_signal(
    working: anyio.CancelScope,
    result: DrainResult,
    display: Display,
    task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
) -> None:
    """A further signal does not cut the put-backs short."""
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        task_status.started()
        async for _ in signals:
            if result.ending is Ending.TIMED_OUT and not working.cancel_called:
                result.ending = Ending.INTERRUPTED
            display.say("Stopping, once the requests under way have ended and all pods are put back.")
            working.cancel()


class _Run(UndoObserver):
    """One drain. It keeps `result` up to date, since it may be cancelled at any step."""

    def __init__(self, client: Client, request: DrainRequest, display: Display, result: DrainResult) -> None:
        self._client, self._request, self._display, self._result = client, request, display, result
        self._progress = Progress(request)
        self._mover = Mover(client, self._progress, request.lease_namespace)
        self._engine, self._nodes = self._mover.engine, frozenset[str]()

    async def run(self, tasks: TaskGroup) -> Ending:
        request, result = self._request, self._result
        if missing := await checks.missing_of(self._client, checks.TO_PLAN):
            result.missing_permissions = list(map(str, missing))
            self._display.planned(result)
            return Ending.REFUSED
        self._display.doing("Loading the cluster")
        await self._mover.load(tasks)
        if unread := self._mover.unreadable_kinds():
            self._display.say(
                f"You may not list {', '.join(unread)}, so pods that depend on those cannot be judged."
            )
        self._nodes = self._selected_nodes()
        if not request.dry_run:
            await self._end_earlier_moves(tasks)
        self._display.doing("Simulating the drain")
        await self._plan()
        self._display.planned(result)
        if result.missing_permissions or result.plan.obstacles(request.force):
            return Ending.REFUSED
        if request.dry_run:
            return Ending.WOULD_DRAIN
        await self._cordon()
        return await self._move()

    async def finish(self) -> None:
        result = self._result
        result.not_undone = {str(target): why for target, why in (await self._mover.finish()).items()}
        if self._engine.started:
            if not result.not_undone:
                await self._wait_for_put_backs()
            result.pods = self._progress.look(self._engine, self._nodes)

    def undone(self, target: Target, undone: Undone | None) -> None:
        if undone and undone.evicted_because:
            self._display.say(f"Evicted the released {target}, as {undone.evicted_because}.")
        elif undone and target.kind is Surge and not (undone.is_copy or undone.is_gone):
            self._display.say(f"Put back the {target}.")

    def stuck(self, target: Target, why: str) -> None:
        self._display.say(f"Cannot {target.kind.undo_words[0]} the {target} yet: {why}")

    def _selected_nodes(self) -> frozenset[str]:
        nodes, request = self._mover.store.nodes, self._request
        if unknown := [name for name in request.names if name not in nodes]:
            raise ConnectError(f"there is no node {', '.join(map(repr, unknown))}")
        if not (selector := request.selector):
            return frozenset(request.names)
        if not (found := frozenset(name for name, node in nodes.items() if selector.matches(node.labels))):
            raise ConnectError(f"no node matches {selector}")
        return found

    async def _end_earlier_moves(self, tasks: TaskGroup) -> None:
        """Put back what a killed drain of these nodes has left, so that the simulation sees those pods."""
        writer = self._mover.start_writing(tasks, self._nodes, self)
        await writer.undo_leftovers(lambda: True, at_once=True)
        if not writer.failing:
            await self._wait_for_put_backs()

    async def _wait_for_put_backs(self) -> None:
        with anyio.move_on_after(PUT_BACK_SHOWS_WITHIN):
            await self._mover.wait_until(lambda: not self._mover.has_leftovers)

    async def _plan(self) -> None:
        engine, result = self._engine, self._result
        result.plan = self._simulate({})
        checked = await checks.check(self._client, engine.accounting, result.plan, engine.now())
        result.missing_permissions = list(map(str, checked.missing))
        result.plan = self._simulate(checked.refusals)

    def _simulate(self, refused: Mapping[str, Refusal]) -> DrainPlan:
        engine, plans = self._engine, []
        for nodes in (
            [frozenset([node]) for node in sorted(self._nodes)] if self._request.one_by_one else [self._nodes]
        ):
            engine.set_policy(drain_policy(DrainArgs(request=self._request, nodes=nodes)))
            plans.append(plan_drain(next(iter(engine.instances)), nodes, refused, engine.now()))
        fates = [fate for plan in plans for fate in plan.fates]
        daemons, unselected = (
            sum(each.daemon_pods for each in plans),
            sum(each.unselected_pods for each in plans),
        )
        return DrainPlan(sorted(self._nodes), fates, daemons, unselected)

    async def _cordon(self) -> None:
        if open_nodes := self._open_nodes():
            with anyio.CancelScope(shield=True):
                await cordon(self._client, open_nodes)
                self._result.cordoned = open_nodes
            self._display.say(f"Cordoned {', '.join(open_nodes)}.")
        with anyio.move_on_after(SHOWS_WITHIN):
            await self._mover.wait_until(lambda: not self._open_nodes())
        await anyio.sleep(CORDON_LAG)

    def _open_nodes(self) -> list[str]:
        nodes = self._mover.store.nodes
        return sorted(name for name in self._nodes if name in nodes and not nodes[name].cordoned)

    async def _has_seen_all(self, pods: list[PodProgress]) -> bool:
        """Whether the nodes have no pod that the watch has yet to show."""
        seen = {each.pod.uid for each in pods}
        try:
            for node in self._nodes:
                async for raw in self._client.list_all(PODS.path, {"fieldSelector": f"spec.nodeName={node}"}):
                    if (pod := read_pod(raw)).uid not in seen and self._request.covers(pod):
                        await anyio.sleep(LIST_EVERY)
                        return False
        except ApiError:
            await anyio.sleep(LIST_EVERY)
            return False
        return True

    async def _move(self) -> Ending:
        engine = self._engine
        engine.set_policy(drain_policy(self._result.plan.carried_out_by(self._request)))
        self._progress.look(engine, self._nodes)
        engine.start()
        last_hope, was_current = time.monotonic(), True
        while not self._open_nodes():
            await self._mover.decide()
            if self._progress.error:
                raise self._progress.error
            pods = self._progress.look(engine, self._nodes)
            self._display.progress(pods)
            left = [each for each in pods if not each.state.is_final]
            is_current = not self._mover.informers.unsynced_reason
            if is_current != was_current:
                was_current = is_current
                self._display.say(
                    "The watches have resumed."
                    if is_current
                    else "The watches are broken, so nothing moves for now."
                )
            if is_current and not left and await self._has_seen_all(pods):
                return Ending.DRAINED
            if not is_current or any(each.state is not State.BLOCKED for each in left):
                last_hope = time.monotonic()
            elif time.monotonic() > last_hope + GIVE_UP_AFTER:
                return Ending.BLOCKED
            await anyio.sleep(LOOK_EVERY)
        return Ending.UNCORDONED
