"""How instances, holds and workloads appear, in `plan`, `explain` and the status page alike."""

import math
from typing import TypedDict

from reconciler.commands.instance import StrategyInstance
from reconciler.guards.holds import Hold
from reconciler.guards.pause import PauseInForce
from reconciler.model.durations import show_time

RESOURCES = ("cpu", "memory", "pods")


class InstanceFields(TypedDict):
    """The names of a strategy instance."""

    profile: str
    strategy: str
    id: str
    dryRun: bool  # Its profile is on trial.


class HoldFields(TypedDict):
    """A hold."""

    heldBy: str
    why: str
    liftedBy: str
    until: str | None


class PauseFields(HoldFields):
    """A pause that is in force."""

    source: str
    profile: str | None  # None if it covers them all.


def instance_fields(instance: StrategyInstance) -> InstanceFields:
    return {
        "profile": instance.profile,
        "strategy": instance.name,
        "id": instance.id,
        "dryRun": instance.on_trial,
    }


def hold_fields(hold: Hold) -> HoldFields:
    until = show_time(hold.until) if hold.until and hold.until != math.inf else None
    return {"heldBy": hold.guard, "why": hold.why, "liftedBy": hold.lifted_by, "until": until}


def pause_fields(pause: PauseInForce) -> PauseFields:
    return {
        "source": pause.source,
        "profile": pause.profile.name if pause.profile else None,
        **hold_fields(pause.hold),
    }
