"""The state of a controller, as each scrape of its metrics reads it."""

from collections import Counter

from reconciler.controller.controller import Controller
from reconciler.disruption.leftovers import written
from reconciler.server.metrics import Readings


def readings(controller: Controller) -> Readings:
    engine, policies, intakes = controller.engine, controller.policies, controller.informers.intakes
    writes = dict(written(engine.store))
    stuck = {target for target, record in writes.items() if engine.now() >= record.until}
    awaiting = controller.savings.awaiting()
    return Readings(
        queue_depth=len(engine.scheduler.queue),
        held=dict(engine.findings.by_guard),
        leader=controller.leadership.in_charge(),
        synced=not controller.informers.unsynced_reason,
        policy_errors={"file": int(policies.file.error is not None), "resource": len(policies.refused())},
        paused=Counter(pause.source for pause in engine.pauses()),
        cached={intake.kind.name: len(intake.table) for intake in intakes},
        watch_events={intake.kind.plural: intake.events for intake in intakes},
        nodes_without_usage=len(controller.usage.unmeasured),
        move_writes=Counter(target.kind.name for target in writes),
        emptied_nodes=len(awaiting),
        emptied_devices={name for each in awaiting for name in each.devices},
        emptied_currencies={each.currency for each in awaiting if each.hourly is not None},
        switched_off=sum(each.switched_off for each in engine.instances),
        stuck_moves=len(stuck.union(controller.writer.failing if controller.writer else ())),
    )
