"""Works out how old a Prometheus query's values can be.

A reply is stamped with the time of the query, however old the data behind it. Only a value that changes
shows that new data has come.
"""

from collections.abc import Mapping
from typing import NamedTuple

from reconciler.model.objects import Sample, Usage
from reconciler.strategies.usage_sources import METRIC_RESOURCE

FORGET_AFTER = 3600.0  # A node that the replies have lacked for this long counts as new.


class _Reading(NamedTuple):
    """A node's latest value."""

    share: float
    asked: float  # When we last got it.
    taken_after: float  # When we last got another, or else first got this one.


class QueryHistory:
    """What the earlier replies to one query held."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._readings: dict[str, _Reading] = {}

    def usage(self, shares: Mapping[str, tuple[float, float]], asked: float) -> Usage:
        """Take on a reply: for each node, a time and a share. `asked` is when the query was sent."""
        self._readings = {
            node: last for node, last in self._readings.items() if asked < last.asked + FORGET_AFTER
        }
        samples = {}
        for node, (at, share) in shares.items():
            last = self._readings.get(node) or _Reading(share, asked, asked)
            taken_after = last.taken_after if share == last.share else last.asked
            self._readings[node] = _Reading(share, asked, taken_after)
            samples[node] = Sample(at, {METRIC_RESOURCE: int(share * 100)}, taken_after)
        return Usage(samples, {})
