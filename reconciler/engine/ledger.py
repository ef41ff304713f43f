"""The ledger's format: what the guards must still know after a restart or a failover.

Version 1 is one JSON object. Times are seconds since the epoch; a charge with none was written
before its request was sent.
"""

import math
from typing import Annotated, Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from reconciler.guards.accounts import Accounts
from reconciler.guards.backoff import Strike
from reconciler.guards.holds import Motive
from reconciler.guards.limits import Bucket, Charge, Limits
from reconciler.guards.moves import Move

VERSION = 1
MAX_BYTES = 700_000  # A ConfigMap holds 1 MiB.
MAX_ENTRIES = 4000

Time = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class LedgerError(Exception):
    """The ledger is damaged, or from a later release."""


class _Ledger(BaseModel):
    model_config = ConfigDict(defer_build=True)

    version: Literal[1]
    charges: list[tuple[str, str, str, str, bool, Time | None]]  # uid, node, namespace, rule, team, time
    forgotten_until: Time = Field(alias="forgottenUntil")
    rate: tuple[Time, Time]  # Tokens spent, as of when.
    team_rate: tuple[Time, Time] = Field(alias="teamRate")
    backoffs: list[tuple[str, Time, Time, str]]  # workload, since, wait, why
    # The fields of a Move, in order.
    moves: list[tuple[str, str, str, str, Motive, Time, str, tuple[str, str] | None, Time, str, str]]


def encode(accounts: Accounts, now: float) -> str:
    """When it does not all fit, the oldest entries go, and moves that landed before those that did not."""
    limits, rate, team_rate = _recorded(accounts)
    limits.expire(now)
    charges = sorted(limits.charges.values(), key=lambda charge: -charge.at)
    strikes = sorted(accounts.backoffs.strikes.items(), key=lambda pair: -(pair[1].at + pair[1].wait))
    moves = sorted(accounts.moves, key=lambda move: (bool(move.landed), -move.at))
    most = MAX_ENTRIES
    while True:
        dropped = min(charges[most].at, now) if len(charges) > most else 0.0
        text = orjson.dumps(
            {
                "version": VERSION,
                "charges": [
                    (c.uid, c.node, c.namespace, c.rule, c.team, None if c.at == math.inf else c.at)
                    for c in charges[:most]
                ],
                "forgottenUntil": max(dropped, limits.forgotten_until),
                "rate": rate.last_taken,
                "teamRate": team_rate.last_taken,
                "backoffs": [(name, last.at, last.wait, last.why) for name, last in strikes[:most]],
                "moves": [[getattr(move, name) for name in Move.__slots__] for move in moves[: most // 4]],
            }
        )
        if len(text) <= MAX_BYTES:
            return text.decode()
        most = most * 3 // 4


def restore(accounts: Accounts, text: str, now: float, with_limits: bool = True) -> None:
    """Merge a ledger into what we know. Nothing changes unless all of it can be read."""
    ledger = _decode(text)
    if not with_limits:
        accounts.inherited = Limits(math.inf), Bucket(), Bucket()
    limits, rate, team_rate = _recorded(accounts)
    for uid, node, namespace, rule, team, at in sorted(ledger.charges, key=lambda entry: entry[5] or now):
        # Another leader may have tried the same pod again since we did.
        if uid not in limits.charges or limits.charges[uid].at < (at or now):
            limits.charge(Charge(uid, node, namespace, rule, team, min(at or now, now)))
    limits.forgotten_until = max(limits.forgotten_until, min(ledger.forgotten_until, now))
    for bucket, (spent, at) in ((rate, ledger.rate), (team_rate, ledger.team_rate)):
        if at > bucket.last_taken[1]:
            bucket.spent, bucket.at = bucket.last_taken = spent, min(at, now)
    strikes = accounts.backoffs.strikes
    for workload, at, wait, why in ledger.backoffs:
        if workload not in strikes or strikes[workload].at < at:
            strikes[workload] = Strike(min(at, now), wait, why)
    accounts.moves.restore([Move(*entry) for entry in ledger.moves], now)


def _recorded(accounts: Accounts) -> tuple[Limits, Bucket, Bucket]:
    return accounts.inherited or (accounts.limits, accounts.rate, accounts.team_rate)


def _decode(text: str) -> _Ledger:
    try:
        parsed = orjson.loads(text)
        version = parsed.get("version") if isinstance(parsed, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise LedgerError(f"it has format {version}, and this release reads up to {VERSION}")
        return _Ledger.model_validate(parsed)
    except orjson.JSONDecodeError as error:
        raise LedgerError(f"it is not JSON: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise LedgerError(f"it is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
