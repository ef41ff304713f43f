"""The ledger's format: what the guards must still know after a restart or a failover."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from reconciler.guards.backoff import kind_of_move
from reconciler.guards.drains import EmptiedNode, Failure
from reconciler.guards.holds import Motive
from reconciler.strategies.registry import STRATEGIES

VERSION = 2
# The order of the values in each row of format 1.
_FORMAT_1 = {
    "charges": "uid node namespace instance team at",
    "backoffs": "workload at wait why",
    "backoffKinds": "workload at kind",
    "nodeBackoffs": "node strategy at wait why",
    "moves": "uid name workload instance motive at source domain deadline replacement landed",
    "usage": "node exited victims readings",
}

Time = Annotated[float, Field(ge=0, allow_inf_nan=False)]  # This counts seconds since the epoch.


class LedgerError(Exception):
    """A text that is no ledger at all."""


@dataclass
class ChargeRow:
    """One eviction's use of the limits."""

    uid: str
    node: str
    namespace: str
    instance: str
    team: bool
    at: Time | None  # It is None until the request has ended.


@dataclass(frozen=True)
class RateRow:
    """The tokens of a rate that were spent at one time."""

    spent: Time
    at: Time


@dataclass
class BackoffRow:
    """A workload's back-off from one kind of move."""

    workload: str
    kind: str
    at: Time
    wait: Time
    why: str


@dataclass
class NodeBackoffRow:
    """A node's back-off from one strategy."""

    node: str
    strategy: str
    at: Time
    wait: Time
    why: str


@dataclass
class MoveRow:
    """An eviction that has yet to be judged. Its fields are those of `Move`."""

    uid: str
    name: str
    workload: str
    instance: str
    motive: Motive
    at: Time
    source: str
    domain: tuple[str, str] | None
    deadline: Time
    replacement: str
    landed: str
    overdue: bool
    uncertain: bool = False


@dataclass
class UsageRow:
    """A node whose real usage may predate its last victim's exit."""

    node: str
    exited: Time
    victims: list[str]  # The UIDs of those that have yet to exit.
    readings: dict[str, tuple[float, Time]]  # A value and its time, by the digest of its query.


@dataclass
class ArrivalRow:
    """The last time that a move for balance brought a pod of a workload to a node."""

    workload: str
    node: str
    at: Time


class Ledger(BaseModel):
    """The JSON object that is stored."""

    model_config = ConfigDict(defer_build=True, alias_generator=to_camel)

    version: int = VERSION
    charges: list[ChargeRow] = []
    forgotten_until: Time = 0.0  # Charges up to this time may be missing.
    rate: RateRow = RateRow(0.0, 0.0)
    team_rate: RateRow = RateRow(0.0, 0.0)
    backoffs: list[BackoffRow] = []
    node_backoffs: list[NodeBackoffRow] = []
    moves: list[MoveRow] = []
    usage: list[UsageRow] = []
    arrivals: list[ArrivalRow] = []
    failed_drains: list[Failure] = []
    emptied: list[EmptiedNode] = []
    not_removed: list[Failure] = []

    def encode(self) -> bytes:
        """Its JSON. Evictions wait for this, and orjson is faster at it than pydantic."""
        return orjson.dumps({to_camel(key): value for key, value in self})


def decode(text: str) -> tuple[Ledger, list[str]]:
    """The entries that can be read, and what is wrong with the rest. Raises LedgerError."""
    try:
        stored = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise LedgerError(f"it is not JSON: {error}") from None
    if not isinstance(stored, dict) or (version := stored.pop("version", None)) is None:
        raise LedgerError("it is damaged: it has no version")
    if version == 1:
        _migrate_format_1(stored)
    stored = {"charges": None, "forgottenUntil": None, **stored}  # These two must not be missing.
    problems = _drop_invalid(stored)
    if version not in (1, VERSION):
        problems = {"version": f"this release reads formats up to {VERSION}", **problems}
    ledger = Ledger.model_validate(stored)
    if any(place.startswith(("version", "charges", "forgottenUntil")) for place in problems):
        ledger.forgotten_until = math.inf  # Any limit may be used up.
    return ledger, [f"{place}: {why}" for place, why in problems.items()]


def _drop_invalid(stored: dict[str, Any]) -> dict[str, str]:
    """Remove each row or key that cannot be read. Returns the faults by their place, such as `moves.0.at`."""
    try:
        Ledger.model_validate(stored)
    except ValidationError as error:
        faults = error.errors()
        # The last rows go first, so that the others keep their index.
        for key, *index in reversed(dict.fromkeys(fault["loc"][:2] for fault in faults)):
            if index and isinstance(index[0], int):
                del stored[str(key)][index[0]]
            else:
                stored.pop(str(key), None)
        return {".".join(map(str, fault["loc"])): fault["msg"] for fault in faults}
    return {}


def _migrate_format_1(stored: dict[str, Any]) -> None:
    """Name the values of format 1, which had them in lists. `_drop_invalid` finds what is damaged."""
    tables = {key: rows for key, rows in stored.items() if key in _FORMAT_1 and isinstance(rows, list)}
    for key, rows in tables.items():
        rows[:] = [_named(row, _FORMAT_1[key]) for row in rows]
    for key in ("rate", "teamRate"):
        stored[key] = _named(stored.get(key), "spent at")
    for move in tables.get("moves", ()):
        move["overdue"] = not move.get("source")
    kinds: dict[str, list[Any]] = {}
    for row in tables.get("backoffKinds", ()):
        kinds.setdefault(f"{row.get('workload')} {row.get('at')}", []).append(row.get("kind"))
    every_kind = sorted({kind_of_move(motive, strategy) for motive in Motive for strategy in STRATEGIES})
    stored["backoffs"] = []
    for row in tables.get("backoffs", ()):
        # A back-off that has no row in `backoffKinds` holds every kind of move.
        own = kinds.get(f"{row.get('workload')} {row.get('at')}")
        stored["backoffs"] += [row | {"kind": kind} for kind in ([own.pop(0)] if own else every_kind)]


def _named(values: Any, names: str) -> dict[str, Any]:
    return dict(zip(names.split(), values, strict=False)) if isinstance(values, list) else {}
