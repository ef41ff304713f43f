"""The ledger's format: what the guards must still know after a restart or a failover.

It is one JSON object. The first release drops a whole ledger for one value that it does not know, but
ignores unknown keys. So the keys here never change their shape or their values, `version` stays 1, and
anything new goes under a new key.
"""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, get_args

import orjson
from pydantic import Field, TypeAdapter, ValidationError

VERSION = 1

Time = Annotated[float, Field(ge=0, allow_inf_nan=False)]  # Seconds since the epoch.
# uid, node, namespace, instance, team, time (None if it was written before its request was sent)
ChargeRow = tuple[str, str, str, str, bool, Time | None]
# Tokens spent, as of when
BucketRow = tuple[Time, Time]
# workload, since, wait, why
BackoffRow = tuple[str, Time, Time, str]
# workload, since, kind of move: it narrows the BackoffRow with the same workload and time
BackoffKindRow = tuple[str, Time, str]
# node, strategy, since, wait, why
NodeBackoffRow = tuple[str, str, Time, Time, str]
# uid, name, workload, instance, motive, time, source ("" if overdue), domain, deadline, replacement, landed
MoveRow = tuple[str, str, str, str, str, Time, str, tuple[str, str] | None, Time, str, str]
# node, its last victim's exit, UIDs of victims that have yet to exit, by a query's digest: value and time
UsageRow = tuple[str, Time, list[str], dict[str, tuple[float, Time]]]


class LedgerError(Exception):
    """A text that is no ledger at all."""


@dataclass
class Ledger:
    """All that could be read of a ledger."""

    charges: list[ChargeRow]
    forgotten_until: float  # Charges up to this time may be missing.
    rate: BucketRow
    team_rate: BucketRow
    backoffs: list[BackoffRow]
    backoff_kinds: list[BackoffKindRow]
    node_backoffs: list[NodeBackoffRow]
    moves: list[MoveRow]
    usage: list[UsageRow]
    unknown: dict[str, Any]  # The keys of a later release.
    problem: str  # What could not be read, if anything.


def decode(text: str) -> Ledger:
    """Read each entry that can be read, whatever the version. Raises LedgerError."""
    try:
        parsed = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise LedgerError(f"it is not JSON: {error}") from None
    if not isinstance(parsed, dict) or parsed.pop("version", None) is None:
        raise LedgerError("it is damaged: it has no version")
    reader = _Reader(parsed)
    charges = reader.rows("charges", ChargeRow)
    forgotten_until = reader.value("forgottenUntil", Time, 0.0)
    if reader.problems:
        forgotten_until = math.inf  # Any limit may be used up.
    return Ledger(
        charges=charges,
        forgotten_until=forgotten_until,
        rate=reader.value("rate", BucketRow, (0.0, 0.0)),
        team_rate=reader.value("teamRate", BucketRow, (0.0, 0.0)),
        backoffs=reader.rows("backoffs", BackoffRow),
        backoff_kinds=reader.rows("backoffKinds", BackoffKindRow, optional=True),
        node_backoffs=reader.rows("nodeBackoffs", NodeBackoffRow, optional=True),
        moves=reader.rows("moves", MoveRow),
        usage=reader.rows("usage", UsageRow, optional=True),
        unknown=reader.rest,
        problem="; ".join(reader.problems[:3])
        + (f"; {more} more" if (more := len(reader.problems[3:])) else ""),
    )


@dataclass
class _Reader:
    """The keys of a ledger that have yet to be read, and what was wrong with the others."""

    rest: dict[str, Any]
    problems: list[str] = field(default_factory=list)

    def value(self, key: str, shape: Any, default: Any) -> Any:
        return self._check(key, self.rest.pop(key, None), shape, default)

    def rows(self, key: str, shape: Any, optional: bool = False) -> list[Any]:
        if optional and key not in self.rest:
            return []
        rows = []
        for place, row in enumerate(self.value(key, list[Any], [])):
            known = row[: len(get_args(shape))] if isinstance(row, list) else row
            rows.append(self._check(f"{key}.{place}", known, shape, None))
        return list(filter(None, rows))

    def _check(self, where: str, value: object, shape: Any, default: Any) -> Any:
        try:
            return _adapter(shape).validate_python(value)
        except ValidationError as error:
            first = error.errors()[0]
            self.problems.append(f"{'.'.join(map(str, (where, *first['loc'])))}: {first['msg']}")
            return default


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)
