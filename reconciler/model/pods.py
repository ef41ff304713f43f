"""Pods, split so that replicas share all but a small tuple.

`Template` and `SchedulingSpec` compare by identity: the store keeps one of each while a pod uses it,
which also makes them cheap keys for caches.
"""

import math
from array import array
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from enum import Enum
from operator import attrgetter
from struct import Struct
from typing import NamedTuple

from reconciler.model.devices import PodClaim
from reconciler.model.marks import TEMPLATE_HASH, UndoRecord
from reconciler.model.nodes import ANY_NODE, Node, NodeChoice, Preferences, Tolerations, blocking_taint
from reconciler.model.owners import Owner, system_of
from reconciler.model.quantities import Resources
from reconciler.model.roles import NO_ROLE, Role
from reconciler.model.selectors import Labels, Selector
from reconciler.model.storage import Disk, EphemeralVolume
from reconciler.model.systems import System

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
# A node's load has these keys for the amounts that scoring assumes of containers without requests.
ASSUMED = {"cpu": "assumed cpu", "memory": "assumed memory"}


class PodTerm(NamedTuple):
    """A pod affinity or anti-affinity term, with its default namespace filled in."""

    key: str
    selector: Selector
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None


class Topology(NamedTuple):
    """The nodes that a spread constraint counts, and the label that groups them into domains."""

    key: str
    required_keys: tuple[str, ...]
    choice: NodeChoice
    tolerations: Tolerations | None  # This is None when taints are ignored.

    def domain_of(self, node: Node) -> str | None:
        if not all(key in node.labels for key in self.required_keys) or not self.choice.matches(node):
            return None
        if self.tolerations is not None and blocking_taint(self.tolerations, node):
            return None
        return node.labels[self.key]


class Spread(NamedTuple):
    """A topology spread constraint, with its `matchLabelKeys` merged into its selector."""

    namespace: str
    selector: Selector
    topology: Topology
    max_skew: int
    min_domains: int
    hard: bool


class HostPort(NamedTuple):
    """A port that a pod takes on its node."""

    port: int
    protocol: str
    ip: str  # Empty for the wildcard.

    def clashes(self, other: "HostPort") -> bool:
        same_port = self.port == other.port and self.protocol == other.protocol
        return same_port and (self.ip == other.ip or not self.ip or not other.ip)


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class SchedulingSpec:
    """The part of a pod's spec that the scheduler reads."""

    requests: Resources  # They include one of `pods`, and no amount is zero.
    requested_names: tuple[str, ...] = ()
    tolerations: Tolerations = ()
    choice: NodeChoice = ANY_NODE
    preferences: Preferences = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    ports: tuple[HostPort, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    # The scheduler has met these requests for extended resources by a claim, so `requests` lacks them.
    claimed: tuple[tuple[str, int], ...] = ()
    other_scheduler: str = ""
    gated: bool = False
    preempts: bool = True
    assumed: tuple[tuple[str, int], ...] = ()  # The keys are the values of ASSUMED.
    scored_requests: tuple[int, int] = (0, 0)  # The CPU and memory that NodeResourcesFit scores it by.
    preferred_terms: tuple[tuple[int, PodTerm], ...] = ()  # Anti-affinity has a negative weight.
    node_features: tuple[str, ...] = ()  # A node must declare these.
    named_node: str = ""  # Only a replacement has this: the `nodeName` of its owner's template.

    @property
    def has_devices(self) -> bool:
        """Whether it gets devices through resource claims."""
        return bool(self.resource_claims or self.claimed)

    @property
    def load(self) -> Resources:
        """What the pod adds to its node's load."""
        return {**self.requests, **dict(self.assumed)} if self.assumed else self.requests

    @property
    def scored_terms(self) -> list[tuple[int, PodTerm]]:
        """Its terms that affect where other pods land, with their weights. Required affinity weighs 1."""
        return [*self.preferred_terms, *((1, term) for term in self.affinity)]

    def equals(self, other: "SchedulingSpec") -> bool:
        return self is other or (self.requests == other.requests and _RULES(self) == _RULES(other))

    def hash_of_values(self) -> int:
        return hash((frozenset(self.requests.items()), _RULES(self)))


_RULES = attrgetter(*(each.name for each in fields(SchedulingSpec) if each.name != "requests"))


class Marks(NamedTuple):
    """What a pod's annotations and labels tell a descheduler."""

    opted_out: bool = False
    autoscaler: str = ""  # The autoscaler's own do-not-evict mark, if set.
    forced: bool = False  # The evict annotation has any value but "false", which is all that upstream asks.
    expendable: bool = False  # That value is "true".
    prefers_to_stay: bool = False
    static: bool = False
    window: str | None = None
    profile: str | None = None
    request_only: bool = False
    in_progress: bool = False  # Its operator is already moving or restarting it.
    deletion_cost: int = 0
    undisrupted_for: float = 0.0  # Karpenter's mark can protect it for this many seconds from its start.
    index_failures: int = 0  # Its index of an Indexed Job has failed this often before.
    surge: bool | None = None
    released: UndoRecord | None = None  # It is set while a move has taken the pod out of its ReplicaSet.
    named_victim: UndoRecord | None = None  # It is set while a put-back has lowered its deletion cost.
    daemon: bool = False  # The cluster autoscaler is to treat it like a DaemonSet's pod.
    safe_volumes: bool = False  # The cluster autoscaler may discard all that it keeps on its node's disk.


NO_MARKS = Marks()


@dataclass(slots=True, eq=False, weakref_slot=True)  # A frozen one would take three times as long to make.
class Template:
    """The part of a pod that its replicas have in common. It must never be changed."""

    namespace: str
    labels: Labels
    needs: SchedulingSpec
    marks: Marks = NO_MARKS
    owners: tuple[Owner, ...] = ()  # The controller comes first.
    workload: str = ""  # The key of the workload that its first owner makes; empty for a bare pod.
    revision: str = ""
    priority: int | None = None
    priority_class: str = ""
    qos: int = 0  # 0 is BestEffort, 1 is Burstable, and 2 is Guaranteed.
    images: tuple[str, ...] = ()
    claims: tuple[str, ...] = ()
    local_storage: bool = False
    empty_dir: bool = False  # Some of that storage is an emptyDir, whose data ends with the pod.
    local_disk: bool = False  # Some of that storage is not in memory.
    unreadable: str = ""  # This says why it could not be understood. Such a pod is never evicted.
    ephemeral_volumes: tuple[EphemeralVolume, ...] = ()
    inline_disks: tuple[Disk, ...] = ()  # The pod names these in-tree disks itself, with no claim.
    init_images: tuple[str, ...] = ()
    volume_images: tuple[str, ...] = ()
    controlled: bool = False  # Its first owner is its controller.
    restarts: bool = True  # Its restartPolicy is Always.
    role: Role = NO_ROLE
    preset_node: str = ""  # Its controller created it with this `nodeName`, so it skipped the scheduler.

    @property
    def controller(self) -> Owner | None:
        """The owner that promises a replacement. For a released pod, it is the one that it returns to."""
        return self.owners[0] if self.controlled else None

    @property
    def system(self) -> System:
        """The facts about its workload's kind."""
        return system_of(self.workload)

    @property
    def runs_once(self) -> bool:
        return not self.restarts or self.system.runs_once

    @property
    def is_daemon(self) -> bool:
        """Whether it belongs to its node, by its owner's kind or by the cluster autoscaler's mark."""
        return self.system.per_node or self.marks.daemon

    @property
    def has_only_scratch(self) -> bool:
        """Whether the cluster autoscaler would discard all of its local storage."""
        return not self.local_disk or self.marks.safe_volumes

    @property
    def has_volumes(self) -> bool:
        """Whether it has a volume that the scheduler reads."""
        return bool(self.claims or self.ephemeral_volumes or self.inline_disks)

    @property
    def owner_keys(self) -> set[str]:
        """The keys of all that owns it, directly or through other objects."""
        return {self.workload, self.role.owner, *(each.key for each in self.owners)} - {""}

    def equals(self, other: "Template") -> bool:
        return (
            self.labels == other.labels
            and _TEMPLATE_FIELDS(self) == _TEMPLATE_FIELDS(other)
            and self.needs.equals(other.needs)
        )

    def sharing_with(self, sibling: "Template") -> "Template":
        """Return an equal template that reuses the equal parts of `sibling`, to save memory."""
        if self.owners is sibling.owners or self.owners != sibling.owners:
            return self
        labels = copy(self.labels)
        assert isinstance(labels, dict)
        labels.update({key: each for key, each in sibling.labels.items() if labels.get(key) == each})
        images = sibling.images if self.images == sibling.images else self.images
        needs = sibling.needs if self.needs.equals(sibling.needs) else self.needs
        return replace(self, labels=labels, needs=needs, owners=sibling.owners, images=images)

    def as_released(self) -> "Template":
        """What selectors see of such a pod once a move has taken it out of its ReplicaSet."""
        return replace(self, labels={key: each for key, each in self.labels.items() if key != TEMPLATE_HASH})


_TEMPLATE_FIELDS = attrgetter(*(each.name for each in fields(Template) if each.name != "needs"))


class Containers(NamedTuple):
    """The present state of one list of containers."""

    restarts: int = 0
    waiting: tuple[str, ...] = ()
    terminated: tuple[str, ...] = ()
    exit_codes: tuple[int, ...] = ()


class Condition(NamedTuple):
    """A pod condition, without its times."""

    type: str
    status: str
    reason: str


class Status(NamedTuple):
    """A pod's status, without what differs between replicas."""

    phase: str = ""
    finished: bool = False
    ready: bool = False
    reason: str = ""
    main: Containers = Containers()
    init: Containers = Containers()
    ephemeral: Containers = Containers()
    conditions: tuple[Condition, ...] = ()
    nominated: str = ""  # This node is being cleared for the pod, which has none yet.
    job_tracked: bool = False  # It has the finalizer that its Job removes once it has counted its end.

    @property
    def is_disrupted(self) -> bool:
        """Whether it was evicted, preempted or stopped with its node, and not simply deleted."""
        return any(each.type == "DisruptionTarget" and each.status == "True" for each in self.conditions)

    def reasons(self, init: bool, ephemeral: bool = False) -> set[str]:
        """The pod's own reason, and why its containers wait or ended."""
        lists = [self.main, self.init] if init else [self.main]
        if ephemeral:
            lists.append(self.ephemeral)
        return {self.reason, *(reason for each in lists for reason in each.waiting + each.terminated)} - {""}

    def exit_codes(self, init: bool) -> set[int]:
        return {*self.main.exit_codes, *self.init.exit_codes} if init else set(self.main.exit_codes)


class Presence(Enum):
    """A pod's progress towards leaving its node."""

    STAYING = "staying"
    # It still runs, but we have decided to evict it, a move has released it, or its operator is removing it.
    ADMITTED = "admitted"
    TERMINATING = "terminating"


STAYING, ADMITTED, TERMINATING = Presence


def presence_of(terminating: bool, marks: Marks, status: Status) -> Presence:
    """A pod's presence, as far as the pod itself shows it."""
    if terminating:
        return TERMINATING
    return ADMITTED if marks.released or (marks.in_progress and not status.finished) else STAYING


def packed_times(times: Sequence[int]) -> bytes:
    """When a pod was created and started, and when each condition changed; zero where it does not say.

    A terminating pod has the end of its grace period after those.
    As a tuple, these would be a third of a pod's size. Times before 1970 or after 2106 are cut off there.
    """
    try:
        return array("I", times).tobytes()
    except OverflowError:
        return array("I", [min(max(each, 0), 2**32 - 1) for each in times]).tobytes()


_CREATED_AND_STARTED = Struct("II").unpack_from


class Pod(NamedTuple):
    """A pod, reduced to what decisions read."""

    uid: str
    name: str
    node: str  # It is empty until the pod is bound.
    template: Template
    status: Status
    presence: Presence
    times: bytes = bytes(8)  # `packed_times` makes it.

    @property
    def created(self) -> float:
        """When the pod was created. It is infinite if that is not known, so that the pod is never old."""
        return _CREATED_AND_STARTED(self.times)[0] or math.inf

    @property
    def started(self) -> float | None:
        return _CREATED_AND_STARTED(self.times)[1] or None

    @property
    def namespace(self) -> str:
        return self.template.namespace

    @property
    def leaving(self) -> bool:
        return self.presence is not STAYING

    @property
    def nominated(self) -> str:
        """The node on which the scheduler keeps room for it, if it still waits for one."""
        return "" if self.node or self.leaving or self.status.finished else self.status.nominated

    @property
    def transitions(self) -> list[float]:
        """When each of `status.conditions` last changed; zero where the pod does not say."""
        return list(array("I", self.times)[2 : 2 + len(self.status.conditions)])

    @property
    def exit_due(self) -> float | None:
        """When its grace period ends, if it is terminating."""
        return next(iter(array("I", self.times)[2 + len(self.status.conditions) :]), None)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Booking(NamedTuple):
    """A share of a node that is kept for the replacement of a pod that we evict."""

    uid: str  # This is the evicted pod's UID.
    node: str  # It is empty if no node could be predicted.
    template: Template
    steered_off: str = ""  # The node that needs our soft taint until the replacement is bound.

    @property
    def namespace(self) -> str:
        return self.template.namespace
