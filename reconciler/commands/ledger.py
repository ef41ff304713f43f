"""The ledger's format: what the guards must still know after a restart or a failover.

It is one JSON object. Times are seconds since the epoch; a charge with none was written before its
request was sent.
"""

import math
from typing import Annotated, Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from reconciler.commands.disruptions import Disruptions
from reconciler.commands.moves import Move
from reconciler.guards.backoff import BackoffEntry
from reconciler.guards.holds import Motive
from reconciler.guards.limits import Charge, Limits

VERSION = 1
MAX_BYTES = 700_000  # A ConfigMap holds 1 MiB.
MAX_ENTRIES = 4000

Time = Annotated[float, Field(ge=0, allow_inf_nan=False)]
# uid, node, namespace, instance, team, time
ChargeRow = tuple[str, str, str, str, bool, Time | None]
# workload, since, wait, why
BackoffRow = tuple[str, Time, Time, str]
# uid, name, workload, instance, motive, time, source ("" if overdue), domain, deadline, replacement, landed
MoveRow = tuple[str, str, str, str, Motive, Time, str, tuple[str, str] | None, Time, str, str]


class LedgerError(Exception):
    """The ledger is damaged, or from a later release."""


class Ledger(BaseModel):
    """A ledger that has been read."""

    model_config = ConfigDict(defer_build=True)

    version: Literal[1]
    charges: list[ChargeRow]
    forgotten_until: Time = Field(alias="forgottenUntil")
    rate: tuple[Time, Time]  # Tokens spent, as of when.
    team_rate: tuple[Time, Time] = Field(alias="teamRate")
    backoffs: list[BackoffRow]
    moves: list[MoveRow]


def encode(disruptions: Disruptions, now: float) -> str:
    """When it does not all fit, the oldest entries go, and moves that landed before those that did not."""
    quota = disruptions.state.quota_in_ledger
    quota.limits.expire(now)
    charges = sorted(quota.limits.charges.values(), key=lambda charge: -charge.at)
    backoffs = sorted(
        disruptions.state.backoffs.entries.items(), key=lambda pair: -(pair[1].at + pair[1].wait)
    )
    moves = sorted(disruptions.replacements, key=lambda move: (bool(move.landed), -move.at))
    most = MAX_ENTRIES
    while True:
        dropped = min(charges[most].at, now) if len(charges) > most else 0.0
        text = orjson.dumps(
            {
                "version": VERSION,
                "charges": list(map(_charge_row, charges[:most])),
                "forgottenUntil": max(dropped, quota.limits.forgotten_until),
                "rate": quota.rate.last_taken,
                "teamRate": quota.team_rate.last_taken,
                "backoffs": [(name, last.at, last.wait, last.why) for name, last in backoffs[:most]],
                "moves": list(map(_move_row, moves[: most // 4])),
            }
        )
        if len(text) <= MAX_BYTES:
            return text.decode()
        most = most * 3 // 4


def decode(text: str) -> Ledger:
    """Raises LedgerError."""
    try:
        parsed = orjson.loads(text)
        version = parsed.get("version") if isinstance(parsed, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise LedgerError(f"it has format {version}, and this release reads up to {VERSION}")
        return Ledger.model_validate(parsed)
    except orjson.JSONDecodeError as error:
        raise LedgerError(f"it is not JSON: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise LedgerError(f"it is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def restore(disruptions: Disruptions, ledger: Ledger, now: float) -> None:
    """Merge a ledger into what we know."""
    quota, backoffs = disruptions.state.quota_in_ledger, disruptions.state.backoffs.entries
    restore_limits(quota.limits, ledger, now)
    for bucket, (spent, at) in ((quota.rate, ledger.rate), (quota.team_rate, ledger.team_rate)):
        if at > bucket.last_taken[1]:
            bucket.spent, bucket.at = bucket.last_taken = spent, min(at, now)
    for workload, at, wait, why in ledger.backoffs:
        if workload not in backoffs or backoffs[workload].at < at:
            backoffs[workload] = BackoffEntry(min(at, now), wait, why)
    with disruptions.changes.batch():
        disruptions.replacements.restore(list(map(_read_move, ledger.moves)), now)


def restore_limits(limits: Limits, ledger: Ledger, now: float) -> None:
    for uid, node, namespace, instance, team, at in sorted(ledger.charges, key=lambda row: row[-1] or now):
        # Another leader may have tried the same pod again since we did.
        if uid not in limits.charges or limits.charges[uid].at < (at or now):
            limits.charge(Charge(uid, node, namespace, instance, team, min(at or now, now)))
    limits.forgotten_until = max(limits.forgotten_until, min(ledger.forgotten_until, now))


def _charge_row(charge: Charge) -> ChargeRow:
    at = None if charge.at == math.inf else charge.at
    return charge.uid, charge.node, charge.namespace, charge.instance, charge.team, at


def _move_row(move: Move) -> MoveRow:
    who, source = (move.uid, move.name, move.workload, move.instance), "" if move.overdue else move.source
    return *who, move.motive, move.at, source, move.domain, move.deadline, move.replacement, move.landed


def _read_move(row: MoveRow) -> Move:
    uid, name, workload, instance, motive, at, source, domain, deadline, replacement, landed = row
    return Move(
        uid=uid,
        name=name,
        workload=workload,
        instance=instance,
        motive=motive,
        at=at,
        source=source,
        domain=domain,
        deadline=deadline,
        replacement=replacement,
        landed=landed,
        overdue=not source,
    )
