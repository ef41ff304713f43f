"""The decision to evict one pod."""

from dataclasses import dataclass

from reconciler.guards.holds import Motive, Route
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod


@dataclass(frozen=True, slots=True, kw_only=True)
class Eviction:
    """A pod that has been admitted, with what the decision rested on."""

    pod: Pod
    node: Node
    reason: str
    motive: Motive
    route: Route
    steps: tuple[str, ...]  # These are the names of the steps that move it, in order.
    domain: tuple[str, str] | None  # This is the label that it is moved off, if more than its node.
    read_node: bool  # If true, the node must be read once more before the first request.
    since: float  # This is when the violation was first seen.

    @property
    def destination(self) -> str | None:
        """Where its replacement is predicted to land."""
        return self.route.destination
