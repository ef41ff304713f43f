"""What has become of the nodes that ConsolidateNodes set out to empty. The ledger keeps it."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from reconciler.cluster.view import ClusterView

# After a failure, a node or group is left alone for this long, and twice as long after each further one.
FIRST_WAIT, LONGEST_WAIT = 3600.0, 86400.0

# The bounds keep a damaged ledger's values out.
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0, lt=2**63)]


@dataclass(frozen=True)
class Failure:
    """Why a node or a group of nodes is left alone, and for how long."""

    name: str
    why: str
    pod: str  # This is the UID of the pod at fault, if there is one.
    at: Amount
    wait: Amount

    @property
    def until(self) -> float:
        return self.at + self.wait


@dataclass(frozen=True)
class EmptiedNode:
    """A node whose last pod we have evicted, and what its removal would save."""

    name: str
    created: Amount  # This tells it from a later node of the same name.
    at: Amount
    instance: str
    group: str
    cpu: Amount
    memory: Count
    devices: dict[str, Count]
    hourly: Amount | None
    currency: str

    def is_gone(self, cluster: ClusterView) -> bool:
        node = cluster.nodes.get(self.name)
        # An unreadable node has no time of creation.
        return not node or (node.created != self.created and not node.unreadable)


class Failures(dict[str, Failure]):
    """The latest failure of each node, or of each group."""

    def record(self, name: str, why: str, now: float, pod: str = "") -> None:
        wait = min(2 * self[name].wait, LONGEST_WAIT) if name in self else FIRST_WAIT
        self[name] = Failure(name, why, pod, now, wait)


class Drains:
    """The drains that have failed, and the emptied nodes that have yet to be removed."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self.failed = Failures()
        self.emptied: dict[str, EmptiedNode] = {}
        self.not_removed = Failures()  # These groups kept an emptied node for too long, and refilled it.

    def take_removed(self) -> list[EmptiedNode]:
        """Forget the emptied nodes that have gone, and return them."""
        removed = [each for each in self.emptied.values() if each.is_gone(self._cluster)]
        for each in removed:
            del self.emptied[each.name]
            self.not_removed.pop(each.group, None)
        return removed

    def prune(self, now: float) -> None:
        """Forget the failures that no longer bear on a later try."""
        for name, each in list(self.failed.items()):
            if not (self._cluster.pod(each.pod) if each.pod else now < each.until):
                del self.failed[name]
        for name, each in list(self.not_removed.items()):
            if now >= each.until + LONGEST_WAIT:
                del self.not_removed[name]
