"""How a drain has ended. Its JSON form is what `-o json` prints."""

from dataclasses import dataclass, field
from enum import StrEnum

from reconciler.drain.plan import DrainPlan, Fate
from reconciler.drain.progress import PodProgress
from reconciler.model.pods import Pod
from reconciler.report.fields import Json


class Ending(StrEnum):
    """The end of a drain. Only the first two are a success."""

    DRAINED = "drained"
    WOULD_DRAIN = "would drain"
    REFUSED = "refused"  # The simulation has found an obstacle, or a permission is missing.
    BLOCKED = "blocked"  # The pods that are left cannot be moved.
    UNCORDONED = "uncordoned"
    TIMED_OUT = "timed out"
    INTERRUPTED = "interrupted"


@dataclass
class DrainResult:
    """All that a drain has found and done so far."""

    ending: Ending = Ending.INTERRUPTED
    plan: DrainPlan = field(default_factory=lambda: DrainPlan([], [], 0))
    missing_permissions: list[str] = field(default_factory=list)
    cordoned: list[str] = field(default_factory=list)  # These were not cordoned before.
    pods: list[PodProgress] = field(default_factory=list)
    not_undone: dict[str, str] = field(default_factory=dict)  # For each object, why our write is still on it.
    seconds: float = 0.0

    @property
    def succeeded(self) -> bool:
        return self.ending in (Ending.DRAINED, Ending.WOULD_DRAIN) and not self.not_undone

    def as_json(self) -> Json:
        return {
            "result": self.ending.value,
            "nodes": self.plan.nodes,
            "missingPermissions": self.missing_permissions,
            "plan": [_fate(each) for each in self.plan.fates],
            "cordoned": self.cordoned,
            "pods": [_progress(each) for each in self.pods],
            "notUndone": [{"object": name, "why": why} for name, why in self.not_undone.items()],
            "seconds": round(self.seconds, 1),
        }


def _pod(pod: Pod) -> Json:
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "node": pod.node,
        "workload": pod.template.workload or None,
    }


def _fate(fate: Fate) -> Json:
    return _pod(fate.pod) | {
        "action": fate.action.value,
        "destination": fate.destination or None,
        "problem": fate.problem.value if fate.problem else None,
        "goesDown": fate.goes_down,
        "why": fate.why or None,
        "liftedBy": fate.remedy or None,
        "waitsFor": fate.waits_for or None,
    }


def _progress(progress: PodProgress) -> Json:
    state = {
        "state": progress.state.value,
        "detail": progress.detail or None,
        "landed": progress.landed or None,
    }
    return _pod(progress.pod) | state
