"""The record of past moves and removed nodes. Its JSON form is released: fields can only be added.

It is stored as gzipped JSON: `version`, `moves` (oldest first), the controller's `policy` as text, and
`removed` (oldest first) if any emptied node has gone.
"""

import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import orjson
from pydantic import ValidationError

from reconciler.model.durations import show_time
from reconciler.model.owners import system_of, workload_key
from reconciler.report.fields import Json, names_workload
from reconciler.report.savings import RemovedNode, removed_report, totals

VERSION = 1
MOST_MOVES, MOST_REMOVED = 2500, 1000
MOST_BYTES = 900_000  # A ConfigMap holds 1 MiB.
LONGEST_TEXT = 300
PENDING_FOR = 900.0  # A move that has no outcome after this long is shown as unknown.
_MOST_UNPACKED = 16 << 20
_MOVES_A_PIECE = 100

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
    removed: Sequence[RemovedNode] = ()


def encode(stored: Stored) -> bytes:
    """The record's bytes, without its oldest rows if it is too large. It is usually a quarter of that."""
    moves, policy, removed = stored.moves[-MOST_MOVES:], stored.policy, stored.removed[-MOST_REMOVED:]
    if policy and len(policy) > MOST_BYTES // 10:
        policy = None
    while True:
        packer = zlib.compressobj(4, wbits=31)
        pieces = _json_pieces(Stored(moves, policy, removed))
        data = b"".join(filter(None, map(packer.compress, pieces))) + packer.flush()
        if len(data) <= MOST_BYTES:
            return data
        moves, removed = moves[len(moves) // 10 + 1 :], removed[(len(removed) + 9) // 10 :]


def _json_pieces(stored: Stored) -> Iterator[bytes]:
    """The record's JSON, a few moves at a time. All of it at once would take several MiB."""
    moves, policy, removed = stored
    yield b'{"version":%d,"moves":[' % VERSION
    for start in range(0, len(moves), _MOVES_A_PIECE):
        some = moves[start : start + _MOVES_A_PIECE]
        rows = [{key: value for key, value in each._asdict().items() if value} for each in some]
        yield (b"," if start else b"") + orjson.dumps(rows)[1:-1]
    yield b'],"policy":%b' % orjson.dumps(policy)
    if removed:
        yield b',"removed":%b' % orjson.dumps(list(map(vars, removed)))
    yield b"}"


def decode(data: bytes) -> Stored:
    """Read each row that can be read, whatever the version. Raises HistoryError."""
    shared: dict[str, str] = {}
    try:
        text = zlib.decompressobj(wbits=31).decompress(data, _MOST_UNPACKED).decode()
        # Each row becomes a move as soon as it is parsed. orjson would hold them all, twice over.
        parsed = json.loads(text, object_hook=lambda row: _read(row, shared) or row)
    except (zlib.error, ValueError, RecursionError):
        raise HistoryError("it is not gzipped JSON") from None
    if not isinstance(parsed, dict) or not isinstance(parsed.get("moves"), list):
        raise HistoryError("it has no list of moves")
    policy = parsed.get("policy")
    moves = [each for each in parsed["moves"] if isinstance(each, PastMove)]
    return Stored(moves, policy if _is_text(policy) else None, tuple(_read_removed(parsed.get("removed"))))


def _read_removed(rows: object) -> Iterator[RemovedNode]:
    for row in rows if isinstance(rows, list) else ():
        with suppress(ValidationError):
            yield RemovedNode.model_validate(row)


def _is_text(value: object) -> bool:
    """Whether it is a string that UTF-8 can hold. JSON also allows lone surrogates."""
    return isinstance(value, str) and (value.isascii() or not re.search("[\ud800-\udfff]", value))


def _read(row: dict[str, Any], shared: dict[str, str]) -> PastMove | None:
    """One move, if it can be read. Equal texts become one object, by way of `shared`."""
    if type(at := row.get("at")) not in (int, float) or not 0 < row["at"] < 1e11:
        return None
    texts = {key: shared.setdefault(row[key], row[key]) for key in PastMove._fields if _is_text(row.get(key))}
    return PastMove(**{**texts, "at": at}) if texts.get("uid") else None  # type: ignore[arg-type]


class Filter(NamedTuple):
    """The moves and removed nodes that are asked for."""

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

    def admits_removed(self, node: RemovedNode) -> bool:
        return node.at >= self.since and self.node in ("", node.name)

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


def record_report(stored: Stored, wanted: Filter, now: float) -> Json:
    """The result of `history`. Nodes are in no namespace, so a question about one is told of none."""
    notes = [_note_on_bound(stored.moves, MOST_MOVES, "moves", wanted.since)]
    removed = None
    if not (wanted.namespace or wanted.workload):
        removed = [removed_report(each) for each in stored.removed if wanted.admits_removed(each)]
        notes.append(_note_on_bound(stored.removed, MOST_REMOVED, "removed nodes", wanted.since))
    return {
        "source": "record",
        "note": " ".join(filter(None, notes)) or None,
        "moves": move_reports(stored.moves, wanted, now),
        "removed": removed,
        "savings": None if removed is None else totals(removed),
    }


def _note_on_bound(rows: Sequence[PastMove | RemovedNode], most: int, what: str, since: float) -> str | None:
    if len(rows) < most or (oldest := min(each.at for each in rows)) <= since:
        return None
    return f"The record holds the last {most:,} {what}, so those before {show_time(oldest)} are gone."
