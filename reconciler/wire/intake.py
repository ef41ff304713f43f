"""Feeds API objects of one kind into the store, from a list, a watch or a snapshot."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import structlog

from reconciler.cluster.store import Store
from reconciler.model.objects import Budget, Namespace
from reconciler.model.pods import BOOKED
from reconciler.model.selectors import EVERYTHING
from reconciler.wire import objects
from reconciler.wire.pods import read_pod
from reconciler.wire.values import (
    MALFORMED,
    Raw,
    describe,
    name_of,
    namespace_of,
    uid_of,
)

log = structlog.get_logger()

KINDS = (
    *("Node", "Namespace", "Pod", "PodDisruptionBudget"),
    *("PersistentVolumeClaim", "PersistentVolume", "PriorityClass"),
)

# How to key an object, read it and store it, and the table that it ends in.
_Route = tuple[Callable[[Raw], Any], Callable[[Raw], Any], Callable[[Any, Any], None], Mapping[Any, Any]]


def _namespaced(raw: Raw) -> tuple[str, str]:
    return namespace_of(raw), name_of(raw)


class Intake:
    """A relist is applied in place, as ordinary changes, so it needs no second copy of the cluster."""

    def __init__(self, store: Store, kind: str) -> None:
        self.kind = kind
        self.events = 0
        routes: dict[str, _Route] = {
            "Pod": (uid_of, read_pod, store.set_pod, store.pods),
            "Node": (name_of, objects.read_node, store.set_node, store.nodes),
            "Namespace": (name_of, objects.read_namespace, store.set_namespace, store.namespaces),
            "PodDisruptionBudget": (_namespaced, objects.read_budget, store.set_budget, store.budgets),
            "PersistentVolumeClaim": (_namespaced, objects.read_claim, store.set_claim, store.claims),
            "PersistentVolume": (name_of, objects.read_volume, store.set_volume, store.volumes),
            "PriorityClass": (
                name_of,
                objects.read_priority_class,
                store.set_priority_class,
                store.priority_classes,
            ),
        }
        self._key, self._read, self._set, self.table = routes[kind]
        self._unseen: set[Any] = set()

    def begin_list(self) -> None:
        self._unseen = set(self.table)

    def end_list(self) -> Iterator[None]:
        unseen, self._unseen = self._unseen, set()
        for key in unseen:
            if getattr(self.table.get(key), "presence", None) is not BOOKED:
                self._set(key, None)
                yield

    def put(self, raw: Raw) -> None:
        self.events += 1
        try:
            key = self._key(raw)
        except MALFORMED as error:
            log.warning("Skipping an object with no name", kind=self.kind, error=describe(error))
            return
        self._unseen.discard(key)
        try:
            record = self._read(raw)
            problem = self._problem(record)
        except MALFORMED as error:
            record, problem = self._closed(key), describe(error)
        if problem and problem != self._problem(self.table.get(key)):
            name = raw["metadata"].get("name")
            namespace = raw["metadata"].get("namespace", "")
            log.warning(
                "Cannot understand object", kind=self.kind, namespace=namespace, name=name, error=problem
            )
        self._set(key, record)

    def remove(self, raw: Raw) -> None:
        self.events += 1
        self._set(self._key(raw), None)

    def _problem(self, record: Any) -> str:
        if record is None:
            return ""
        return str(getattr(record.template if self.kind == "Pod" else record, "unreadable", ""))

    def _closed(self, key: Any) -> Namespace | Budget | None:
        """What stands in for an unreadable object: a missing claim, volume or class already holds."""
        if self.kind == "Namespace":
            return Namespace(key, {}, opted_out=True)
        if self.kind == "PodDisruptionBudget":
            return Budget(key[0], key[1], EVERYTHING, False, 0, 0, 0, False, frozenset())
        return None
