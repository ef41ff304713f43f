"""How holds, workloads and node loads appear, in `plan`, `explain` and the status page alike."""

import math
from collections.abc import Mapping
from typing import Any

from reconciler.cluster.store import Store
from reconciler.engine.worker import Worker
from reconciler.guards.holds import Hold
from reconciler.model.durations import show_time
from reconciler.model.pods import Pod
from reconciler.strategies.utilization import percentages

RESOURCES = ("cpu", "memory", "pods")

Loads = dict[str, tuple[float, ...]]  # By node: the percentage requested of each of RESOURCES.


def hold_fields(hold: Hold) -> dict[str, Any]:
    until = show_time(hold.until) if hold.until and hold.until != math.inf else None
    return {"heldBy": hold.guard, "why": hold.why, "liftedBy": hold.lifted_by, "until": until}


def instance_fields(worker: Worker) -> dict[str, str]:
    return {"profile": worker.profile, "strategy": worker.name, "id": worker.id}


def instance_name(fields: Mapping[str, Any]) -> str:
    return str(fields["strategy"]) + (f" ({fields['id']})" if fields["id"] else "")


def lifting(hold: Mapping[str, Any]) -> str:
    """What lifts a hold, from its `hold_fields`."""
    what, until = hold["liftedBy"], hold["until"]
    if until and what == "time":
        return f"until {until}"
    return f"lifted by {what}" + (f" ({until})" if until and until not in what else "")


def workload_of(pod: Pod) -> str:
    return pod.template.workload or f"{pod.namespace}/Pod/{pod.name}"


def node_loads(store: Store) -> Loads:
    """As they will be once the leaving pods have gone and their replacements have landed."""
    loads = {}
    for name, node in store.nodes.items():
        load = store.load(name)
        used = {each: load.staying.get(each, 0) + load.booked.get(each, 0) for each in RESOURCES}
        loads[name] = tuple(percentages(used, node.allocatable, RESOURCES).values())
    return loads
