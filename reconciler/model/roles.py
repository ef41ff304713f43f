"""Reads a pod's gang, leadership and indirect owner from the labels and annotations of known systems."""

from collections.abc import Iterator
from typing import NamedTuple

from reconciler.model.owners import kind_name, workload_key
from reconciler.model.selectors import Labels, parse_selector
from reconciler.model.systems import SYSTEMS, System


class Gang(NamedTuple):
    """Pods that are of use only together: those of a namespace that have the same values for some keys."""

    namespace: str
    keys: str
    name: str
    restarts_whole: bool  # One lost member takes all the others down.


class Role(NamedTuple):
    """What a pod's labels and annotations say of its place among other pods."""

    owner: str = ""  # The key of an owner that controls it through other objects.
    gang: Gang | None = None
    gang_size: int = 0  # It is zero if the pod does not say.
    leads: bool = False


NO_ROLE = Role()


def _keys(system: System) -> Iterator[str]:
    yield from " ".join((system.named_by, system.named_only_with, *system.gang, system.gang_size)).split()
    yield from (system.no_gang_if or ())[:1]


_LEADERS = [parse_selector(each.leader) for each in SYSTEMS if each.leader]
# `role_of` reads these keys from labels and annotations alike.
SIGNS = frozenset(key for each in SYSTEMS for key in _keys(each))
_ALL_KEYS = SIGNS.union(requirement.key for each in _LEADERS for requirement in each.requirements)


def role_of(namespace: str, labels: Labels, annotations: Labels) -> Role:
    if _ALL_KEYS.isdisjoint(labels) and SIGNS.isdisjoint(annotations):
        return NO_ROLE
    signs = {**annotations, **labels}
    gang, size = next(_gangs(namespace, signs), (None, 0))
    leads = any(each.matches(labels) for each in _LEADERS)
    return Role(named_owner(namespace, signs), gang, size, leads)


def named_owner(namespace: str, signs: Labels) -> str:
    """The key of the owner that these labels name; empty if they name none."""
    for system in SYSTEMS:
        is_member = not system.named_only_with or system.named_only_with in signs
        if system.named_by and signs.get(system.named_by) and is_member:
            return workload_key(namespace, kind_name(system.group, system.kind), signs[system.named_by])
    return ""


def _gangs(namespace: str, signs: Labels) -> Iterator[tuple[Gang, int]]:
    for system in SYSTEMS:
        if system.no_gang_if and signs.get(system.no_gang_if[0], "").startswith(system.no_gang_if[1]):
            continue
        for keys in system.gang:
            values = [signs.get(key, "") for key in keys.split()]
            if all(values):
                size = signs.get(system.gang_size, "")
                gang = Gang(namespace, keys, "/".join(values), system.restarts_gang)
                yield gang, int(size) if size.isdecimal() and len(size) < 10 else 0
