"""Writes the guards' state into a ledger, and merges a ledger into it."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress

import orjson
import structlog

from reconciler.cluster.overlay import Overlay, Victim
from reconciler.disruption.accounting import Accounting
from reconciler.disruption.ledger_format import (
    VERSION,
    ChargeRow,
    Ledger,
    LedgerError,
    MoveRow,
    UsageRow,
    decode,
)
from reconciler.disruption.moves import Move
from reconciler.guards.backoff import ANY_KIND, BackoffEntry
from reconciler.guards.holds import Motive
from reconciler.guards.limits import Charge, Limits
from reconciler.model.pods import TERMINATING
from reconciler.strategies.registry import STRATEGIES

log = structlog.get_logger()

MAX_BYTES = 700_000  # A ConfigMap holds 1 MiB.
MAX_ENTRIES = 4000


def encode(
    accounting: Accounting,
    now: float,
    unknown: Mapping[str, object] | None = None,
    usage: Iterable[UsageRow] = (),
) -> str:
    """The ledger's text. `unknown` holds a later release's keys, which are kept if they leave room for ours.

    When it does not all fit, the oldest entries go, and moves that landed before those that did not.
    """
    kept: Mapping[str, object] = {}
    with suppress(orjson.JSONEncodeError):  # orjson reads deeper nesting than it writes.
        if unknown and len(orjson.dumps(unknown)) <= MAX_BYTES // 2:
            kept = unknown
    quota = accounting.state.quota_in_ledger
    quota.limits.expire(now)
    charges = sorted(quota.limits.charges.values(), key=lambda charge: -charge.at)
    backoffs, node_backoffs = (
        sorted(entries.items(), key=lambda pair: -(pair[1].at + pair[1].wait))
        for entries in (accounting.state.backoffs.workloads, accounting.state.backoffs.nodes)
    )
    evicted = (move for move in accounting.replacements if not move.surging)
    moves = sorted(evicted, key=lambda move: (bool(move.landed), -move.at))
    usage_rows = sorted(usage, key=_usage_order)
    most = MAX_ENTRIES
    while True:
        dropped = min(charges[most].at, now) if len(charges) > most else 0.0
        optional: dict[str, object] = {
            "backoffKinds": [(name, last.at, kind) for (name, kind), last in backoffs[:most] if kind],
            "nodeBackoffs": [
                (*key, last.at, last.wait, last.why) for key, last in node_backoffs[: most // 4]
            ],
            "usage": usage_rows[: most // 4],
        }
        text = orjson.dumps(
            {
                "version": VERSION,
                "charges": list(map(_charge_row, charges[:most])),
                "forgottenUntil": max(dropped, quota.limits.forgotten_until),
                "rate": quota.rate.last_taken,
                "teamRate": quota.team_rate.last_taken,
                "backoffs": [(name, last.at, last.wait, last.why) for (name, _), last in backoffs[:most]],
                "moves": list(map(_move_row, moves[: most // 4])),
                **{key: rows for key, rows in optional.items() if rows},
                **kept,
            }
        )
        if len(text) <= MAX_BYTES:
            return text.decode()
        most = most * 3 // 4


def read(text: str) -> Ledger | None:
    """What can be read of this text, with a warning about the rest."""
    try:
        ledger = decode(text)
    except LedgerError as error:
        log.warning("Ignoring the ledger", why=str(error), effect="limits and back-offs start afresh")
        return None
    if ledger.problem:
        held = "every limit counts as used up for one interval"
        effect = held if ledger.forgotten_until == math.inf else "the other entries apply"
        log.warning("Ignoring part of the ledger", why=ledger.problem, effect=effect)
    return ledger


def restore(accounting: Accounting, ledger: Ledger, now: float) -> None:
    """Merge a ledger into what we know."""
    quota, backoffs = accounting.state.quota_in_ledger, accounting.state.backoffs
    restore_limits(quota.limits, ledger, now)
    for bucket, (spent, at) in ((quota.rate, ledger.rate), (quota.team_rate, ledger.team_rate)):
        if at > bucket.last_taken[1]:
            bucket.spent, bucket.at = bucket.last_taken = spent, min(at, now)
    kinds: dict[tuple[str, float], list[str]] = {}
    for workload, at, kind in ledger.backoff_kinds:
        kinds.setdefault((workload, at), []).append(kind)
    for workload, at, wait, why in ledger.backoffs:
        kind = (kinds.get((workload, at)) or [ANY_KIND]).pop(0)
        _merge(backoffs.workloads, (workload, kind), BackoffEntry(at, wait, why), now)
    for node, strategy, at, wait, why in ledger.node_backoffs:
        _merge(backoffs.nodes, (node, strategy), BackoffEntry(at, wait, why), now)
    with accounting.changes.batch():
        accounting.replacements.restore(list(map(_read_move, ledger.moves)), now)
        _restore_exits(accounting.overlay, ledger.usage, now)


def _restore_exits(overlay: Overlay, rows: list[UsageRow], now: float) -> None:
    for node, exited, victims, _ in rows:
        # We did not see when these victims exited, if they have. It may have been just now.
        unwatched = [uid for uid in victims if uid not in overlay.pods]
        if at := now if unwatched else min(exited, now):
            overlay.vacated[node] = max(at, overlay.vacated.get(node, 0.0))
        for uid in unwatched:
            if (pod := overlay.store.pods.get(uid)) and pod.presence is TERMINATING:
                overlay.set_victim(uid, Victim.LEAVING)


def _usage_order(row: UsageRow) -> float:
    """Nodes whose victims have yet to exit come first, and then the latest exits."""
    _, exited, victims, _ = row
    return -math.inf if victims else -exited


def restore_limits(limits: Limits, ledger: Ledger, now: float) -> None:
    for uid, node, namespace, instance, team, at in sorted(ledger.charges, key=lambda row: row[-1] or now):
        # Another leader may have tried the same pod again since we did.
        if uid not in limits.charges or limits.charges[uid].at < (at or now):
            limits.charge(Charge(uid, node, namespace, instance, team, min(at or now, now)))
    limits.forgotten_until = max(limits.forgotten_until, min(ledger.forgotten_until, now))


def _merge(
    entries: dict[tuple[str, str], BackoffEntry], key: tuple[str, str], new: BackoffEntry, now: float
) -> None:
    if key not in entries or entries[key].at < new.at:
        entries[key] = BackoffEntry(min(new.at, now), new.wait, new.why)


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
        strategy=next((part for part in instance.split("/") if part in STRATEGIES), instance),
        # With AGE, no place that the replacement lands on makes the move futile.
        motive=Motive(motive) if motive in tuple(Motive) else Motive.AGE,
        at=at,
        source=source,
        domain=domain,
        deadline=deadline,
        replacement=replacement,
        landed=landed,
        overdue=not source,
    )
