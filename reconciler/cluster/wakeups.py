"""What a review can wait for. Every hold names at least one of these."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

from reconciler.cluster.changes import (
    AvoidedNodesChanged,
    BookingChange,
    Change,
    Field,
    KindChange,
    NamespaceChange,
    NodeChange,
    PdbChange,
    PdbReleased,
    PodChange,
    PodWatchChange,
    ReplacementExcused,
    TaintsAnswered,
    WorkloadChange,
    WorkloadWatchChange,
)
from reconciler.model.nodes import Node
from reconciler.model.pods import Booking, Pod

C = TypeVar("C", bound=Change)
K = TypeVar("K", bound=Hashable)

_FREES_ROOM = {Field.POD_REMOVED, Field.POD_PHASE, Field.POD_REQUESTS, Field.BOOKING}
_MOVES_PEERS = {*_FREES_ROOM, Field.POD_BOUND, Field.POD_LEAVING, Field.POD_LABELS, Field.POD_RULES}
_CHANGES_ROLE = {Field.POD_OWNERS, Field.POD_LABELS, Field.POD_MARKS}
_CHANGES_WORKLOAD = {*_CHANGES_ROLE, Field.POD_CREATED, Field.POD_REMOVED, Field.POD_READY, Field.POD_PHASE}
_CHANGES_READY_NODES = {Field.NODE_ADDED, Field.NODE_REMOVED, Field.NODE_READY, Field.NODE_MARKS}
_CHANGES_SCORES = NodeChange, NamespaceChange, KindChange, AvoidedNodesChanged
_STORAGE_SETUP = {Field.STORAGE_CLASS, Field.CSI_DRIVER, Field.CSI_NODE}
_FROM_TEMPLATE = attrgetter("requests", "node_name", "resource_claims")


@dataclass(frozen=True, slots=True, eq=False)
class WakeType:
    """A type of change, and the keys of the conditions that such a change meets."""

    change_type: type[Change]
    keys: Callable[[Any], Iterable[Hashable]]

    def met_by(self, change: Change) -> Iterable["WakeOn"]:
        return (
            [WakeOn(self, key) for key in self.keys(change)] if isinstance(change, self.change_type) else ()
        )


@dataclass(frozen=True, slots=True)
class WakeOn:
    """A condition that a change can meet, such as `NodeChanged("a")`."""

    type: WakeType
    key: Hashable


def keyed(change_type: type[C], keys: Callable[[C], Iterable[K]]) -> Callable[[K], WakeOn]:
    """Declare a condition that takes a key. A change meets it for each of its `keys`."""
    return partial(WakeOn, WakeType(change_type, keys))


def unkeyed(change_type: type[C], test: Callable[[C], object] = lambda change: True) -> Callable[[], WakeOn]:
    """Declare a condition that takes no key. Each change that passes the test meets it."""
    return partial(keyed(change_type, lambda change: [None] if test(change) else []), None)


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


def _moved_sides(change: Change) -> Sequence[Pod | Booking]:
    return moved.sides if (moved := _moved(change)) else ()


def _workload_sides(change: PodChange) -> Sequence[Pod]:
    """The pod before and after, if the change may leave its workload with more pods, or fewer down."""
    # A ready pod that starts to leave cannot lift a hold, and a big workload has many waiters.
    leaves_ready = change.latest.leaving and change.latest.status.ready
    may_lift = Field.POD_LEAVING in change.fields and not leaves_ready
    return change.sides if may_lift or not _CHANGES_WORKLOAD.isdisjoint(change.fields) else ()


def _changed_workloads(change: Change) -> Iterable[str]:
    if isinstance(change, PodChange):
        return [pod.template.workload for pod in _workload_sides(change)]
    if isinstance(change, WorkloadChange):
        return {key for side in change.sides for key in (side.key, side.part_of, side.controller) if key}
    return [change.workload] if isinstance(change, ReplacementExcused) else []


def _workloads_with_new_template(change: WorkloadChange) -> Iterable[str]:
    old, new = change.old, change.new
    is_same = old and new and _FROM_TEMPLATE(old) == _FROM_TEMPLATE(new)
    return () if is_same else _changed_workloads(change)


def _changed_gangs(change: PodChange) -> Iterator[tuple[str, str, str]]:
    for pod in _workload_sides(change):
        if gang := pod.template.role.gang:
            yield gang.namespace, gang.keys, gang.name
        for key, value in pod.template.labels.items():  # A policy can make any label name a gang.
            yield pod.namespace, key, value


def _namespace_if(kind: Field, change: KindChange[Any]) -> list[str]:
    return [change.latest.namespace] if change.field is kind else []


def _changes_disks(change: Change) -> bool:
    if isinstance(change, KindChange):
        return change.field in (Field.ATTACHMENT, Field.CLAIM, Field.VOLUME)
    return any(each.template.has_volumes for each in _moved_sides(change))


def _budget_namespaces(change: Change) -> list[str]:
    if isinstance(change, PdbChange):
        return [change.latest.namespace]
    return [change.namespace] if isinstance(change, PdbReleased) else []


def _node_with_new_marks(change: NodeChange) -> list[str]:
    return [change.latest.name] if Field.NODE_MARKS in change.fields else []


def _changes_devices(change: Change) -> bool:
    if isinstance(change, KindChange):
        return change.field in (Field.DEVICES, Field.RESOURCE_CLAIM)
    return any(each.template.needs.has_devices for each in _moved_sides(change))


def _had_no_node(change: Change) -> bool:
    moved = _moved(change)
    return bool(moved and moved.old and not moved.old.node)


# These are met by any change to an object of their kind, or to the one that their key names.
AnyNodeChanged = unkeyed(NodeChange)
AnyNamespaceChanged = unkeyed(NamespaceChange)
PriorityClassChanged = unkeyed(KindChange, lambda change: change.field is Field.PRIORITY_CLASS)
VolumeChanged = unkeyed(KindChange, lambda change: change.field is Field.VOLUME)
NodeChanged = keyed(NodeChange, lambda change: [change.latest.name])
NamespaceChanged = keyed(NamespaceChange, lambda change: [change.latest.name])
PodChanged = keyed(PodChange, lambda change: [change.latest.uid])

# These take a namespace. PdbChanged is also met when one of our evictions stops counting against a budget.
ClaimChanged = keyed(KindChange, partial(_namespace_if, Field.CLAIM))
ServiceChanged = keyed(KindChange, partial(_namespace_if, Field.SERVICE))
PdbChanged = keyed(Change, _budget_namespaces)

# These are met when a pod or booking arrives, leaves, or changes what its peers see of it.
PeersChanged = keyed(Change, lambda change: {pod.namespace for pod in _moved_sides(change)})
PodsOnNodeChanged = keyed(Change, lambda change: [pod.node for pod in _moved_sides(change)])
PodsOfOwnerChanged = keyed(
    Change, lambda change: [owner for pod in _moved_sides(change) for owner in pod.template.owners]
)
UnscheduledPodsChanged = unkeyed(Change, _had_no_node)

# These are met when a workload, owner or gang may have more pods than before, or fewer that are down.
WorkloadChanged = keyed(Change, _changed_workloads)
OwnerChanged = keyed(
    PodChange, lambda change: [owner for pod in _workload_sides(change) for owner in pod.template.owners]
)
GangChanged = keyed(PodChange, _changed_gangs)

# A device, a class or a claim has changed, or a pod or booking with claims has arrived or left.
DevicesChanged = unkeyed(Change, _changes_devices)
# Some instance keeps our soft taint on other nodes than before, or makes room for other pods.
AvoidedChanged = unkeyed(AvoidedNodesChanged)
# The soft taints that an instance has asked for all show, or one has been refused.
TaintsSettled = unkeyed(TaintsAnswered)
# The autoscaler's status or the queried prices have changed.
SavingsChanged = unkeyed(KindChange, lambda change: change.field in (Field.AUTOSCALER, Field.PRICES))
# A StorageClass, CSIDriver or CSINode has changed.
StorageSetupChanged = unkeyed(KindChange, lambda change: change.field in _STORAGE_SETUP)
# Some node may have fewer disks attached than before.
DisksChanged = unkeyed(Change, _changes_disks)
# The number of nodes, or of ready nodes, has changed.
ReadyNodesChanged = unkeyed(NodeChange, lambda change: not _CHANGES_READY_NODES.isdisjoint(change.fields))
# The scheduler may now pick another node for some pod.
ScoresChanged = unkeyed(Change, lambda change: _moved(change) or isinstance(change, _CHANGES_SCORES))
# A pod that is nominated to a node, or was, has changed.
NominationChanged = unkeyed(PodChange, lambda change: any(pod.nominated for pod in change.sides))
# The replacements of this workload's pods will make other requests or claims, or name another node.
PodTemplateChanged = keyed(WorkloadChange, _workloads_with_new_template)
# The watch on some kind of owner has broken or recovered.
WorkloadWatchChanged = unkeyed(WorkloadWatchChange)
# Our copy of the pods is no longer behind.
PodsCaughtUp = unkeyed(PodWatchChange)
# A scope that holds a pod on this node waits for a change to the node's marks. The router also uses this
# condition to find the scope when the held pod changes.
HeldOn = keyed(NodeChange, _node_with_new_marks)
