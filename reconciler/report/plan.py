"""The result of `plan`. Its JSON form is released: fields can be added, but not changed."""

from typing import TypedDict

from reconciler.cluster.view import ClusterView
from reconciler.commands.instance import StrategyInstance
from reconciler.engine.planner import Planner
from reconciler.model.durations import show_time
from reconciler.model.pods import Pod
from reconciler.report.fields import (
    RESOURCES,
    HoldFields,
    InstanceFields,
    PauseFields,
    hold_fields,
    instance_fields,
    pause_fields,
    workload_of,
)
from reconciler.strategies.utilization import percentages

Shares = dict[str, float]  # The percentage requested of each of RESOURCES.


class Wanted(InstanceFields):
    """A pod that an instance wants gone."""

    namespace: str
    name: str
    node: str
    workload: str
    reason: str


class Eviction(Wanted):
    """A pod that the pass would evict."""

    destination: str | None
    steps: list[str]  # In order, of "steer", "surge" and "evict".


class HeldPod(Wanted, HoldFields):
    """A pod that the pass would hold."""


class Obstacle(InstanceFields):
    """An instance that cannot act."""

    why: str


class NodeShift(TypedDict):
    """A node whose load the pass would change."""

    name: str
    before: Shares
    after: Shares


class PlanReport(TypedDict):
    """What one pass would do."""

    evictions: list[Eviction]
    trials: list[Eviction]  # What profiles on trial would report.
    held: list[HeldPod]
    paused: list[PauseFields]
    obstacles: list[Obstacle]
    nodes: list[NodeShift]
    reviewed: dict[str, int]
    now: str


def plan_report(planner: Planner) -> PlanReport:
    engine = planner.engine
    before = _loads(engine.disruptions.cluster)
    plan = planner.run()
    evictions: list[Eviction] = [
        {
            **_wanted(step.pod, instance, step.reason),
            "destination": step.destination,
            "steps": list(map(str, step.actions)),
        }
        for instance, step in plan.evictions
    ]
    return {
        "evictions": [each for each in evictions if not each["dryRun"]],
        "trials": [each for each in evictions if each["dryRun"]],
        "held": [
            {**_wanted(each.pod, each.instance, each.reason), **hold_fields(each.hold)} for each in plan.held
        ],
        "paused": list(map(pause_fields, engine.pauses())),
        "obstacles": [
            {**instance_fields(each), "why": each.cannot_act_reason}
            for each in engine.instances
            if each.cannot_act_reason
        ],
        "nodes": [
            {"name": name, "before": _rounded(before[name]), "after": _rounded(after)}
            for name, after in sorted(_loads(engine.disruptions.cluster).items())
            if after != before[name]
        ],
        "reviewed": {"nodes": len(engine.store.nodes), "pods": len(engine.store.pods)},
        "now": show_time(engine.now()),
    }


def _wanted(pod: Pod, instance: StrategyInstance, reason: str) -> Wanted:
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "node": pod.node,
        "workload": workload_of(pod),
        **instance_fields(instance),
        "reason": reason,
    }


def _loads(cluster: ClusterView) -> dict[str, Shares]:
    """Each node's load once the leaving pods have gone and their replacements have landed."""
    loads = {}
    for name, node in cluster.nodes.items():
        load = cluster.load(name)
        used = {each: load.staying.get(each, 0) + load.booked.get(each, 0) for each in RESOURCES}
        loads[name] = percentages(used, node.allocatable, RESOURCES)
    return loads


def _rounded(shares: Shares) -> Shares:
    return {name: round(share, 2) for name, share in shares.items()}
