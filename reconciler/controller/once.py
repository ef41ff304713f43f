"""One pass against the live cluster. The watches run meanwhile, so a long pass stays current."""

import math
import time

import anyio

from reconciler.controller.controller import Controller
from reconciler.engine.engine import SLICE
from reconciler.engine.flights import Eviction
from reconciler.engine.one_pass import all_keys, run_worker
from reconciler.engine.worker import Worker
from reconciler.kube.errors import ConnectError
from reconciler.kube.pacing import TimeSlice

PATIENCE = 60.0
MAX_ROUNDS = 20


async def run_once(controller: Controller) -> None:
    engine, began = controller.engine, time.monotonic()
    with anyio.move_on_after(PATIENCE):
        while not await controller.take_charge():
            pass
    if not controller.in_charge:
        raise ConnectError("the ledger could not be read")
    await controller.usage.poll()
    engine.survey()
    undone: list[Eviction] = []
    engine.flights.on_undone = lambda eviction, wakes: undone.append(eviction)
    for worker in list(engine.workers):
        await _work(controller, worker, undone)
    for held in engine.findings.take_lasting(math.inf, 100):
        if held.pod.uid in engine.store.pods and not engine.store.pods[held.pod.uid].leaving:
            controller.telemetry.lasting(held)
    controller.metrics.loop(time.monotonic() - began)


async def _work(controller: Controller, worker: Worker, undone: list[Eviction]) -> None:
    """A refusal frees its place in the limits, so the scopes that it may concern get another round."""
    engine, keys, time_slice = controller.engine, all_keys(worker), TimeSlice()
    for _ in range(MAX_ROUNDS):
        await _wait_until_ready(controller)
        for not_before in run_worker(engine, worker, keys, SLICE):
            if engine.flights.outbox:
                controller.executor.wakeup.set()
            if not_before > engine.now() or time_slice.over or engine.flights.outbox:
                await anyio.sleep(max(0.0, not_before - engine.now()))
                await time_slice.checkpoint()
            await _wait_until_ready(controller)
            if worker.retired:
                return
        while engine.flights.awaiting_replies:
            await _wait_until_ready(controller)
            await controller.wakeup.wait(0.1)
            engine.flights.expire(engine.now())
        if not undone:
            return
        holding = (key for key in engine.findings.by_key if key[0] is worker)
        keys = list(dict.fromkeys([*(eviction.key for eviction in undone), *holding]))
        undone.clear()


async def _wait_until_ready(controller: Controller) -> None:
    deadline = time.monotonic() + PATIENCE
    while not controller.may_act():
        if controller.policies.stale and not controller.informers.unsynced_reason:
            controller.apply_policy()
        elif time.monotonic() > deadline:
            raise ConnectError(f"giving up the pass: {controller.informers.unsynced_reason}")
        else:
            await controller.wakeup.wait(0.25)
