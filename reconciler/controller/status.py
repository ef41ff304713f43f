"""The status page's data: plain JSON, built from the controller only when someone asks."""

import heapq
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import structlog

from reconciler import __version__
from reconciler.cluster.store import Store
from reconciler.controller.controller import Controller
from reconciler.engine.findings import Findings, Held
from reconciler.engine.review import QUIET_GUARDS
from reconciler.kube.pacing import TimeSlice
from reconciler.report.fields import RESOURCES, hold_fields, instance_fields, workload_of
from reconciler.report.policy import describe_instance, describe_settings, without_credentials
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


async def _status(controller: Controller, search: str) -> dict[str, Any]:
    engine, elector, options = controller.engine, controller.elector, controller.options
    return {
        "version": __version__,
        "now": controller.clock.now(),
        "dryRun": options.dry_run,
        "leader": controller.in_charge,
        "holder": elector.holder if elector else None,
        "blind": controller.informers.unsynced_reason
        and without_credentials(controller.informers.unsynced_reason),
        "checksOff": controller.informers.checks_off(),
        "pods": controller.store.pod_count,
        "queue": len(engine.queue),
        "heldBy": dict(engine.findings.by_guard),
        "evictions": list(reversed(controller.telemetry.recent)),
        "policy": await _policy(controller),
        "nodes": await node_rows(controller.store),
        "holds": await hold_rows(engine.findings, search),
    }


async def _policy(controller: Controller) -> dict[str, Any]:
    policies, engine, time_slice = controller.policies, controller.engine, TimeSlice()
    errors = [f"{policies.error}\nThe last good policy stays in force."] if policies.error else []
    for uid, verdict in policies.verdicts.items():
        if not verdict.accepted and (raw := policies.resources.by_uid.get(uid)):
            errors.append(f"{raw['metadata']['namespace']}/{raw['metadata']['name']}: {verdict.message}")
    instances = []
    for worker in list(engine.workers):
        instances.append({**describe_instance(worker.instance), "obstacle": worker.obstacle})
        if time_slice.over:
            await time_slice.checkpoint()
    return {
        "file": str(policies.path),
        "errors": list(map(without_credentials, errors)),
        "settings": describe_settings(engine.policy, controller.options.interval),
        "instances": instances,
    }


async def node_rows(store: Store) -> list[list[Any]]:
    """For each node: name, zone, state, taints, and the share requested of cpu, memory and pods."""
    rows, time_slice = [], TimeSlice()
    for node in list(store.nodes.values()):
        load = store.load(node.name)
        present = {name: load.taken.get(name, 0) - load.booked.get(name, 0) for name in RESOURCES}
        shares = percentages(present, node.allocatable, RESOURCES).values()
        state = "not ready" if not node.ready else "cordoned" if node.cordoned else ""
        taints = ", ".join(map(str, node.taints))
        rows.append([node.name, node.labels.get(ZONE, ""), state, taints, *map(round, shares)])
        if time_slice.over:
            await time_slice.checkpoint()
    return rows


@dataclass(slots=True)
class _Alike:
    """One workload's pods that one guard keeps from one instance."""

    first: Held
    count: int = 0
    names: list[str] = field(default_factory=list)


async def hold_rows(findings: Findings, search: str) -> dict[str, Any]:
    """The largest groups of holds. Protections and marks are expected, so they come last."""
    groups: dict[object, _Alike] = {}
    time_slice, words = TimeSlice(), search.lower().split()
    # Copies, since reviews go on whenever this gives way.
    for finding in list(findings.by_key.values()):
        for held in list(finding.holds.values()):
            if time_slice.over:
                await time_slice.checkpoint()
            pod, guard = held.pod, held.hold.guard
            if words:
                text = f"{pod} {pod.node} {pod.template.workload} {held.worker.rule.name} {guard}".lower()
                if not all(word in text for word in words):
                    continue
            key = held.worker, guard, pod.template.workload or pod.uid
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


def _hold_row(group: _Alike) -> dict[str, Any]:
    held = group.first
    return {
        "workload": workload_of(held.pod),
        "count": group.count,
        "pods": group.names,
        **instance_fields(held.worker),
        "reason": held.reason,
        "since": held.since,
        **hold_fields(held.hold),
    }
