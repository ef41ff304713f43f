"""Quantities and semantic versions, which Kubernetes adds to CEL.

The library cannot be given new types. So a quantity is an int, in thousandths, and a version is bytes that
sort as versions do. `review.py` keeps both away from the operators of those types.

A function raises ValueError for bad input, and also for input on which it might disagree with Kubernetes.
"""

import re

from reconciler.model.quantities import thousandths

_QUANTITY = re.compile(r"[0-9]{1,18}(?:\.([0-9]{1,18}))?(m|[kMGTP]|[KMGTP]i|[eE][0-9]|)")
_WHOLE_QUANTITY = re.compile(r"[0-9]{1,18}([kMGT]|[KMGT]i|)")
_NUMBER = "0|[1-9][0-9]*"
_LABEL = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_VERSION = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_LABEL}(?:\.{_LABEL})*))?"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_DIGITS = 18  # Any number of this length fits CEL's int.


def checked_int(value: int) -> int:
    if not -(2**63) <= value < 2**63:
        raise ValueError("a number is too large")
    return value


def integer(text: str) -> int:
    """CEL's `int()` of a string. The library's own also accepts spaces, which the scheduler's does not."""
    if not re.fullmatch(r"[+-]?[0-9]{1,19}", text):
        raise ValueError(f"{text[:40]!r} is not an integer")
    return checked_int(int(text))


def quantity(text: str) -> int:
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not a quantity in a supported form")
    if match[1] and int(match[1]) * thousandths(f"1{match[2]}") % 10 ** len(match[1]):
        raise ValueError(f"the quantity {text} is finer than a thousandth")
    return checked_int(thousandths(text))


def is_small_and_whole(amount: int) -> bool:
    """Whether Kubernetes is sure to hold this quantity as an integer.

    It holds others as decimals. `asInteger` fails on those even if they are whole, `add` overwrites them,
    and a comparison with one turns the other side into a decimal too.
    """
    return amount % 1000 == 0 and abs(amount) < thousandths("64Ti")


def is_written_small_and_whole(text: str) -> bool:
    return bool(_WHOLE_QUANTITY.fullmatch(text)) and is_small_and_whole(thousandths(text))


def version(text: str, normalize: bool = False) -> bytes:
    match = _VERSION.fullmatch(_normalized(text) if normalize else text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not a semantic version")
    # A pre-release sorts before its release, and a numeric label before any other.
    labels = (match[4] or "~").split(".")
    ranks = [f"0{_padded(label)}" if label.isdigit() else f"1{label}" for label in labels]
    return " ".join([*map(_padded, match.group(1, 2, 3)), *ranks]).encode()


def is_version(text: str, normalize: bool = False) -> bool:
    if not _VERSION.fullmatch(_normalized(text) if normalize else text):
        return False
    return bool(version(text, normalize))


def version_part(encoded: bytes, position: int) -> int:
    return int(encoded.split()[position])


def _padded(number: str) -> str:
    if len(number) > _DIGITS:
        raise ValueError("a number in a version is too large")
    return number.zfill(_DIGITS)


def _normalized(text: str) -> str:
    """The version without a leading "v" or leading zeros, and with all three numbers."""
    match = re.fullmatch(r"v?([0-9]{1,18}(?:\.[0-9]{1,18}){0,2})([+-].*)?", text)
    if not match or (match[2] and match[1].count(".") < 2):
        raise ValueError(f"{text[:40]!r} is not a version in a supported form")
    numbers = [str(int(each)) for each in f"{match[1]}.0.0".split(".")]
    return ".".join(numbers[:3]) + (match[2] or "")
