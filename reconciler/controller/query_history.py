"""Works out how old a Prometheus query's values can be.

A reply is stamped with the time of the query, however old the data behind it. A value that stays the same
shows no new data. Nor does one that changes within the query's range: `rate()` drifts after its last sample.
"""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from reconciler.model.objects import Sample, Usage
from reconciler.strategies.usage_sources import METRIC_RESOURCE

ROUNDING = 1e-9  # Sums of the same floats differ with their order.

_UNITS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800, "y": 31536000}
# The closing quotes are optional, or a text that never ends would be scanned once for each quote in it.
_TEXT_OR_COMMENT = re.compile(r""""(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?|`[^`]*`?|#.*""")
_RANGE = re.compile(r"\[([^]:]*)(:?)")
_AMOUNT = re.compile(r"([0-9]+(?:\.[0-9]+)?)(ms|[smhdwy]?)")


def lookback(query: str) -> float:
    """The seconds of data that a value can rest on: the longest range, within the longest subquery."""
    longest = {"": 0.0, ":": 0.0}
    for duration, subquery in _RANGE.findall(_TEXT_OR_COMMENT.sub("", query)):
        seconds = sum(float(amount) * _UNITS[unit] for amount, unit in _AMOUNT.findall(duration))
        longest[subquery] = max(longest[subquery], seconds)
    return sum(longest.values())


class Reading(NamedTuple):
    """A node's latest value."""

    share: float
    asked: float  # When we last got it.
    changed_after: float = 0.0  # When we last got another. It is zero if we know of no other.


class QueryHistory:
    """What the earlier replies to one query held. It keeps `readings`, which are by node, up to date."""

    def __init__(self, query: str, readings: dict[str, Reading] | None = None) -> None:
        self._lookback = lookback(query)
        self._readings = {} if readings is None else readings

    def usage(self, shares: Mapping[str, tuple[float, float]], asked: float) -> Usage:
        """Turn a reply, with a time and a share by node, into samples. `asked` is when it was requested."""
        samples = {}
        for node, (at, share) in shares.items():
            last = self._readings.get(node) or Reading(share, asked)
            same = math.isclose(share, last.share, abs_tol=ROUNDING)
            changed_after = last.changed_after if same else last.asked
            self._readings[node] = Reading(share, asked, changed_after)
            taken_after = max(1.0, changed_after - self._lookback)
            samples[node] = Sample(at, {METRIC_RESOURCE: int(share * 100)}, taken_after)
        return Usage(samples, {})
