"""Resource quantities as exact integers: cpu in millicores, the rest in whole units."""

import math
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

Resources = Mapping[str, int]

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_SUFFIXES = {suffix: Fraction(10) ** power for suffix, power in _DECIMAL.items()} | {
    f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", start=1)
}
_QUANTITY = re.compile(r"\+?([0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE]([+-]?[0-9]{1,2})|(\w{0,2}))")


@lru_cache(maxsize=1024)
def thousandths(quantity: str | int | float) -> int:
    """A quantity times 1,000, rounded up as the API server does."""
    match = _QUANTITY.fullmatch(str(quantity))
    if not match or (match[3] or "") not in _SUFFIXES:
        raise ValueError(f"{str(quantity)[:40]!r} is not a quantity")
    scale = Fraction(10) ** int(match[2]) if match[2] else _SUFFIXES[match[3]]
    return math.ceil(Fraction(match[1]) * scale * 1000)


def from_thousandths(resource: str, amount: int) -> int:
    return amount if resource == "cpu" else -(-amount // 1000)


def read_resources(raw: Mapping[str, str] | None) -> dict[str, int]:
    return {name: from_thousandths(name, thousandths(value)) for name, value in (raw or {}).items()}


def add_to(total: dict[str, int], amounts: Resources, times: int = 1) -> None:
    for name, amount in amounts.items():
        total[name] = total.get(name, 0) + times * amount


def sum_resources(parts: Iterable[Mapping[str, str]]) -> dict[str, int]:
    total: dict[str, int] = {}
    for part in parts:
        add_to(total, read_resources(part))
    return total
