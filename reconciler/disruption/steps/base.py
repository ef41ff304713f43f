"""What every step of a move is, and what a step that patches a node or a pod adds to that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar, Literal, NamedTuple

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.store import Store
from reconciler.disruption.reservation import Reservation
from reconciler.disruption.steps.json_patch import Patch, Raw, remove, set_undo_record
from reconciler.guards.holds import Route
from reconciler.model.marks import MOVE, UndoRecord
from reconciler.model.pods import Pod
from reconciler.wire.marks import read_undo_record

SHOWS_WITHIN = 10.0  # The watch shows a write of ours within this long, if it was made.

Operations = Callable[[Raw], Patch | None]  # This has the meaning of `Write.operations`.


class Wait(NamedTuple):
    """What a move is waiting for."""

    what: str


class Abort(NamedTuple):
    """The reason to end a move without an eviction."""

    why: str
    futile: bool = True  # If true, trying again at once would end the same way.
    denied: bool = False  # If true, the cluster does not allow this step for the pod.


class Step(ABC):
    """One request of a move."""

    name: ClassVar[str]  # `plan`, the log and the history show this.
    while_sending: ClassVar[str]  # The status page shows this.

    def __init__(self, reservation: Reservation) -> None:
        self.reservation, self.eviction = reservation, reservation.eviction

    @staticmethod
    @abstractmethod
    def is_needed(pod: Pod, route: Route) -> bool:
        """Whether the move of a pod that has been admitted takes this step."""


class Target(NamedTuple):
    """A node or a pod, and the kind of write that is made on it."""

    kind: type["Undoable"]
    name: str
    namespace: str = ""
    uid: str = ""

    def __str__(self) -> str:
        return f"pod {self.namespace}/{self.name}" if self.namespace else f"node {self.name}"

    def patch(
        self,
        raw: Raw,
        operations: Operations,
        record: UndoRecord,
        needed_until: float,
        may_renew: Callable[[UndoRecord], bool] = lambda record: True,
    ) -> Patch | None:
        """The patch that makes the write on the object as it was just read; None if it cannot be made.

        If the write is there already, its record is replaced only if it ends too soon and `may_renew` agrees.
        """
        if self.uid and raw["metadata"]["uid"] != self.uid:
            return None
        patch, present = operations(raw), read_undo_record(raw["metadata"])
        if patch is None or (not patch and (present.until >= needed_until or not may_renew(present))):
            return patch
        return [*set_undo_record(raw, record), *patch]

    def undo_patch(self, raw: Raw, may_undo: Callable[[UndoRecord], bool]) -> Patch:
        """The patch that undoes the write. It is empty if there is none, or `may_undo` says no."""
        operations = self.kind.undo_operations(raw)
        if operations is None or not may_undo(read_undo_record(raw["metadata"])):
            return []
        return [*operations, *remove(raw, "annotations", MOVE)]


class Undoable(ABC):
    """A kind of write on a pod or a node. The patch that makes it also writes the undo record.

    What undoes a write is static, since any later leader must be able to do it from the object alone.
    """

    name: ClassVar[str]
    resource: ClassVar[Literal["nodes", "pods"]]
    log_undone: ClassVar[str]
    undo_words: ClassVar[tuple[str, str]]  # `clean-up` says that it would do the first, or did the second.
    # A write is costly if it makes the cluster start a pod. From then on the move keeps its place in the
    # limits, only `progress` can call it off, and a request that fails is sent again.
    is_costly: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def undo_operations(raw: Raw) -> Patch | None:
        """The operations that undo the write. It is None if the object has nothing to undo."""

    @classmethod
    @abstractmethod
    def written(cls, store: Store) -> Iterator[tuple[Target, UndoRecord]]:
        """Every such write that the watches show, whichever installation made it."""

    @staticmethod
    def is_kept(target: Target, overlay: Overlay, expired: bool) -> bool:
        """Whether the write must stay though no command moves that very pod. Its record may be `expired`."""
        return False


class Write(Step, Undoable):
    """A step that patches the pod or its node, and then waits."""

    label: ClassVar[str] = ""  # The write adds this label to the pod, if one is given.
    while_waiting: ClassVar[str]  # The status page shows this.
    log_written: ClassVar[str]
    lag: ClassVar[float] = 0.0  # The next step follows no sooner than this.
    written_at = 0.0

    @property
    def target(self) -> Target:
        pod = self.eviction.pod
        if self.resource == "nodes":
            return Target(type(self), pod.node)
        return Target(type(self), pod.name, pod.namespace, pod.uid)

    @abstractmethod
    def operations(self, raw: Raw) -> Patch | None:
        """The operations that make the write: none if it is there, and None if it cannot be made."""

    def begin(self, now: float) -> None:
        """Take note that the write has been made."""
        self.written_at = now

    @abstractmethod
    def progress(self, now: float) -> Wait | Abort | None:
        """What follows the write. It is None once the next step may be sent. The pod must still exist."""

    def denied(self, why: str, now: float) -> bool:
        """Take note that a webhook refuses the write. True if the pod can be decided on without it."""
        return False

    def aborted(self, abort: Abort, now: float) -> None:
        """Keep the pod from being tried again at once."""
        retries = self.reservation.owner.accounting.state.retries
        retries.record(self.eviction.pod, "unconfirmed", abort.why, now)
