"""Which scopes wait for which conditions."""

from collections.abc import Collection, Iterable, Iterator

from reconciler.cluster.changes import Change
from reconciler.cluster.indexes import Groups, count
from reconciler.cluster.wakeups import NodePredicate, WakeCondition, WakeOn
from reconciler.commands.instance import ScopeKey


class Waiters:
    """The scopes that wait for each wake condition."""

    def __init__(self) -> None:
        self._keys: Groups[WakeCondition, ScopeKey] = Groups()
        self._types: dict[type[WakeOn], int] = {}  # How many conditions of each type have a waiter.
        self.predicates: set[NodePredicate] = set()

    def __getitem__(self, condition: WakeCondition) -> Collection[ScopeKey]:
        return self._keys[condition]

    def add(self, condition: WakeCondition, key: ScopeKey) -> None:
        if condition not in self._keys:
            if isinstance(condition, WakeOn):
                count(self._types, type(condition), 1)
            else:
                self.predicates.add(condition)
        self._keys.add(condition, key)

    def remove(self, conditions: Iterable[WakeCondition], key: ScopeKey) -> None:
        for condition in conditions:
            if key not in self._keys[condition]:
                continue
            self._keys.discard(condition, key)
            if condition not in self._keys:
                if isinstance(condition, WakeOn):
                    count(self._types, type(condition), -1)
                else:
                    self.predicates.discard(condition)

    def woken_by(self, change: Change) -> Iterator[ScopeKey]:
        for condition_type in self._types:
            for condition in condition_type.caused_by(change):
                yield from self._keys[condition]
