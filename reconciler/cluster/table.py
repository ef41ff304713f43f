"""The records of one kind, as the watches last reported them."""

from collections.abc import Hashable
from functools import partial
from typing import ClassVar, TypeVar

from reconciler.cluster.change_queue import ChangeQueue
from reconciler.cluster.changes import AvailabilityChange, Change, Field, KindChange, RecordChange

K = TypeVar("K", bound=Hashable)
R = TypeVar("R")


class Table(dict[K, R]):
    """The records of one kind, by key. Only `put` may change it."""

    availability_change: ClassVar[type[Change]] = AvailabilityChange

    def __init__(self, changes: ChangeQueue, change_type: type[RecordChange[R]] | Field) -> None:
        self.version = 0  # It goes up with each change.
        self.available = True  # It is False for a kind that is forbidden or absent.
        self._changes = changes
        self._change_type = (
            partial(KindChange, change_type) if isinstance(change_type, Field) else change_type
        )

    def put(self, key: K, new: R | None) -> None:
        """Store the record, or with None remove it. The change is published once the indexes have it."""
        if (old := self.get(key)) == new:
            return
        if new is None:
            del self[key]
        else:
            self[key] = new
        self.version += 1
        self._reindex(key, old, new)
        self._publish(old, new)

    def set_available(self, available: bool) -> None:
        if available != self.available:
            self.available, self.version = available, self.version + 1
            self._changes.publish(self.availability_change())

    def _reindex(self, key: K, old: R | None, new: R | None) -> None:
        pass

    def _publish(self, old: R | None, new: R | None) -> None:
        if self._changes.handlers and (change := self._change_type(old, new)).fields:
            self._changes.publish(change)
