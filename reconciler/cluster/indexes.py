"""Small containers that the store's indexes are made of. None keeps an empty entry."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from itertools import chain
from typing import Any, Generic, TypeVar

from reconciler.model.pods import Pod
from reconciler.model.selectors import Labels, Selector

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)
_Slot = tuple[str | None, tuple[str, str] | None]  # It is a namespace and a label. None matches any.

SMALL = 12  # Most groups have no more members, and are kept in a tuple, a third the size of a dict.


class GroupsView(Generic[K, V]):
    """A map from keys to sets of values, in the order of arrival. It can only be read."""

    __slots__ = ("_groups",)

    def __init__(self) -> None:
        self._groups: dict[K, tuple[V, ...] | dict[Any, Any]] = {}

    def __getitem__(self, key: K) -> Collection[V]:
        return self._groups.get(key, ())

    def __contains__(self, key: K) -> bool:
        return key in self._groups

    def __iter__(self) -> Iterator[K]:
        return iter(self._groups)

    def __len__(self) -> int:
        return len(self._groups)


class Groups(GroupsView[K, V]):
    """A map from keys to sets of values, with the means to change it."""

    __slots__ = ()

    def add(self, key: K, value: V) -> None:
        group = self._groups.get(key, ())
        if isinstance(group, dict):
            group[value] = None
        elif value not in group:
            self._groups[key] = (*group, value) if len(group) < SMALL else dict.fromkeys((*group, value))

    def discard(self, key: K, value: V) -> None:
        group = self._groups.get(key, ())
        if value not in group:
            return
        if len(group) == 1:
            del self._groups[key]
        elif isinstance(group, dict):
            del group[value]
        else:
            self._groups[key] = tuple(each for each in group if each != value)

    def move(self, value: V, old: K | None, new: K | None) -> None:
        """Take the value from one key's group to another's. An empty key has no group."""
        if old:
            self.discard(old, value)
        if new:
            self.add(new, value)

    def compact(self) -> None:
        compact(self._groups)


class PodGroups(GroupsView[K, Pod]):
    """A map from keys to pods, in which a pod's new record takes the place of its old one."""

    __slots__ = ()

    def __getitem__(self, key: K) -> Collection[Pod]:
        group = self._groups.get(key, ())
        return group.values() if isinstance(group, dict) else group

    def put(self, key: K, pod: Pod, is_new: bool) -> None:
        group = self._groups.get(key, ())
        if isinstance(group, dict):
            group[pod.uid] = pod
        elif not is_new:
            self._groups[key] = tuple([pod if each.uid == pod.uid else each for each in group])
        else:
            group = (*group, pod)
            self._groups[key] = group if len(group) <= SMALL else {each.uid: each for each in group}

    def remove(self, key: K, uid: str) -> None:
        if len(group := self._groups[key]) == 1:
            del self._groups[key]
        elif isinstance(group, dict):
            del group[uid]
        else:
            self._groups[key] = tuple([each for each in group if each.uid != uid])

    def compact(self) -> None:
        compact(self._groups)


class SelectorIndex(Generic[V]):
    """An index that finds the rules whose selector may match a pod, without trying every rule."""

    def __init__(self) -> None:
        self._rules: Groups[_Slot, V] = Groups()

    def add(self, namespaces: Iterable[str | None], selector: Selector, rule: V) -> None:
        """File the rule under its label that has the fewest rules. A namespace of None stands for all."""
        for namespace in namespaces:
            for slot in min(
                _slots(namespace, selector), key=lambda slots: sum(len(self._rules[each]) for each in slots)
            ):
                self._rules.add(slot, rule)

    def discard(self, namespaces: Iterable[str | None], selector: Selector, rule: V) -> None:
        for namespace in namespaces:
            for slot in chain.from_iterable(_slots(namespace, selector)):
                self._rules.discard(slot, rule)

    def candidates(self, namespace: str, labels: Labels) -> Iterator[V]:
        if self._rules:
            for scope in (namespace, None):
                for pair in (None, *labels.items()):
                    yield from self._rules[scope, pair]


def _slots(namespace: str | None, selector: Selector) -> list[list[_Slot]]:
    """The ways to file a rule. A pod that it selects is sure to look in one slot of each."""
    ways: list[list[_Slot]] = [
        [(namespace, (key, value)) for value in values] for key, _, values in selector.anchors()
    ]
    return ways or [[(namespace, None)]]


def compact(table: dict[Any, Any]) -> None:
    """Shrink a dict, and those among its values. Python doubles one whose keys keep coming and going."""
    for each in (table, *[value for value in table.values() if type(value) is dict]):
        items = dict(each)
        each.clear()
        each.update(items)


def count(counts: dict[K, int], key: K, step: int) -> None:
    if total := counts.get(key, 0) + step:
        counts[key] = total
    else:
        counts.pop(key, None)
