"""Reads the values that objects of every kind hold. A value of the wrong type raises one of MALFORMED."""

import sys
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeVar, cast

from reconciler.model.durations import parse_time
from reconciler.model.owners import Owner, group_of
from reconciler.model.selectors import NOTHING, Labels, Requirement, Selector, requirement, selector_of
from reconciler.wire.protobuf.view import Seconds

Raw = Mapping[str, Any]
T = TypeVar("T")

MALFORMED = (AttributeError, LookupError, OverflowError, TypeError, ValueError)


@lru_cache(maxsize=4096, typed=True)
def _recent(value: object, item_type: object) -> object:
    return value


def shared(value: T) -> T:
    """Return an equal value that was seen lately, so that the two take the memory of one."""
    # Named tuples of different types can be equal: an owner must not come back as a toleration.
    key: Any = value
    item_type: Any = type(key[0]) if type(key) is tuple and key else None
    return cast(T, _recent(key, item_type))


def integer(value: object) -> int:
    if type(value) is not int:
        raise ValueError(f"expected an integer, found {value!r:.40}")
    return value


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected text, found {value!r:.40}")
    return value


def is_zero(value: object) -> bool:
    """Whether a field that holds a number or a percentage is zero."""
    return value is not None and int(str(value).removesuffix("%")) == 0


def read_labels(raw: Mapping[str, Any] | None) -> dict[str, str]:
    return {text(key): text(value) for key, value in (raw or {}).items()}


def describe(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)[:200]


def metadata_of(raw: Raw) -> Raw:
    """The metadata of an object or a list. It is empty if there is none that can be read."""
    metadata = raw.get("metadata")
    return metadata if isinstance(metadata, Mapping) else {}


def version_in(metadata: Raw) -> str:
    """The resourceVersion, or "" if there is none that can be read."""
    version = metadata.get("resourceVersion")
    return version if isinstance(version, str) else ""


def name_of(raw: Raw) -> str:
    return sys.intern(text(raw["metadata"]["name"]))


def namespace_of(raw: Raw) -> str:
    return sys.intern(text(raw["metadata"].get("namespace") or "default"))


def namespaced_name(raw: Raw) -> tuple[str, str]:
    return namespace_of(raw), name_of(raw)


def uid_of(raw: Raw) -> str:
    """Return an object's UID, or a substitute: objects written by hand for a snapshot have none."""
    return text(raw["metadata"].get("uid") or f"{namespace_of(raw)}/{raw['metadata']['name']}")


def controller_of(raw: Raw) -> Raw | None:
    """The owner reference of the object's controller."""
    return next(
        (each for each in raw["metadata"].get("ownerReferences") or () if each.get("controller")), None
    )


def read_owner(namespace: str, reference: Raw) -> Owner:
    kind, name, uid = text(reference["kind"]), text(reference["name"]), text(reference.get("uid") or "")
    group = group_of(text(reference.get("apiVersion") or ""), kind)
    return Owner(namespace, shared(kind), shared(name), shared(uid), shared(group))


def read_time(raw: str | Seconds | None) -> float | None:
    if isinstance(raw, Seconds):
        return float(raw)
    return parse_time(raw) if raw else None


def shared_labels(raw: Raw | None) -> Labels:
    return {shared(key): shared(value) for key, value in read_labels(raw).items()}


def compact(labels: Labels) -> Labels:
    """An equal dict of half the size, as it shares its table of keys with others that have the same keys."""
    made = _blank_labels(tuple(labels)).copy()
    made.update(labels)
    return made


@lru_cache(maxsize=256)
def _blank_labels(keys: tuple[str, ...]) -> dict[str, str]:
    """Return a dict whose copies share its keys. CPython does that only for the attributes of a class.

    It leaves spare room for values in the first 30 instances.
    """
    kind = type("Labels", (), {})
    for _ in range(32):
        instance = kind()
        for key in keys:
            setattr(instance, key, "")
    blank: dict[str, str] = vars(instance)
    return blank


def read_expressions(raw: Iterable[Mapping[str, Any]] | None) -> list[Requirement]:
    return [requirement(text(each["key"]), each["operator"], _values(each)) for each in raw or ()]


def _values(expression: Raw) -> Iterable[str]:
    if isinstance(values := expression.get("values"), str):
        raise ValueError(f"the values of {expression['key']!r} must be a list")
    return map(text, values or ())


def equalities(labels: Mapping[str, Any] | None) -> list[Requirement]:
    return [Requirement(key, "In", (value,)) for key, value in read_labels(labels).items()]


def read_selector(raw: Mapping[str, Any] | None) -> Selector:
    """An API label selector. A missing one matches nothing, an empty one everything."""
    if raw is None:
        return NOTHING
    return selector_of(equalities(raw.get("matchLabels")) + read_expressions(raw.get("matchExpressions")))
