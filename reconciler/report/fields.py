"""How instances, holds and workloads appear, in `plan`, `explain` and the status page alike."""

import math
from typing import TypedDict

from reconciler.commands.instance import StrategyInstance
from reconciler.guards.holds import Hold
from reconciler.model.durations import show_time
from reconciler.model.pods import Pod

RESOURCES = ("cpu", "memory", "pods")


class InstanceFields(TypedDict):
    """The names of a strategy instance."""

    profile: str
    strategy: str
    id: str


class HoldFields(TypedDict):
    """A hold."""

    heldBy: str
    why: str
    liftedBy: str
    until: str | None


def instance_fields(instance: StrategyInstance) -> InstanceFields:
    return {"profile": instance.profile, "strategy": instance.name, "id": instance.id}


def hold_fields(hold: Hold) -> HoldFields:
    until = show_time(hold.until) if hold.until and hold.until != math.inf else None
    return {"heldBy": hold.guard, "why": hold.why, "liftedBy": hold.lifted_by, "until": until}


def workload_of(pod: Pod) -> str:
    return pod.template.workload or f"{pod.namespace}/Pod/{pod.name}"
