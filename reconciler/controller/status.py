"""The status page's data: plain JSON, built from the controller only when someone asks."""

import heapq
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import structlog

from reconciler import __version__
from reconciler.cluster.store import Store
from reconciler.controller.controller import Controller
from reconciler.engine.engine import Engine
from reconciler.engine.findings import Findings, Held
from reconciler.engine.review import QUIET_GUARDS
from reconciler.kube.pacing import TimeSlice
from reconciler.model.pods import Pod
from reconciler.model.workloads import workload_of
from reconciler.placement.devices.usage import devices_now
from reconciler.report.fields import RESOURCES, Json, hold_fields, instance_fields, pause_fields
from reconciler.report.history import PastMove, move_report
from reconciler.report.policy import describe_args, describe_settings, without_credentials
from reconciler.server.status import serve_status
from reconciler.strategies.utilization import percentages

log = structlog.get_logger()

ZONE = "topology.kubernetes.io/zone"
MOST_HOLD_ROWS = MOST_MOVE_ROWS = 100
NAMES_A_ROW = 3


@asynccontextmanager
async def status_page(port: int, controller: Controller) -> AsyncIterator[None]:
    """Raises UserError if the port is taken."""
    async with serve_status(port, partial(_status, controller)) as url:
        log.info("Status page", url=url)
        yield


async def _status(controller: Controller, search: str, node: str) -> Json:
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
        "checksOff": controller.checks_off(),
        "pods": len(controller.store.pods),
        "queue": len(engine.scheduler.queue),
        "heldBy": dict(engine.findings.by_guard),
        "evictions": controller.telemetry.recent(),
        "underWay": move_rows(engine),
        "history": history_rows(controller.telemetry.history.moves(), search, engine.now()),
        "savings": controller.savings.summary(),
        "openNode": (node, pod_rows(engine, node)),
        "policy": await _policy(controller),
        "nodes": await node_rows(controller.store, engine.findings),
        "holds": await hold_rows(engine.findings, search),
    }


async def _policy(controller: Controller) -> Json:
    policies, engine, time_slice = controller.policies, controller.engine, TimeSlice()
    errors = [f"{policies.file.error}\nThe last good policy stays in force."] if policies.file.error else []
    errors += [f"{name}: {why}" for name, why in policies.refused().items()]
    rows: list[Json] = []
    for each in list(engine.instances):
        rows.append(
            {
                **instance_fields(each),
                "paused": each.spec.profile.paused,
                "args": describe_args(each.spec),
                "obstacle": each.cannot_act_reason,
                "switchedOff": each.switched_off,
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


def move_rows(engine: Engine) -> list[Json]:
    rows: list[Json] = []
    sending: set[str] = set()
    for command, doing in islice(engine.tracker.under_way(), MOST_MOVE_ROWS):
        eviction, fields = command.eviction, instance_fields(command.owner)
        sending.update(each.eviction.pod.uid for each in command.reservations)
        where = eviction.destination or ""
        rows.append(
            {
                **fields,
                "pod": str(eviction.pod),
                "node": eviction.pod.node,
                "predicted": where,
                "since": command.decided_at,
                "step": doing,
            }
        )
    evicted = (
        move
        for move in engine.accounting.replacements
        if not (move.landed or move.overdue or move.uid in sending)
    )
    for move in islice(evicted, MOST_MOVE_ROWS - len(rows)):
        fields = {"profile": "", "strategy": move.strategy, "id": "", "dryRun": False}
        doing = f"evicted; waiting for its replacement{' to get a node' if move.replacement else ''}"
        pod = f"{move.workload.partition('/')[0]}/{move.name}"
        rows.append(
            {
                **fields,
                "pod": pod,
                "node": move.source,
                "predicted": move.predicted,
                "since": move.at,
                "step": doing,
            }
        )
    return rows


def history_rows(moves: list[PastMove], search: str, now: float) -> list[Json]:
    def matches(move: PastMove) -> bool:
        text = (
            f"{move.namespace}/{move.pod} {move.workload} {move.node} {move.landed} {move.strategy}".lower()
        )
        return all(word in text for word in search.lower().split())

    return [move_report(each, now) for each in islice(filter(matches, reversed(moves)), MOST_MOVE_ROWS)]


def pod_rows(engine: Engine, node: str) -> list[Json]:
    pods = sorted(engine.accounting.cluster.pods_on(node), key=str) if node else []
    holds: dict[str, list[Json]] = {pod.uid: [] for pod in pods}
    for held in engine.findings if pods else ():
        if held.pod.uid in holds:
            holds[held.pod.uid].append({**instance_fields(held.instance), **hold_fields(held.hold)})
    return [{"name": str(pod), "state": _state(pod), "holds": holds[pod.uid]} for pod in pods]


def _state(pod: Pod) -> str:
    if pod.leaving:
        return "leaving"
    return "" if pod.status.ready else "not ready" if pod.status.phase == "Running" else pod.status.phase


async def node_rows(store: Store, findings: Findings) -> list[tuple[object, ...]]:
    """Name, zone, state, taints; percent of cpu, memory and pods; the number of pods, and of those held.

    For each kind of its devices, a node's row then has the name, the number in use and the total.
    """
    rows: list[tuple[object, ...]] = []
    time_slice = TimeSlice()
    held: dict[str, set[str]] = {}
    for finding in list(findings.by_key.values()):
        for uid, each in finding.holds.items():
            if not each.instance.on_trial:
                held.setdefault(each.pod.node, set()).add(uid)
        if time_slice.over:
            await time_slice.checkpoint()
    for node in list(store.nodes.values()):
        load = store.pods.loads.get(node.name)
        cpu, memory, pods = map(
            round, percentages(load.taken if load else {}, node.allocatable, RESOURCES).values()
        )
        state = "not ready" if not node.ready else "cordoned" if node.cordoned else ""
        taints = ", ".join(map(str, node.taints))
        rows.append(
            (
                node.name,
                node.labels.get(ZONE, ""),
                state,
                taints,
                cpu,
                memory,
                pods,
                len(store.pods.on_node.get(node.name, ())),
                len(held.get(node.name, ())),
                *[(name, *count) for name, count in devices_now(store, node).items()],
            )
        )
        if time_slice.over:
            await time_slice.checkpoint()
    return rows


@dataclass(slots=True)
class _HoldGroup:
    """One workload's pods that one guard keeps from one instance."""

    first: Held
    count: int = 0
    names: list[str] = field(default_factory=list)


async def hold_rows(findings: Findings, search: str) -> Json:
    """The largest groups of holds. Protections and marks are expected, so they come last."""
    groups: dict[object, _HoldGroup] = {}
    time_slice, words = TimeSlice(), search.lower().split()
    # We walk copies, since reviews go on at each checkpoint.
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
            group = groups.get(key) or groups.setdefault(key, _HoldGroup(held))
            group.count += 1
            if len(group.names) < NAMES_A_ROW:
                group.names.append(pod.name)
    shown: list[_HoldGroup] = []
    waiting = list(groups.values())
    for start in range(0, len(waiting), 2000):
        shown = heapq.nsmallest(MOST_HOLD_ROWS, shown + waiting[start : start + 2000], key=_importance)
        await time_slice.checkpoint()
    return {"groups": len(groups), "rows": list(map(_hold_row, shown))}


def _importance(group: _HoldGroup) -> tuple[object, ...]:
    held = group.first
    return held.hold.guard in QUIET_GUARDS, -group.count, held.pod.namespace, held.pod.name


def _hold_row(group: _HoldGroup) -> Json:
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
