"""Feeds API objects of one kind into the store, from a list, a watch or a snapshot."""

from collections.abc import Iterator
from typing import Generic

import structlog
from google.protobuf.message import DecodeError

from reconciler.cluster.store import Store
from reconciler.cluster.table import K, R
from reconciler.wire.kinds import Kind
from reconciler.wire.values import MALFORMED, Raw, describe

log = structlog.get_logger()


class Intake(Generic[K, R]):
    """A writer of one kind's objects into its table of the store.

    A relist is applied in place, as ordinary changes, so it needs no second copy of the cluster.
    """

    def __init__(self, store: Store, kind: Kind[K, R]) -> None:
        self.kind = kind
        self.table = kind.table(store)
        self.events = 0
        self._unseen: dict[K, R] = {}  # A set of the keys would be twice as large.

    def begin_list(self) -> None:
        self._unseen = dict(self.table)

    def spare(self, key: K) -> None:
        """Keep this record even if the list under way lacks it."""
        self._unseen.pop(key, None)

    def end_list(self) -> Iterator[None]:
        unseen, self._unseen = self._unseen, {}
        for key in unseen:
            self.table.put(key, None)
            yield

    def put(self, *raws: Raw) -> None:
        """Store objects. Reading them all and then storing them all is a tenth quicker than taking turns."""
        self.events += len(raws)
        for key, record in [each for each in map(self._read, raws) if each]:
            self._unseen.pop(key, None)
            self.table.put(key, record)

    def remove(self, raw: Raw) -> None:
        self.events += 1
        self.table.put(self.kind.key(raw), None)

    def _read(self, raw: Raw) -> tuple[K, R | None] | None:
        kind = self.kind
        try:
            key = kind.key(raw)
        except MALFORMED as error:
            log.warning("Skipping an object with no name", kind=kind.name, error=describe(error))
            return None
        record: R | None
        try:
            record = kind.read(raw)
            problem = "" if record is None else kind.unreadable(record)
        except (*MALFORMED, DecodeError) as error:
            record, problem = kind.stand_in(key), describe(error)
        if problem and (key not in self.table or problem != kind.unreadable(self.table[key])):
            where = {"namespace": raw["metadata"].get("namespace", ""), "name": raw["metadata"].get("name")}
            log.warning("Cannot understand object", kind=kind.name, **where, error=problem)
        return key, record
