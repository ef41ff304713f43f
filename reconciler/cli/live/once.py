"""One pass against the live cluster. The watches run meanwhile, so a long pass stays current."""

import math
import time

import anyio

from reconciler.cli.live.controller import Controller
from reconciler.engine.engine import SLICE
from reconciler.engine.flights import Eviction
from reconciler.engine.one_pass import all_keys, run_worker
from reconciler.engine.worker import Worker
from reconciler.kube.errors import ConnectError
from reconciler.kube.pacing import Turn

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
            controller.reporter.lasting(held)
    controller.metrics.loop(time.monotonic() - began)


async def _work(controller: Controller, worker: Worker, undone: list[Eviction]) -> None:
    """A refusal frees its place in the limits, so the scopes that it may concern get another round."""
    engine, keys, turn = controller.engine, all_keys(worker), Turn()
    for _ in range(MAX_ROUNDS):
        await _sight(controller)
        for not_before in run_worker(engine, worker, keys, SLICE):
            if engine.flights.outbox:
                controller.sender.bell.ring()
            if not_before > engine.now() or turn.over or engine.flights.outbox:
                await anyio.sleep(max(0.0, not_before - engine.now()))
                await turn.give_way()
            await _sight(controller)
            if worker.retired:
                return
        while engine.flights.awaiting_replies:
            await _sight(controller)
            await controller.bell.wait(0.1)
            engine.flights.expire(engine.now())
        if not undone:
            return
        holding = (key for key in engine.findings.by_key if key[0] is worker)
        keys = list(dict.fromkeys([*(eviction.key for eviction in undone), *holding]))
        undone.clear()


async def _sight(controller: Controller) -> None:
    deadline = time.monotonic() + PATIENCE
    while not controller.may_act():
        if controller.policies.stale and not controller.mirror.blind:
            controller.apply_policy()
        elif time.monotonic() > deadline:
            raise ConnectError(f"giving up the pass: {controller.mirror.blind}")
        else:
            await controller.bell.wait(0.25)
