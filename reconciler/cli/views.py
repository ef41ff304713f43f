"""How holds, workloads and node loads appear, in `plan`, `explain` and the status page alike."""

import math
from typing import Any

from reconciler.cluster.store import Store
from reconciler.guards.holds import Hold
from reconciler.model.durations import show_time
from reconciler.model.pods import Pod
from reconciler.strategies.utilization import percentages

RESOURCES = ("cpu", "memory", "pods")

Loads = dict[str, tuple[float, ...]]  # By node: the percentage requested of each of RESOURCES.


def hold_fields(hold: Hold) -> dict[str, Any]:
    until = show_time(hold.until) if hold.until and hold.until != math.inf else None
    return {"heldBy": hold.guard, "why": hold.why, "liftedBy": hold.lifted_by, "until": until}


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
