"""One pass against the live cluster. The watches run meanwhile, so a long pass stays current."""

import math
import time

import anyio

from reconciler.cluster.changes import Change
from reconciler.controller.controller import Controller
from reconciler.controller.move_writer import UNDO_WAITS
from reconciler.disruption.command import CommandUndone
from reconciler.disruption.instance import StrategyInstance
from reconciler.engine.engine import SLICE
from reconciler.engine.one_pass import run_instance
from reconciler.guards.limits import ChargeRefunded
from reconciler.kube.errors import ConnectError
from reconciler.kube.pacing import TimeSlice

PATIENCE = 60.0
MAX_ROUNDS = 20
UNFINISHED_WAIT = 0.5


async def run_once(controller: Controller) -> None:
    engine, began = controller.engine, time.monotonic()
    with anyio.move_on_after(PATIENCE):
        while not await controller.leadership.take_charge():
            pass
    if not controller.leadership.in_charge():
        raise ConnectError("the ledger could not be read")
    engine.keep_taints()  # The writer is in charge too now, so nothing may be awaited before this.
    controller.warn_of_checks_off()
    await controller.usage.poll(engine.policy)
    await controller.prices.poll()
    engine.check_can_act()
    given_back: list[Change] = []

    def note(change: Change) -> None:
        if isinstance(change, CommandUndone | ChargeRefunded):
            given_back.append(change)

    engine.store.changes.handlers.append(note)
    for instance in sorted(engine.instances, key=lambda each: each.on_trial):  # A trial delays no eviction.
        await _run_rounds(controller, instance, given_back)
        while instance.strategy.unfinished and not instance.retired and not instance.accounting.dry_run:
            await anyio.sleep(UNFINISHED_WAIT)
            engine.tracker.expire(engine.now())
            await _run_rounds(controller, instance, given_back)
    await _finish_moves(controller)
    for held in engine.findings.take_lasting(math.inf, 100):
        if (pod := engine.accounting.cluster.pod(held.pod.uid)) and not pod.leaving:
            controller.telemetry.lasting(held)
    controller.metrics.loop(time.monotonic() - began)
    if off := [each.full_name for each in engine.instances if each.switched_off]:
        raise ConnectError(f"the pass went on without {', '.join(off)}, which raised an exception")


async def _finish_moves(controller: Controller) -> None:
    """Keep each taint until its replacements are bound, and leave only those of the empty nodes."""
    engine, overlay = controller.engine, controller.engine.accounting.overlay
    with anyio.move_on_after(max((each.moves.timeout for each in engine.policy.profiles), default=0)):
        while controller.writer and (overlay.steered or (overlay.avoided and overlay.bookings)):
            await controller.wakeup.wait(0.1)
            engine.tracker.expire(engine.now())
    if writer := controller.writer:
        engine.release_taints()
        with anyio.move_on_after(PATIENCE):
            while writer.has_taints_due:
                writer.wakeup.set()
                await controller.wakeup.wait(0.1)
    for wait in UNDO_WAITS:
        await anyio.sleep(wait)
        if not (left := await controller.undo_moves()):
            return
    raise ConnectError(
        "; ".join(f"cannot undo the move on the {target}: {why}" for target, why in left.items())
    )


async def _run_rounds(controller: Controller, instance: StrategyInstance, given_back: list[Change]) -> None:
    """Review all of an instance's scopes, and again those that may use what a refused eviction gave back."""
    engine, scopes, time_slice = controller.engine, list(instance.strategy.scopes()), TimeSlice()
    for _ in range(MAX_ROUNDS):
        await _wait_until_ready(controller)
        if instance.retired:
            return
        for not_before in run_instance(engine, instance, scopes, SLICE):
            if not_before > engine.now() or time_slice.over or engine.tracker.outbox:
                await anyio.sleep(max(0.0, not_before - engine.now()))
                await time_slice.checkpoint()
                engine.tracker.expire(engine.now())
            await _wait_until_ready(controller)
            if instance.retired:
                return
        while engine.tracker.awaiting_replies:
            await _wait_until_ready(controller)
            await controller.wakeup.wait(0.1)
            engine.tracker.expire(engine.now())
        if not given_back:
            return
        await _wait_for_put_backs(controller, given_back)
        keys = [
            *(each.command.key for each in given_back if isinstance(each, CommandUndone)),
            *engine.findings.by_key,
        ]
        scopes = list(dict.fromkeys(key.scope for key in keys if key.instance is instance))
        given_back.clear()


async def _wait_for_put_backs(controller: Controller, given_back: list[Change]) -> None:
    """Wait until each pod whose surge was refused can be decided on again. A later pass would not know."""
    engine, cluster = controller.engine, controller.engine.accounting.cluster
    refused = [
        eviction.pod.template.workload
        for change in given_back
        if isinstance(change, CommandUndone)
        for eviction in change.evictions
        if engine.accounting.state.refused_surges.of(eviction.pod.uid, engine.now())
    ]
    with anyio.move_on_after(PATIENCE):
        while any(cluster.released_pods(key) or engine.now() < cluster.surplus_until(key) for key in refused):
            await controller.wakeup.wait(0.1)


async def _wait_until_ready(controller: Controller) -> None:
    deadline = time.monotonic() + PATIENCE
    controller.catch_up()
    while not controller.may_act():
        if time.monotonic() > deadline:
            raise ConnectError(f"giving up the pass: {controller.informers.unsynced_reason}")
        await controller.wakeup.wait(0.25)
        controller.catch_up()
