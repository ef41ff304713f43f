"""What we intend, laid over what the watches report: pods that are to leave, and room that is booked."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from functools import partial
from itertools import count as counter
from types import MappingProxyType

from reconciler.cluster.changes import AvoidedNodesChanged, BookingChange, Change, PodChange
from reconciler.cluster.indexes import Groups, count
from reconciler.cluster.nodes import NodeTable
from reconciler.cluster.store import Store
from reconciler.model.nodes import Node
from reconciler.model.pods import ADMITTED, STAYING, Booking, Pod, Template

ARRIVALS_KEPT = 3600.0
_VERSIONS = counter(1)  # No two overlays share a version, so a cache cannot take one for another.


class Victim(Enum):
    """How far a pod's eviction has got, as far as the watches cannot show it."""

    LEAVING = auto()  # It breaks no rule any more, but still takes its room.
    # The next two are only for simulations.
    GONE = auto()  # It is out of sight, and its workload has one pod fewer.
    REPLACED = auto()  # It is out of sight, and its workload counts a ready pod in its place.


class Overlay:
    """The victims and bookings of one group of profiles. A store can have many, and none sees another."""

    def __init__(self, store: Store, silent: bool = False) -> None:
        """Nobody is told of a `silent` overlay's changes."""
        self.store, self._silent = store, silent
        self.version = 0  # Equal versions mean equal contents, while the store's stays the same.
        self.node_table = store.nodes  # A simulator that changes a node gets a copy.
        self.nodes = MappingProxyType(self.node_table)
        self.pods: dict[str, Pod | None] = {}  # These are the victims, as views are to see them.
        self.victims_on: Groups[str, str] = Groups()
        # For each workload, this counts the victims that the store shows as staying.
        self.leaving: dict[str, int] = {}
        # The store counts this many ready pods too many for each workload.
        self.leaving_ready: dict[str, int] = {}
        self.admitted: dict[str, int] = {}  # This is `leaving`, plus the victims that count as replaced.
        self.bookings: dict[str, Booking] = {}  # The key is the victim's UID.
        self.bookings_on: Groups[str, str] = Groups()
        self.bookings_of: Groups[Template, str] = Groups()
        self.steered: Groups[str, str] = Groups()  # For each node, these bookings need our soft taint on it.
        self.expected: set[str] = set()  # These replacements are not bound yet, and bookings stand for them.
        self.vacated: dict[str, float] = {}  # For each node, this is when a victim last exited.
        # This is when a balancing move last brought each workload to each node. The latest is last.
        self.arrived: dict[tuple[str, str], float] = {}
        self.avoided: frozenset[str] = frozenset()  # These nodes keep our soft taint between moves.
        # This has the same nodes, under the instance that asks for them.
        self.avoided_by: dict[str, frozenset[str]] = {}
        self.kept_by_others: frozenset[str] = frozenset()  # Another author has that taint on these nodes.
        self.avoided_by_anyone: frozenset[str] = frozenset()  # This is `avoided` and `kept_by_others`.
        self.untainted: frozenset[str] = frozenset()  # A simulation supposes that our taint has left these.
        self.served_by: dict[str, frozenset[str]] = {}  # Each instance is making room for these pending pods.
        self._victims: dict[str, Victim] = {}
        self._undo_log: list[Callable[[], None]] | None = None

    @property
    def drafting(self) -> bool:
        return self._undo_log is not None

    def set_victim(self, uid: str, state: Victim | None) -> None:
        """With None, the pod is as the watch reports it again."""
        pod, before = self.store.pods.get(uid), self._victims.get(uid)
        if pod is None or state is before:
            return
        old = self.pods.get(uid, pod)
        self._unindex(pod)
        if state:
            self._index(pod, state)
        self._changed(partial(self.set_victim, uid, before), pod.node)
        new = self.pods.get(uid, pod)
        if (old or new) and (change := PodChange(old, new, origin=self)).fields:
            self.publish(change)

    def as_replica(self, pod: Pod) -> Pod:
        """The pod as its workload counts it. Unlike `pods`, this keeps a victim that is out of sight."""
        if not (state := self._victims.get(pod.uid)) or pod.presence is not STAYING:
            return pod
        if state is Victim.REPLACED:
            return pod._replace(status=pod.status._replace(ready=True))
        return pod._replace(presence=ADMITTED)

    def book(self, victim: Pod, node: str, steered: bool = False) -> None:
        """Keep room for the victim's replacement; on node "" if none could be predicted."""
        self.set_booking(
            victim.uid, Booking(victim.uid, node, victim.template, victim.node if steered else "")
        )

    def unbook(self, uid: str) -> None:
        self.set_booking(uid, None)

    def set_expected(self, uid: str, expected: bool) -> None:
        if expected != (uid in self.expected):
            self.expected ^= {uid}
            self._changed(partial(self.set_expected, uid, not expected))

    def avoid(self, instance: str, nodes: frozenset[str]) -> None:
        """Replace the nodes that this instance keeps new pods away from."""
        if nodes == (before := self.avoided_by.get(instance, frozenset())):
            return
        self.avoided_by = {name: each for name, each in (self.avoided_by | {instance: nodes}).items() if each}
        self.avoided = frozenset().union(*self.avoided_by.values())
        self._avoided_changed(partial(self.avoid, instance, before))

    def set_untainted(self, nodes: frozenset[str]) -> None:
        if nodes != (before := self.untainted):
            self.untainted = nodes
            self._changed(partial(self.set_untainted, before))

    def set_kept_by_others(self, nodes: frozenset[str]) -> None:
        if nodes != (before := self.kept_by_others):
            self.kept_by_others = nodes
            self._avoided_changed(partial(self.set_kept_by_others, before))

    def serve(self, instance: str, uids: frozenset[str]) -> None:
        """Replace the pending pods that this instance makes room for. Not in a draft."""
        if uids != self.served_by.get(instance, frozenset()):
            self.served_by = {
                name: each for name, each in (self.served_by | {instance: uids}).items() if each
            }
            self.publish(AvoidedNodesChanged(self))

    def set_node(self, name: str, node: Node | None) -> None:
        """Change a node, or with None remove it, in this overlay alone."""
        if self.node_table is self.store.nodes:
            self._use_nodes(self.store.nodes.forked())
        before = self.nodes.get(name)
        self.node_table.put(name, node)
        self._changed(partial(self.set_node, name, before), name)

    @contextmanager
    def copied(self) -> Iterator["Overlay"]:
        """A silent overlay that starts with the same victims and bookings, and ends with the block."""
        copy = Overlay(self.store, silent=True)
        try:
            for uid, state in self._victims.items():
                copy.set_victim(uid, state)
            for uid, booking in self.bookings.items():
                copy.set_booking(uid, booking)
            copy.avoided, copy.avoided_by, copy.expected = self.avoided, self.avoided_by, set(self.expected)
            copy.kept_by_others, copy.avoided_by_anyone = self.kept_by_others, self.avoided_by_anyone
            if self.node_table is not self.store.nodes:
                copy._use_nodes(self.node_table.forked())
            yield copy
        finally:
            self.store.pods.followers.discard(copy)
            for booking in copy.bookings.values():
                self.store.templates.release(booking.template)

    @contextmanager
    def rolled_back(self) -> Iterator[None]:
        """Undo the block's changes when it ends. Nobody is told of them."""
        outer, version = self._undo_log, self.version
        log = self._undo_log = []
        try:
            yield
        finally:
            self._undo_log = []  # The undoing is not published either.
            for undo in reversed(log):
                undo()
            self._undo_log, self.version = outer, version

    def follow(self, old: Pod, new: Pod | None) -> bool:
        """Take on what the watch reports of a pod. True if it is one of our victims."""
        if not (state := self._victims.get(old.uid)):
            return False
        self._unindex(old)
        if new:
            self._index(new, state)
        if old.node and (not new or (new.status.finished and not old.status.finished)):
            self.vacated[old.node] = self.store.now()
        return True

    def note_arrival(self, workload: str, node: str, at: float) -> None:
        self.arrived[workload, node] = max(at, self.arrived.pop((workload, node), at))

    def prune(self) -> None:
        self.vacated = {node: at for node, at in self.vacated.items() if node in self.store.nodes}
        oldest = self.store.now() - ARRIVALS_KEPT
        self.arrived = {key: at for key, at in self.arrived.items() if at > oldest}

    def set_booking(self, uid: str, new: Booking | None) -> None:
        if (old := self.bookings.get(uid)) == new:
            return
        if new:
            self.store.templates.retain(new.template)  # It may outlive the last pod of its template.
        if old:
            del self.bookings[uid]
            self.bookings_on.discard(old.node, uid)
            self.bookings_of.discard(old.template, uid)
            self.steered.discard(old.steered_off, uid)
            self.store.templates.release(old.template)
        if new:
            self.bookings[uid] = new
            self.bookings_on.add(new.node, uid)
            self.bookings_of.add(new.template, uid)
            if new.steered_off:
                self.steered.add(new.steered_off, uid)
        change = BookingChange(old, new, origin=self)
        self._changed(partial(self.set_booking, uid, old), *(side.node for side in change.sides))
        self.publish(change)

    def _use_nodes(self, table: NodeTable) -> None:
        self._changed(partial(self._use_nodes, self.node_table))
        self.node_table, self.nodes = table, MappingProxyType(table)

    def publish(self, change: Change) -> None:
        """Tell the store's handlers of a change, unless it is only supposed."""
        if not self._silent and not self.drafting:
            self.store.changes.publish(change)

    def _index(self, pod: Pod, state: Victim) -> None:
        self._victims[pod.uid] = state
        leaving = pod._replace(presence=ADMITTED) if pod.presence is STAYING else pod
        self.pods[pod.uid] = leaving if state is Victim.LEAVING else None
        self.victims_on.add(pod.node, pod.uid)
        self._count(pod, state, 1)
        self.store.pods.followers.add(self)

    def _unindex(self, pod: Pod) -> None:
        if state := self._victims.pop(pod.uid, None):
            del self.pods[pod.uid]
            self.victims_on.discard(pod.node, pod.uid)
            self._count(pod, state, -1)
        if not self._victims:
            self.store.pods.followers.discard(self)

    def _count(self, pod: Pod, state: Victim, step: int) -> None:
        if pod.presence is not STAYING or pod.status.finished:
            return
        count(self.admitted, pod.template.workload, step)
        if state is Victim.REPLACED:
            if not pod.status.ready:
                count(self.leaving_ready, pod.template.workload, -step)
        else:
            count(self.leaving, pod.template.workload, step)
            if pod.status.ready:
                count(self.leaving_ready, pod.template.workload, step)

    def _avoided_changed(self, undo: Callable[[], None]) -> None:
        self.avoided_by_anyone = self.avoided | self.kept_by_others if self.kept_by_others else self.avoided
        self._changed(undo)
        self.publish(AvoidedNodesChanged(self))

    def _changed(self, undo: Callable[[], None], *nodes: str) -> None:
        self.version = next(_VERSIONS)
        for node in filter(None, nodes):
            self.store.room_log.note(node)
        if self._undo_log is not None:
            self._undo_log.append(undo)
