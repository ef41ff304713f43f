"""Writes the guards' state into a ledger, and merges a ledger into it."""

import math
from collections.abc import Iterable
from dataclasses import fields, replace
from itertools import islice
from operator import attrgetter

import structlog

from reconciler.cluster.overlay import Overlay, Victim
from reconciler.disruption.accounting import Accounting
from reconciler.disruption.ledger_format import (
    ArrivalRow,
    BackoffRow,
    ChargeRow,
    Ledger,
    LedgerError,
    MoveRow,
    NodeBackoffRow,
    RateRow,
    UsageRow,
    decode,
)
from reconciler.disruption.moves import Move
from reconciler.guards.backoff import BackoffEntry
from reconciler.guards.drains import LONGEST_WAIT, Drains
from reconciler.guards.limits import Charge, Limits
from reconciler.model.pods import TERMINATING
from reconciler.strategies.registry import STRATEGIES

log = structlog.get_logger()

MAX_BYTES = 1_000_000  # A ConfigMap holds 1 MiB.
MAX_ENTRIES = 4000
_move_values = attrgetter(*(each.name for each in fields(MoveRow)))


def encode(accounting: Accounting, now: float, usage: Iterable[UsageRow] = ()) -> str:
    """The ledger's text. If it is too long, the oldest entries go, and landed moves before the others."""
    quota = accounting.state.quota_in_ledger
    quota.limits.expire(now)
    charges = sorted(quota.limits.charges.values(), key=lambda charge: -charge.at)
    backoffs, node_backoffs = (
        sorted(entries.items(), key=lambda pair: -(pair[1].at + pair[1].wait))
        for entries in (accounting.state.backoffs.workloads, accounting.state.backoffs.nodes)
    )
    evicted = (move for move in accounting.replacements if not move.surging)
    moves = sorted(evicted, key=lambda move: (bool(move.landed), -move.at))
    usage_rows = sorted(usage, key=lambda row: -math.inf if row.victims else -row.exited)
    arrived, drains = accounting.overlay.arrived, accounting.state.drains
    most = MAX_ENTRIES
    while True:
        dropped = min(charges[most].at, now) if len(charges) > most else 0.0
        ledger = Ledger.model_construct(
            charges=list(map(_charge_row, charges[:most])),
            forgotten_until=max(dropped, quota.limits.forgotten_until),
            rate=RateRow(*quota.rate.last_taken),
            team_rate=RateRow(*quota.team_rate.last_taken),
            backoffs=[BackoffRow(workload, kind, *entry) for (workload, kind), entry in backoffs[:most]],
            node_backoffs=[
                NodeBackoffRow(node, name, *entry) for (node, name), entry in node_backoffs[: most // 4]
            ],
            moves=[MoveRow(*_move_values(move)) for move in moves[: most // 4]],
            usage=usage_rows[: most // 4],
            arrivals=[ArrivalRow(*key, arrived[key]) for key in islice(reversed(arrived), most // 2)][::-1],
            failed_drains=list(islice(drains.failed.values(), most // 16)),
            emptied=list(islice(drains.emptied.values(), most // 4)),
            not_removed=list(islice(drains.not_removed.values(), most // 16)),
        )
        if len(text := ledger.encode()) <= MAX_BYTES:
            return text.decode()
        most = most * 3 // 4


def read(text: str) -> Ledger | None:
    """What can be read of this text, with a warning about the rest."""
    try:
        ledger, problems = decode(text)
    except LedgerError as error:
        log.warning("Ignoring the ledger", why=str(error), effect="limits and back-offs start afresh")
        return None
    if problems:
        held = "every limit counts as used up for one interval"
        effect = held if ledger.forgotten_until == math.inf else "the other entries apply"
        why = "; ".join(problems[:3]) + (f"; {len(problems) - 3} more" if len(problems) > 3 else "")
        log.warning("Ignoring part of the ledger", why=why, effect=effect)
    return ledger


def restore(accounting: Accounting, ledger: Ledger, now: float) -> None:
    """Merge a ledger into what we know."""
    quota, backoffs = accounting.state.quota_in_ledger, accounting.state.backoffs
    restore_limits(quota.limits, ledger, now)
    for bucket, rate in ((quota.rate, ledger.rate), (quota.team_rate, ledger.team_rate)):
        if rate.at > bucket.last_taken[1]:
            bucket.spent, bucket.at = bucket.last_taken = rate.spent, min(rate.at, now)
    for of_workload in ledger.backoffs:
        _merge(backoffs.workloads, (of_workload.workload, of_workload.kind), of_workload, now)
    for of_node in ledger.node_backoffs:
        _merge(backoffs.nodes, (of_node.node, of_node.strategy), of_node, now)
    for arrival in ledger.arrivals:
        accounting.overlay.note_arrival(arrival.workload, arrival.node, min(arrival.at, now))
    _restore_drains(accounting.state.drains, ledger, now)
    moves = [Move(**vars(row), strategy=_strategy_of(row.instance)) for row in ledger.moves]
    for move in moves:
        move.awaits_purpose = move.strategy in STRATEGIES and STRATEGIES[move.strategy].judges_its_moves
    with accounting.changes.batch():
        accounting.replacements.restore(moves, now)
        _restore_exits(accounting.overlay, ledger.usage, now)


def restore_limits(limits: Limits, ledger: Ledger, now: float) -> None:
    for row in sorted(ledger.charges, key=lambda row: row.at or now):
        at = row.at or now
        # Another leader may have tried the same pod again since we did.
        if row.uid not in limits.charges or limits.charges[row.uid].at < at:
            limits.charge(Charge(row.uid, row.node, row.namespace, row.instance, row.team, min(at, now)))
    limits.forgotten_until = max(limits.forgotten_until, min(ledger.forgotten_until, now))


def _restore_drains(drains: Drains, ledger: Ledger, now: float) -> None:
    for known, stored in (drains.failed, ledger.failed_drains), (drains.not_removed, ledger.not_removed):
        for each in stored:
            if each.name not in known or known[each.name].at < each.at:
                known[each.name] = replace(each, at=min(each.at, now), wait=min(each.wait, LONGEST_WAIT))
    for node in ledger.emptied:
        drains.emptied.setdefault(node.name, replace(node, at=min(node.at, now)))


def _restore_exits(overlay: Overlay, rows: list[UsageRow], now: float) -> None:
    for row in rows:
        # We did not see when these victims exited, if they have. It may have been just now.
        unwatched = [uid for uid in row.victims if uid not in overlay.pods]
        if at := now if unwatched else min(row.exited, now):
            overlay.vacated[row.node] = max(at, overlay.vacated.get(row.node, 0.0))
        for uid in unwatched:
            if (pod := overlay.store.pods.get(uid)) and pod.presence is TERMINATING:
                overlay.set_victim(uid, Victim.LEAVING)


def _merge(
    entries: dict[tuple[str, str], BackoffEntry],
    key: tuple[str, str],
    row: BackoffRow | NodeBackoffRow,
    now: float,
) -> None:
    if key not in entries or entries[key].at < row.at:
        entries[key] = BackoffEntry(min(row.at, now), row.wait, row.why)


def _charge_row(charge: Charge) -> ChargeRow:
    at = None if charge.at == math.inf else charge.at
    return ChargeRow(charge.uid, charge.node, charge.namespace, charge.instance, charge.team, at)


def _strategy_of(instance: str) -> str:
    return next((part for part in instance.split("/") if part in STRATEGIES), instance)
