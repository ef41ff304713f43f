"""Works out how old a Prometheus query's values can be.

A reply is stamped with the time of the query, however old the data behind it. A value that stays the same
shows no new data. Nor does one that changes within the query's range: `rate()` drifts after its last sample.
"""

import math
import re
from collections.abc import Iterable, Mapping, Set
from hashlib import blake2b
from typing import NamedTuple

from reconciler.disruption.accounting import Accounting
from reconciler.disruption.ledger_format import UsageRow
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
    asked: float  # We last got it at this time.
    changed_after: float = 0.0  # We last got another value then, or it is zero if we never did.


class UsageMemory:
    """The latest reading of each node by each query, and the ledger's rows that hold them."""

    def __init__(self) -> None:
        # The keys are the query's digest and then the node.
        self._readings: dict[str, dict[str, Reading]] = {}

    def readings(self, query: str) -> dict[str, Reading]:
        return self._readings.setdefault(_digest(query), {})

    def usage(self, query: str, shares: Mapping[str, tuple[float, float]], asked: float) -> Usage:
        """Take on a reply: for each node, a time and a share. `asked` is when the query was sent."""
        samples, readings, reach = {}, self.readings(query), lookback(query)
        for node, (at, share) in shares.items():
            last = readings.get(node) or Reading(share, asked)
            same = math.isclose(share, last.share, abs_tol=ROUNDING)
            changed_after = last.changed_after if same else last.asked
            readings[node] = Reading(share, asked, changed_after)
            taken_after = max(1.0, changed_after - reach)
            samples[node] = Sample(at, {METRIC_RESOURCE: int(share * 100)}, taken_after)
        return Usage(samples, {})

    def keep_only(self, queries: Iterable[str], nodes: Set[str]) -> None:
        self._readings = {_digest(query): self.readings(query) for query in queries}
        for readings in self._readings.values():
            for node in readings.keys() - nodes:
                del readings[node]

    def restore(self, rows: Iterable[UsageRow], now: float) -> None:
        for row in rows:
            for digest, (share, asked) in row.readings.items():
                readings = self._readings.setdefault(digest, {})
                if row.node not in readings or readings[row.node].asked < asked:
                    readings[row.node] = Reading(share, min(asked, now))

    def rows(self, accounting: Accounting, queries: Set[str]) -> list[UsageRow]:
        """A row for each node whose usage, by any of these queries, may predate its last victim's exit."""
        if not queries:
            return []
        overlay, store = accounting.overlay, accounting.overlay.store
        samples = [store.usage[query].nodes if query in store.usage else {} for query in queries]
        rows = []
        for node in sorted({*overlay.vacated, *overlay.victims_on} & store.nodes.keys()):
            last_exit = accounting.cluster.last_exit(node)
            if all(node in each and each[node].is_after(last_exit) for each in samples):
                continue
            victims = sorted(uid for uid in overlay.victims_on[node] if not store.pods[uid].status.finished)
            readings = {
                digest: (each[node].share, each[node].asked)
                for digest, each in self._readings.items()
                if node in each
            }
            rows.append(UsageRow(node, overlay.vacated.get(node, 0.0), victims, readings))
        return rows


def _digest(query: str) -> str:
    """A short name for the query, whose text can be of any length."""
    return blake2b(query.encode(), digest_size=6).hexdigest()
