"""What a review can wait for. Every hold names at least one of these."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from reconciler.cluster.changes import (
    AvoidedNodesChanged,
    BookingChange,
    Change,
    ClaimChange,
    Field,
    NamespaceChange,
    NodeChange,
    PdbChange,
    PdbReleased,
    PodChange,
    PriorityClassChange,
    ReplacementExcused,
    ServiceChange,
    VolumeChange,
    WorkloadChange,
    WorkloadWatchChange,
)
from reconciler.model.nodes import Node
from reconciler.model.owners import Owner

_FREES_ROOM = {Field.POD_REMOVED, Field.POD_PHASE, Field.POD_REQUESTS, Field.BOOKING}
_MOVES_PEERS = {*_FREES_ROOM, Field.POD_BOUND, Field.POD_LEAVING, Field.POD_LABELS, Field.POD_RULES}
_CHANGES_ROLE = {Field.POD_OWNERS, Field.POD_LABELS, Field.POD_MARKS}
_CHANGES_WORKLOAD = {*_CHANGES_ROLE, Field.POD_CREATED, Field.POD_REMOVED, Field.POD_READY, Field.POD_PHASE}
_CHANGES_READY_NODES = {Field.NODE_ADDED, Field.NODE_REMOVED, Field.NODE_READY, Field.NODE_MARKS}
_SWAY_THE_SCHEDULER = (
    NodeChange,
    NamespaceChange,
    ServiceChange,
    ClaimChange,
    VolumeChange,
    AvoidedNodesChanged,
)


class WakeOn(ABC):
    """A condition that a change can meet. Each says itself which changes do, so none can lack a cause."""

    __slots__ = ()

    @classmethod
    @abstractmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        """The conditions of this type that the change meets."""


class NodePredicate(ABC):
    """A condition that is tried against each node that changes or gains room."""

    __slots__ = ()

    @abstractmethod
    def matches(self, node: Node) -> bool: ...


@dataclass(frozen=True, slots=True)
class Until:
    """A time. It is infinite where time alone will not help."""

    at: float


class Always(Enum):
    """Something that wakes every held pod anyway. A hold names it when nothing else can lift it."""

    POD_CHANGE = auto()
    POLICY_CHANGE = auto()
    STRATEGY_TRIGGER = auto()


WakeCondition = WakeOn | NodePredicate
Wake = WakeCondition | Until | Always
Wakes = tuple[Wake, *tuple[Wake, ...]]  # At least one.


@dataclass(frozen=True, slots=True)
class AnyNodeChanged(WakeOn):
    """A change to any node."""

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, NodeChange):
            yield cls()


@dataclass(frozen=True, slots=True)
class ReadyNodesChanged(WakeOn):
    """A change to how many nodes there are, or how many are ready."""

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, NodeChange) and not _CHANGES_READY_NODES.isdisjoint(change.fields):
            yield cls()


@dataclass(frozen=True, slots=True)
class NodeChanged(WakeOn):
    """A change to this node."""

    name: str

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, NodeChange):
            yield cls(change.latest.name)


@dataclass(frozen=True, slots=True)
class AnyNamespaceChanged(WakeOn):
    """A change to any namespace."""

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, NamespaceChange):
            yield cls()


@dataclass(frozen=True, slots=True)
class NamespaceChanged(WakeOn):
    """A change to this namespace."""

    name: str

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, NamespaceChange):
            yield cls(change.latest.name)


@dataclass(frozen=True, slots=True)
class PriorityClassChanged(WakeOn):
    """A change to any PriorityClass."""

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, PriorityClassChange):
            yield cls()


@dataclass(frozen=True, slots=True)
class VolumeChanged(WakeOn):
    """A change to any PersistentVolume."""

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, VolumeChange):
            yield cls()


@dataclass(frozen=True, slots=True)
class ClaimChanged(WakeOn):
    """A change to a claim in this namespace."""

    namespace: str

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, ClaimChange):
            yield cls(change.latest.namespace)


@dataclass(frozen=True, slots=True)
class ServiceChanged(WakeOn):
    """A change to a Service in this namespace."""

    namespace: str

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, ServiceChange):
            yield cls(change.latest.namespace)


@dataclass(frozen=True, slots=True)
class ScoresChanged(WakeOn):
    """Any change that can alter which node the scheduler picks for a pod."""

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if _moved(change) or isinstance(change, _SWAY_THE_SCHEDULER):
            yield cls()


@dataclass(frozen=True, slots=True)
class PdbChanged(WakeOn):
    """A change to a budget in this namespace, or to what we count against one."""

    namespace: str

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, PdbChange):
            yield cls(change.latest.namespace)
        elif isinstance(change, PdbReleased):
            yield cls(change.namespace)


@dataclass(frozen=True, slots=True)
class PodChanged(WakeOn):
    """A change to this pod."""

    uid: str

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, PodChange):
            yield cls(change.latest.uid)


@dataclass(frozen=True, slots=True)
class PeersChanged(WakeOn):
    """A pod or booking of this namespace arriving, leaving, or changing what peers see of it."""

    namespace: str

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if moved := _moved(change):
            yield cls(moved.latest.namespace)


@dataclass(frozen=True, slots=True)
class PodsOnNodeChanged(WakeOn):
    """The same as PeersChanged, for the pods and bookings on this node."""

    node: str

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if moved := _moved(change):
            yield from (cls(side.node) for side in (moved.old, moved.new) if side)


@dataclass(frozen=True, slots=True)
class PodsOfOwnerChanged(WakeOn):
    """The same as PeersChanged, for the pods and bookings of this owner."""

    owner: Owner

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if moved := _moved(change):
            yield from (cls(owner) for side in moved.sides for owner in side.template.owners)


@dataclass(frozen=True, slots=True)
class UnscheduledPodsChanged(WakeOn):
    """A pod or booking with no node getting one, leaving or changing."""

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if (moved := _moved(change)) and moved.old and not moved.old.node:
            yield cls()


@dataclass(frozen=True, slots=True)
class NominationChanged(WakeOn):
    """A change to a pod that is nominated to a node, or was."""

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, PodChange) and any(pod.nominated for pod in change.sides):
            yield cls()


@dataclass(frozen=True, slots=True)
class WorkloadChanged(WakeOn):
    """A change that may leave this workload with more pods, or fewer down."""

    workload: str

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, ReplacementExcused):
            yield cls(change.workload)
        elif isinstance(change, WorkloadChange):
            yield from map(cls, _workloads_of(change))
        elif isinstance(change, PodChange) and _changes_workload(change):
            yield from (cls(pod.template.workload) for pod in change.sides)


@dataclass(frozen=True, slots=True)
class GangChanged(WakeOn):
    """The same as WorkloadChanged, for the members of this gang. A policy can make any label name one."""

    namespace: str
    keys: str
    name: str

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, PodChange) and _changes_workload(change):
            for pod in change.sides:
                if gang := pod.template.role.gang:
                    yield cls(gang.namespace, gang.keys, gang.name)
                yield from (cls(pod.namespace, *label) for label in pod.template.labels.items())


@dataclass(frozen=True, slots=True)
class PodTemplateChanged(WakeOn):
    """A change to what the replacements of this workload's pods will ask for."""

    workload: str

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, WorkloadChange):
            old, new = change.old, change.new
            if not old or not new or old.requests != new.requests:
                yield from map(cls, _workloads_of(change))


@dataclass(frozen=True, slots=True)
class WorkloadWatchChanged(WakeOn):
    """The watch on any kind of owner breaking or recovering."""

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, WorkloadWatchChange):
            yield cls()


@dataclass(frozen=True, slots=True)
class OwnerChanged(WakeOn):
    """The same as WorkloadChanged, for the pods of this owner."""

    owner: Owner

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, PodChange) and _changes_workload(change):
            yield from (cls(owner) for pod in change.sides for owner in pod.template.owners)


@dataclass(frozen=True, slots=True)
class HeldOn(WakeOn):
    """The wait of a scope that holds a pod on this node: for a change to that pod, or to the node's marks.

    Only the router knows which pods a scope holds, so it matches the pods itself.
    """

    node: str

    @classmethod
    def caused_by(cls, change: Change) -> Iterator[Self]:
        if isinstance(change, NodeChange) and Field.NODE_MARKS in change.fields:
            yield cls(change.latest.name)


def nodes_to_try(change: Change) -> list[str]:
    """The nodes that may match a NodePredicate after this change, though they did not before."""
    if isinstance(change, NodeChange):
        return [change.latest.name]
    if (moved := _moved(change)) and moved.old and not _FREES_ROOM.isdisjoint(moved.fields):
        return [moved.old.node]
    return []


def _moved(change: Change) -> PodChange | BookingChange | None:
    if isinstance(change, (PodChange, BookingChange)) and not _MOVES_PEERS.isdisjoint(change.fields):
        return change
    return None


def _workloads_of(change: WorkloadChange) -> set[str]:
    return {key for side in change.sides for key in (side.key, side.part_of, side.controller) if key}


def _changes_workload(change: PodChange) -> bool:
    if not _CHANGES_WORKLOAD.isdisjoint(change.fields):
        return True
    # A ready pod that starts to leave cannot lift a hold, and a big workload has many waiters.
    return Field.POD_LEAVING in change.fields and not (change.latest.leaving and change.latest.status.ready)
