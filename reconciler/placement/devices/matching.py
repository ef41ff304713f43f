"""Which devices pass a list of selectors. Devices that the selectors cannot tell apart are tried once."""

import sys
from collections.abc import Iterator
from functools import lru_cache
from weakref import WeakKeyDictionary

from reconciler.cluster.devices import DeviceTables, SliceTable
from reconciler.model.device_traits import Traits
from reconciler.model.devices import Slice
from reconciler.placement.selectors import SelectorError, names_read, selects

MOST_MATCHERS, MOST_GROUPINGS = 256, 8


class Grouping:
    """All devices, grouped by their driver and the values that they have for some names."""

    def __init__(self, slices: SliceTable, names: frozenset[str] | None) -> None:
        """With None for `names`, the devices are grouped by all their values."""
        self._slices, self._names, self._version = slices, names, -1
        self._of_slice: dict[str, tuple[Slice, tuple[str, ...]]] = {}
        self._groups: dict[str, Traits] = {}

    def groups(self) -> dict[str, Traits]:
        """What the devices of each group have in common. It is a new dict after any slice has changed."""
        if self._version != self._slices.version:
            self._version, known, self._of_slice = self._slices.version, self._of_slice, {}
            for name, each in self._slices.items():
                entry = known.get(name)
                self._of_slice[name] = (
                    entry if entry and entry[0] is each else (each, tuple(self._keys(each)))
                )
            used = {key for _, keys in self._of_slice.values() for key in keys}
            self._groups = {key: self._groups[key] for key in sorted(used)}
        return self._groups

    def keys_of(self, each: Slice) -> tuple[str, ...]:
        """The group of each of the slice's devices, as of the last call of `groups`."""
        return self._of_slice[each.name][1]

    def _keys(self, each: Slice) -> Iterator[str]:
        for device in each.devices:
            traits = device.traits
            if (names := self._names) is not None:
                attributes = tuple(pair for pair in traits.attributes if _bare(pair[0]) in names)
                capacity = tuple(pair for pair in traits.capacity if _bare(pair[0]) in names)
                traits = traits._replace(attributes=attributes, capacity=capacity)
            key = sys.intern(repr(traits))  # Unlike the tuple, its text tells True from 1.
            self._groups.setdefault(key, traits)
            yield key


def _bare(name: str) -> str:
    return name.partition("/")[2]


class Matcher:
    """The verdict of one list of selectors on every device of the cluster."""

    def __init__(self, selectors: tuple[str, ...], grouping: Grouping) -> None:
        self._selectors, self._grouping = selectors, grouping
        self._groups: dict[str, Traits] | None = None
        self._verdicts: dict[str, bool | SelectorError] = {}

    @property
    def evaluations(self) -> int:
        """How many times `error` may have to evaluate a selector."""
        return len(self._selectors) * len(self._grouping.groups())

    def error(self) -> SelectorError | None:
        """Bring the verdicts up to date. Return the failure of a selector on any device, if there is one."""
        if (groups := self._grouping.groups()) is not self._groups:
            known, self._groups = self._verdicts, groups
            self._verdicts = {
                key: known[key] if key in known else self._verdict(groups[key]) for key in groups
            }
        return next((each for each in self._verdicts.values() if isinstance(each, SelectorError)), None)

    def passes(self, each: Slice) -> list[bool]:
        """Whether each of the slice's devices passes, as of the last call of `error`."""
        return [self._verdicts[key] is True for key in self._grouping.keys_of(each)]

    def _verdict(self, traits: Traits) -> bool | SelectorError:
        for expression in self._selectors:
            try:
                if not selects(expression, traits):
                    return False
            except SelectorError as error:
                return SelectorError(f"{expression!r:.100} on a device of {traits.driver}: {error}")
        return True


class Matchers:
    """The matchers of one store that were used lately."""

    def __init__(self, slices: SliceTable) -> None:
        self._grouping = lru_cache(MOST_GROUPINGS)(lambda names: Grouping(slices, names))
        self.of = lru_cache(MOST_MATCHERS)(self._new)

    def _new(self, selectors: tuple[str, ...]) -> Matcher:
        parts = [names_read(expression) for expression in selectors]
        names = None if None in parts else frozenset(name for part in parts for name in part or ())
        return Matcher(selectors, self._grouping(names))


_MATCHERS: WeakKeyDictionary[DeviceTables, Matchers] = WeakKeyDictionary()


def matcher(tables: DeviceTables, selectors: tuple[str, ...]) -> Matcher:
    """The matcher for these selectors, which all views and forks of a store share."""
    if tables not in _MATCHERS:
        _MATCHERS[tables] = Matchers(tables.slices)
    return _MATCHERS[tables].of(selectors)
