"""Which scopes wait for which conditions."""

from collections.abc import Collection, Iterable, Iterator

from reconciler.cluster.changes import Change
from reconciler.cluster.indexes import Groups, count
from reconciler.cluster.wakeups import NodePredicate, WakeCondition, WakeOn, WakeType
from reconciler.disruption.instance import ScopeKey


class Waiters:
    """The scopes that wait for each wake condition."""

    def __init__(self) -> None:
        self._keys: Groups[WakeCondition, ScopeKey] = Groups()
        self._types: dict[WakeType, int] = {}  # This counts the waits of each type.
        # This counts the scopes that wait for each predicate, with those on trial apart.
        self.predicates: dict[bool, dict[NodePredicate, int]] = {False: {}, True: {}}

    def __getitem__(self, condition: WakeCondition) -> Collection[ScopeKey]:
        return self._keys[condition]

    def add(self, condition: WakeCondition, key: ScopeKey) -> None:
        if key not in self._keys[condition]:
            self._keys.add(condition, key)
            self._count(condition, key, 1)

    def remove(self, conditions: Iterable[WakeCondition], key: ScopeKey) -> None:
        for condition in conditions:
            if key in self._keys[condition]:
                self._keys.discard(condition, key)
                self._count(condition, key, -1)

    def woken_by(self, change: Change) -> Iterator[ScopeKey]:
        for condition_type in self._types:
            for condition in condition_type.met_by(change):
                yield from self._keys[condition]

    def _count(self, condition: WakeCondition, key: ScopeKey, step: int) -> None:
        if isinstance(condition, WakeOn):
            count(self._types, condition.type, step)
        else:
            count(self.predicates[key.instance.on_trial], condition, step)
