"""The steps that commands are made of."""

from dataclasses import dataclass

from reconciler.guards.holds import Motive
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod


@dataclass(frozen=True, slots=True, kw_only=True)
class Evict:
    """The eviction of one pod, with what the decision rested on."""

    pod: Pod
    node: Node
    reason: str
    motive: Motive
    destination: str | None  # Where its replacement is predicted to land.
    domain: tuple[str, str] | None  # The label that it is moved off, if more than its node.
    read_node: bool  # The node must be read once more before the request.
    since: float  # When the violation was first seen.


Step = Evict
