"""What a drain is expected to do with each pod."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from reconciler.drain.request import DrainRequest
from reconciler.drain.strategy import DrainArgs
from reconciler.model.pods import Pod


class Action(StrEnum):
    """What the drain does about a pod."""

    SURGE = "surge"
    EVICT = "evict"
    WAIT = "wait"  # The pod ends by itself.
    NONE = "none"  # The pod cannot be moved.


class Problem(StrEnum):
    """A reason not to begin."""

    STRANDED = "stranded"  # No node would take its replacement.
    LOST = "lost"  # Nothing would replace it.
    DOWN = "down"  # Its workload would go down, though that can be prevented.
    BLOCKED = "blocked"  # It could never be moved. `--force` does not help.


class Refusal(NamedTuple):
    """The API server's refusal, in a dry run, of a pod's eviction or of its replacement."""

    why: str
    for_now: bool = False  # The answer means "try again later".


class Fate(NamedTuple):
    """What the drain is expected to do with one pod."""

    pod: Pod
    action: Action
    destination: str = ""
    problem: Problem | None = None
    why: str = ""  # This explains the problem, or else `goes_down`.
    remedy: str = ""
    goes_down: bool = False
    waits_for: str = ""


@dataclass(frozen=True)
class DrainPlan:
    """The fates of a drain's pods, in the order in which they are to go."""

    nodes: list[str]
    fates: list[Fate]
    daemon_pods: int  # These stay, as do static and finished pods.
    unselected_pods: int = 0  # The pod selector leaves these out.

    def carried_out_by(self, request: DrainRequest) -> DrainArgs:
        """The arguments with which the strategy follows this plan."""
        return DrainArgs(
            request=request,
            nodes=frozenset(self.nodes),
            order=tuple(each.pod.uid for each in self.fates),
            announced=frozenset(each.pod.template.workload for each in self.fates if each.goes_down),
            overridden=frozenset(each.pod.template.workload for each in self.fates if each.problem),
        )

    def obstacles(self, force: bool) -> list[Fate]:
        """The pods for whose sake the drain must not begin."""
        return [
            each for each in self.fates if each.problem and (not force or each.problem is Problem.BLOCKED)
        ]
