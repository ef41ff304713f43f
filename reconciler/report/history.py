"""The record of past moves. Its JSON form is released: fields can be added, but not changed.

It is stored as gzipped JSON: `version`, `moves` (oldest first), and the controller's `policy` as text.
"""

import gzip
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import orjson

from reconciler.model.durations import show_time
from reconciler.model.owners import system_of, workload_key
from reconciler.report.fields import Json, names_workload

VERSION = 1
MOST_MOVES = 2500
MOST_BYTES = 900_000  # A ConfigMap holds 1 MiB.
LONGEST_TEXT = 300
PENDING_FOR = 900.0  # A move that has no outcome after this long is shown as unknown.
_MOST_UNPACKED = 16 << 20

NOT_REPLACED, UNKNOWN = "not replaced", "unknown"
STUCK = "stuck"  # The move was called off, and its pod is still released.


class HistoryError(Exception):
    """Stored bytes that are no history."""


class PastMove(NamedTuple):
    """One eviction, or one move that was undone. What is not known is empty."""

    uid: str
    at: float
    namespace: str = ""
    pod: str = ""
    workload: str = ""
    node: str = ""
    profile: str = ""
    strategy: str = ""
    id: str = ""
    reason: str = ""
    trigger: str = ""
    steps: str = ""  # Separated by spaces.
    predicted: str = ""
    replacement: str = ""
    replacement_uid: str = ""
    landed: str = ""
    outcome: str = ""
    why: str = ""  # For the outcome.

    def over(self, older: "PastMove") -> "PastMove":
        """This move, with its empty fields taken from `older`."""
        return PastMove._make(own or other for own, other in zip(self, older, strict=True))


class Stored(NamedTuple):
    """What the ConfigMap holds."""

    moves: list[PastMove]
    policy: str | None


def encode(stored: Stored) -> bytes:
    """The record's bytes, without the oldest moves if it is too large. It is usually a quarter of that."""
    moves, policy = stored.moves[-MOST_MOVES:], stored.policy
    if policy and len(policy) > MOST_BYTES // 10:
        policy = None
    while True:
        rows = [{key: value for key, value in each._asdict().items() if value} for each in moves]
        data = gzip.compress(orjson.dumps({"version": VERSION, "moves": rows, "policy": policy}), 4, mtime=0)
        if len(data) <= MOST_BYTES:
            return data
        moves = moves[len(moves) // 10 + 1 :]


def decode(data: bytes) -> Stored:
    """Read each move that can be read, whatever the version. Raises HistoryError."""
    try:
        parsed = orjson.loads(zlib.decompressobj(wbits=31).decompress(data, _MOST_UNPACKED))
    except (zlib.error, orjson.JSONDecodeError):
        raise HistoryError("it is not gzipped JSON") from None
    if not isinstance(parsed, dict) or not isinstance(parsed.get("moves"), list):
        raise HistoryError("it has no list of moves")
    policy = parsed.get("policy")
    return Stored(
        list(filter(None, map(_read, parsed["moves"]))), policy if isinstance(policy, str) else None
    )


def _read(row: Any) -> PastMove | None:
    if not isinstance(row, dict) or type(at := row.get("at")) not in (int, float) or not 0 < row["at"] < 1e11:
        return None
    texts = {key: value for key in PastMove._fields if isinstance(value := row.get(key), str)}
    return PastMove(**{**texts, "at": at}) if texts.get("uid") else None  # type: ignore[arg-type]


class Filter(NamedTuple):
    """The moves that are asked for."""

    since: float = 0.0
    namespace: str = ""
    workload: str = ""  # NAME or KIND/NAME; or a pod's name.
    node: str = ""  # The source, or where the replacement landed.

    def admits(self, move: PastMove) -> bool:
        return (
            move.at >= self.since
            and self.namespace in ("", move.namespace)
            and (not self.workload or self._names(move))
            and self.node in ("", move.node, move.landed)
        )

    def _names(self, move: PastMove) -> bool:
        owners = [move.workload, workload_key(move.namespace, "Pod", move.pod)]
        if system_of(move.workload).revision_label:
            owners.append(workload_key(move.namespace, "ReplicaSet", move.pod.rpartition("-")[0]))
        return any(names_workload(self.workload, key) for key in owners)


def move_reports(moves: Iterable[PastMove], wanted: Filter, now: float) -> list[Json]:
    return [move_report(each, now) for each in sorted(filter(wanted.admits, moves), key=lambda each: each.at)]


def move_report(move: PastMove, now: float) -> Json:
    is_open = now < move.at + PENDING_FOR and bool(move.trigger)
    return {
        "at": show_time(move.at),
        "namespace": move.namespace,
        "pod": move.pod,
        "workload": move.workload or None,
        "node": move.node,
        "profile": move.profile or None,
        "strategy": move.strategy,
        "id": move.id,
        "reason": move.reason or None,
        "trigger": move.trigger or None,
        "steps": move.steps.split(),
        "predicted": move.predicted or None,
        "replacement": move.replacement or None,
        "landed": move.landed or None,
        "outcome": move.outcome or ("pending" if is_open else UNKNOWN),
        "why": move.why or None,
    }


def note_on_bound(moves: Sequence[PastMove], since: float) -> str | None:
    if len(moves) < MOST_MOVES or (oldest := min(each.at for each in moves)) <= since:
        return None
    return f"The record holds the last {MOST_MOVES:,} moves, so those before {show_time(oldest)} are gone."
