"""The cluster autoscaler's status, without the times that change at each of its probes."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class NodeGroup:
    """One group of like nodes, whose size the autoscaler sets."""

    name: str
    target: int  # The cloud has been asked for this many nodes.
    registered: int  # This many have a Node, counting those that are being removed.
    minimum: int
    growing_since: float | None = None  # It is set while a scale-up is in progress.

    @property
    def size(self) -> int:
        """The number of its nodes that have joined and are meant to stay."""
        return min(self.target, self.registered)

    @property
    def short_name(self) -> str:
        """Its name without the URL or path that some clouds put before it."""
        return self.name.rpartition("/")[2]


@dataclass(frozen=True, slots=True)
class AutoscalerStatus:
    """What the autoscaler last wrote of its groups, or why that is not known."""

    groups: tuple[NodeGroup, ...] = ()
    nodes: int | None = None  # It saw this many in the whole cluster, whether or not it manages them.
    unknown: str = ""  # This is a whole clause. If it is set, what depends on the status waits.
