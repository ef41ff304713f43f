"""Records of the kinds that protections and placement consult."""

from collections.abc import Mapping
from typing import NamedTuple

from reconciler.model.nodes import NodeTerm
from reconciler.model.quantities import Resources
from reconciler.model.selectors import Labels, Requirement, Selector
from reconciler.model.storage import Disk


class Pause(NamedTuple):
    """The pause that a namespace's annotations ask for."""

    reason: str
    until: float | None = None
    unreadable_until: str | None = None  # The text of an end that is no time. Such a pause does not end.

    def in_force(self, now: float) -> bool:
        return self.until is None or now < self.until


class Namespace(NamedTuple):
    """A namespace, reduced to its labels and marks."""

    name: str
    labels: Labels
    opted_out: bool = False
    window: str | None = None
    terminating: bool = False
    pause: Pause | None = None


class PodDisruptionBudget(NamedTuple):
    """A budget's selector, and what its status says."""

    namespace: str
    name: str
    selector: Selector
    current: bool  # The status reflects the latest spec.
    allowed: int
    healthy: int
    desired: int
    always_allow_unready: bool
    disrupted: frozenset[str]
    expected: int = 0  # It covers this many pods when none is missing.
    forbids: bool = False  # It says maxUnavailable: 0, which may mean "never move".
    sync_failed: bool = False  # Kubernetes cannot work out its status, and so keeps it shut.

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name

    @property
    def most_down(self) -> int:
        """How many pods it lets be down together."""
        return max(self.allowed, self.expected - self.desired, 0)

    @property
    def is_just_met(self) -> bool:
        """Whether it has just the healthy pods that it asks for, so that one more would open it."""
        return self.current and self.allowed <= 0 and 0 < self.desired == self.healthy


class Service(NamedTuple):
    """A Service that selects pods."""

    namespace: str
    name: str
    selector: Selector


class Claim(NamedTuple):
    """A PersistentVolumeClaim, reduced to its class, its volume, and who can use it."""

    namespace: str
    name: str
    storage_class: str
    volume: str
    one_node: bool = False  # It can be attached to only one node at a time.
    one_pod: bool = False  # Its access mode is ReadWriteOncePod.
    terminating: bool = False
    pod: str = ""  # The UID of the pod whose ephemeral volume it is.
    pending: bool = False  # It names a volume, but is not bound to it yet.
    lost: bool = False  # Its volume has gone, or belongs to another claim.
    selected_node: str = ""  # It is not bound yet, and its volume is being made for this node.


class Volume(NamedTuple):
    """A PersistentVolume, reduced to the nodes that can reach it."""

    name: str
    terms: tuple[NodeTerm, ...] | None
    zones: tuple[Requirement, ...]
    many_nodes: bool = False  # It can be attached to several nodes, whatever its claim asks for.
    disk: Disk | None = None
    in_tree: bool = False  # Its spec has no `csi`, though a CSI driver may have taken it over.
    offered_in: str = ""  # This is its StorageClass, for as long as no claim is bound to it.


class PriorityClass(NamedTuple):
    """A PriorityClass."""

    name: str
    value: int


class Sample(NamedTuple):
    """A node's real usage at one time."""

    at: float
    used: Resources
    taken_after: float = 0.0  # What it measures is no older than this. Zero stands for `at`.

    def is_after(self, moment: float) -> bool:
        """Whether all that it measures came after this time."""
        return (self.taken_after or self.at) > moment


class Usage(NamedTuple):
    """One poll of a metrics provider."""

    nodes: Mapping[str, Sample]
    pods: Mapping[tuple[str, str], Resources]
