"""Label selectors, and their string form."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

Labels = Mapping[str, str]

_OPERATORS = {"In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"}
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}")
_VALUE = re.compile(rf"(?:{_NAME})?")
_CLAUSE = re.compile(
    r"(?P<absent>!\s*)?(?P<key>[^\s=!<>(),]+)"
    r"(?:\s*(?P<sign>==|=|!=|>|<)\s*(?P<value>[^\s=!<>(),]*)|\s+(?P<word>in|notin)\s*\((?P<list>[^()]*)\))?"
)
_SIGNS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}


def compare_integers(left: str | None, operator: str, right: str) -> bool:
    """Apply `Gt` or `Lt`. The result is false unless both sides are 64-bit integers."""
    if left is None or not _INTEGER.fullmatch(left) or not _INTEGER.fullmatch(right):
        return False
    if not all(-(2**63) <= int(each) < 2**63 for each in (left, right)):
        return False
    return int(left) > int(right) if operator == "Gt" else int(left) < int(right)


class Requirement(NamedTuple):
    """One condition on a label."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, value: str | None) -> bool:
        operator = self.operator
        if operator == "In":
            return value in self.values
        if operator == "NotIn":
            return value not in self.values
        if operator == "Exists":
            return value is not None
        if operator == "DoesNotExist":
            return value is None
        return compare_integers(value, operator, self.values[0])

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        return f"{self.key} {self.operator}" + (f" ({', '.join(self.values)})" if self.values else "")


class Selector(NamedTuple):
    """A label selector: requirements that must all hold."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Labels) -> bool:
        for requirement in self.requirements:  # noqa: SIM110 - a hot path; all() is three times slower
            if not requirement.holds(labels.get(requirement.key)):
                return False
        return True

    def reads(self, key: str) -> bool:
        return any(each.key == key for each in self.requirements)

    def anchors(self) -> list[Requirement]:
        """The requirements that an index by label value can answer."""
        return [each for each in self.requirements if each.operator == "In"]

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements)) or "anything"


EVERYTHING = Selector()
NOTHING = Selector((Requirement("", "In"),))


def selector_of(requirements: Iterable[Requirement]) -> Selector:
    """Build a selector. It is sorted, so that equal selectors compare equal however they were written."""
    return Selector(tuple(sorted(set(requirements))))


def requirement(key: str, operator: str, values: Iterable[str]) -> Requirement:
    """Build a requirement. Raises ValueError if the operator is unknown, or the values do not suit it."""
    made = Requirement(key, operator, tuple(sorted(set(values))))
    if operator not in _OPERATORS:
        raise ValueError(f"unknown operator {operator!r}")
    if operator in ("Exists", "DoesNotExist"):
        if made.values:
            raise ValueError(f"{operator} takes no values")
    elif not made.values:
        raise ValueError(f"{operator} needs values")
    elif operator in ("Gt", "Lt") and (len(made.values) > 1 or not _INTEGER.fullmatch(made.values[0])):
        raise ValueError(f"{operator} needs one integer")
    return made


def check_syntax(selector: Selector) -> Selector:
    """Refuse keys and values that no label can have."""
    for each in selector.requirements:
        if not _KEY.fullmatch(each.key):
            raise ValueError(f"{each.key!r} is not a valid label key")
        for value in each.values:
            if not _VALUE.fullmatch(value):
                raise ValueError(f"{value!r} is not a valid label value")
    return selector


def _clauses(source: str) -> Iterator[str]:
    """Splits at the commas outside parentheses."""
    start, inside = 0, False
    for place, character in enumerate(source):
        if character in "()":
            inside = character == "("
        elif character == "," and not inside:
            yield source[start:place]
            start = place + 1
    yield source[start:]


@lru_cache(maxsize=256)
def parse_selector(source: str) -> Selector:
    """Parse a selector string such as `pool=spot,zone in (a,b),!gpu`."""
    if not source.strip():
        return EVERYTHING
    if len(source) > 16384:
        raise ValueError("the selector is longer than 16,384 characters")
    found = []
    for clause in _clauses(source):
        match = _CLAUSE.fullmatch(clause.strip())
        how = match and (match["sign"] or match["word"])
        if not match or (how and match["absent"]):
            raise ValueError(f"{clause.strip()!r} is not a label selector; write it like pool=spot")
        if how:
            values = (match["value"] if match["sign"] else match["list"]).split(",")
            found.append(requirement(match["key"], _SIGNS[how], map(str.strip, values)))
        else:
            found.append(Requirement(match["key"], "DoesNotExist" if match["absent"] else "Exists"))
    return check_syntax(selector_of(found))
