"""Which fields an event changed. An event that changes none of these wakes nothing."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from reconciler.model.nodes import Node
from reconciler.model.pods import Pod, SchedulingSpec, Status


class Field(StrEnum):
    """The values are the triggers that logs show."""

    POD_CREATED = "pod created"
    POD_BOUND = "pod bound"  # Also when it is first seen, if it has a node by then.
    POD_LEAVING = "pod leaving"  # Also when a refused eviction takes that back.
    POD_REMOVED = "pod removed"
    POD_LABELS = "pod labels"
    POD_MARKS = "pod marks"
    POD_OWNERS = "pod owners"
    POD_RULES = "pod scheduling rules"
    POD_REQUESTS = "pod requests"
    POD_IMAGES = "pod images"
    POD_PHASE = "pod phase"
    POD_READY = "pod readiness"
    POD_RESTARTS = "pod restarts"
    POD_STATES = "pod container states"
    POD_CONDITIONS = "pod conditions"
    POD_STARTED = "pod start time"
    NODE_ADDED = "node added"
    NODE_REMOVED = "node removed"
    NODE_LABELS = "node labels"
    NODE_TAINTS = "node taints"
    NODE_READY = "node readiness"
    NODE_CORDON = "node cordon"
    NODE_ALLOCATABLE = "node allocatable"
    NODE_MARKS = "node marks"
    NAMESPACE = "namespace"
    BUDGET = "disruption budget"
    CLAIM = "volume claim"
    VOLUME = "volume"
    PRIORITY_CLASS = "priority class"
    USAGE = "usage sample"


class Change(NamedTuple):
    """One object before and after; None where it did not exist."""

    fields: tuple[Field, ...]
    old: Any
    new: Any

    @property
    def latest(self) -> Any:
        return self.new or self.old

    @property
    def sides(self) -> list[Any]:
        return [side for side in (self.old, self.new) if side]


def node_fields(old: Node | None, new: Node | None) -> Iterator[Field]:
    if old is None or new is None:
        yield Field.NODE_ADDED if new else Field.NODE_REMOVED
        return
    for field, name in (
        (Field.NODE_TAINTS, "taints"),
        (Field.NODE_LABELS, "labels"),
        (Field.NODE_READY, "ready"),
        (Field.NODE_CORDON, "cordoned"),
        (Field.NODE_ALLOCATABLE, "allocatable"),
        (Field.NODE_MARKS, "opted_out"),
    ):
        if getattr(old, name) != getattr(new, name):
            yield field


def pod_fields(old: Pod | None, new: Pod | None) -> Iterator[Field]:
    if new is None:
        yield Field.POD_REMOVED
        return
    if old is None:
        yield Field.POD_CREATED
    if new.node != (old.node if old else ""):
        yield Field.POD_BOUND
    if old is None:
        return
    if old.presence is not new.presence:
        yield Field.POD_LEAVING
    if old.started != new.started:
        yield Field.POD_STARTED
    if old.status != new.status:
        yield from _status_fields(old.status, new.status)
    if old.status.conditions != new.status.conditions or old.packed_transitions != new.packed_transitions:
        yield Field.POD_CONDITIONS
    was, now = old.template, new.template
    if was is now:
        return
    if was.labels != now.labels:
        yield Field.POD_LABELS
    if was.marks != now.marks:
        yield Field.POD_MARKS
    if was.owners != now.owners:
        yield Field.POD_OWNERS
    if was.images != now.images:
        yield Field.POD_IMAGES
    if was.needs.requests != now.needs.requests:
        yield Field.POD_REQUESTS
    if _rules(was.needs) != _rules(now.needs) or was.unreadable != now.unreadable:
        yield Field.POD_RULES


def _rules(needs: SchedulingSpec) -> tuple[object, ...]:
    peers = needs.affinity, needs.anti_affinity, needs.spread, needs.ports
    return needs.tolerations, needs.choice, needs.preferences, needs.gated, peers


def _status_fields(old: Status, new: Status) -> Iterator[Field]:
    if old.phase != new.phase:
        yield Field.POD_PHASE
    if old.ready != new.ready:
        yield Field.POD_READY
    if (old.main.restarts, old.init.restarts) != (new.main.restarts, new.init.restarts):
        yield Field.POD_RESTARTS
    if _states(old) != _states(new):
        yield Field.POD_STATES


def _states(status: Status) -> tuple[object, ...]:
    return status.reason, status.main[1:], status.init[1:], status.ephemeral[1:]
