"""The status page's data: plain JSON, built from the controller only when someone asks."""

import heapq
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

import structlog

from reconciler import __version__
from reconciler.cluster.store import Store
from reconciler.controller.controller import Controller
from reconciler.engine.findings import Findings, Held
from reconciler.engine.review import QUIET_GUARDS
from reconciler.kube.pacing import TimeSlice
from reconciler.model.workloads import workload_of
from reconciler.report.fields import RESOURCES, hold_fields, instance_fields, pause_fields
from reconciler.report.policy import describe_args, describe_settings, without_credentials
from reconciler.report.status import HoldRow, HoldRows, InstanceRow, NodeRow, PolicyStatus, Status
from reconciler.server.status import serve_status
from reconciler.strategies.utilization import percentages

log = structlog.get_logger()

ZONE = "topology.kubernetes.io/zone"
MOST_HOLD_ROWS = 100
NAMES_A_ROW = 3


@asynccontextmanager
async def status_page(port: int, controller: Controller) -> AsyncIterator[None]:
    """Raises ServeError if the port is taken."""
    async with serve_status(port, partial(_status, controller)) as url:
        log.info("Status page", url=url)
        yield


async def _status(controller: Controller, search: str) -> Status:
    engine, elector = controller.engine, controller.leadership.elector
    return {
        "version": __version__,
        "now": controller.clock.now(),
        "dryRun": engine.options.dry_run,
        "leader": controller.leadership.in_charge(),
        "holder": elector.holder if elector else None,
        "blind": controller.informers.unsynced_reason
        and without_credentials(controller.informers.unsynced_reason),
        "paused": list(map(pause_fields, engine.pauses())),
        "checksOff": controller.maintenance.checks_off(),
        "pods": len(controller.store.pods),
        "queue": len(engine.scheduler.queue),
        "heldBy": dict(engine.findings.by_guard),
        "evictions": controller.telemetry.recent(),
        "policy": await _policy(controller),
        "nodes": await node_rows(controller.store),
        "holds": await hold_rows(engine.findings, search),
    }


async def _policy(controller: Controller) -> PolicyStatus:
    policies, engine, time_slice = controller.policies, controller.engine, TimeSlice()
    errors = [f"{policies.file.error}\nThe last good policy stays in force."] if policies.file.error else []
    errors += [f"{name}: {why}" for name, why in policies.refused().items()]
    rows: list[InstanceRow] = []
    for each in list(engine.instances):
        rows.append(
            {
                **instance_fields(each),
                "paused": each.spec.profile.paused,
                "args": describe_args(each.spec),
                "obstacle": each.cannot_act_reason,
            }
        )
        if time_slice.over:
            await time_slice.checkpoint()
    return {
        "file": str(policies.file.path),
        "errors": list(map(without_credentials, errors)),
        "settings": describe_settings(engine.policy, engine.options.window),
        "instances": rows,
    }


async def node_rows(store: Store) -> list[NodeRow]:
    rows, time_slice = [], TimeSlice()
    for node in list(store.nodes.values()):
        load = store.pods.loads.get(node.name)
        cpu, memory, pods = map(
            round, percentages(load.taken if load else {}, node.allocatable, RESOURCES).values()
        )
        state = "not ready" if not node.ready else "cordoned" if node.cordoned else ""
        taints = ", ".join(map(str, node.taints))
        rows.append((node.name, node.labels.get(ZONE, ""), state, taints, cpu, memory, pods))
        if time_slice.over:
            await time_slice.checkpoint()
    return rows


@dataclass(slots=True)
class _Alike:
    """One workload's pods that one guard keeps from one instance."""

    first: Held
    count: int = 0
    names: list[str] = field(default_factory=list)


async def hold_rows(findings: Findings, search: str) -> HoldRows:
    """The largest groups of holds. Protections and marks are expected, so they come last."""
    groups: dict[object, _Alike] = {}
    time_slice, words = TimeSlice(), search.lower().split()
    # Copies, since reviews go on at each checkpoint.
    for finding in list(findings.by_key.values()):
        for held in list(finding.holds.values()):
            if time_slice.over:
                await time_slice.checkpoint()
            pod, guard = held.pod, held.hold.guard
            if words:
                text = f"{pod} {pod.node} {pod.template.workload} {held.instance.full_name} {guard}".lower()
                if not all(word in text for word in words):
                    continue
            key = held.instance, guard, pod.template.workload or pod.uid
            group = groups.get(key) or groups.setdefault(key, _Alike(held))
            group.count += 1
            if len(group.names) < NAMES_A_ROW:
                group.names.append(pod.name)
    shown: list[_Alike] = []
    waiting = list(groups.values())
    for start in range(0, len(waiting), 2000):
        shown = heapq.nsmallest(MOST_HOLD_ROWS, shown + waiting[start : start + 2000], key=_importance)
        await time_slice.checkpoint()
    return {"groups": len(groups), "rows": list(map(_hold_row, shown))}


def _importance(group: _Alike) -> tuple[object, ...]:
    held = group.first
    return held.hold.guard in QUIET_GUARDS, -group.count, held.pod.namespace, held.pod.name


def _hold_row(group: _Alike) -> HoldRow:
    held = group.first
    return {
        "workload": workload_of(held.pod),
        "count": group.count,
        "pods": group.names,
        **instance_fields(held.instance),
        "reason": held.reason,
        "since": held.since,
        **hold_fields(held.hold),
    }
