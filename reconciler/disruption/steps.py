"""The steps that commands are made of."""

from dataclasses import dataclass
from enum import StrEnum

from reconciler.guards.holds import Motive, Route
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod


class Action(StrEnum):
    """One request of a step."""

    STEER = "steer"  # Put our soft taint on the pod's node.
    SURGE = "surge"  # Release the pod from its ReplicaSet.
    EVICT = "evict"


@dataclass(frozen=True, slots=True, kw_only=True)
class Evict:
    """The eviction of one pod, with what the decision rested on."""

    pod: Pod
    node: Node
    reason: str
    motive: Motive
    route: Route
    domain: tuple[str, str] | None  # The label that it is moved off, if more than its node.
    read_node: bool  # The node must be read once more before the first request.
    since: float  # When the violation was first seen.

    @property
    def destination(self) -> str | None:
        """Where its replacement is predicted to land."""
        return self.route.destination

    @property
    def actions(self) -> tuple[Action, ...]:
        return (Action.STEER,) * self.route.steer + (Action.SURGE,) * self.route.surge + (Action.EVICT,)


Step = Evict
