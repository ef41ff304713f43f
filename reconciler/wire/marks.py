"""Reads the annotations and labels that are meant for a descheduler."""

import math

import orjson

from reconciler.model.durations import parse_duration, parse_time, show_time
from reconciler.model.marks import (
    ANNOTATIONS,
    COST_BEFORE,
    DAEMON_POD,
    DELETION_COST,
    DO_NOT_DISRUPT,
    EVICT,
    EVICTION_IN_PROGRESS,
    INDEX_FAILURES,
    KEEP_NODE_MARKS,
    MAX_MARK_LENGTH,
    MIRROR,
    MOVE,
    PAUSED,
    PAUSED_UNTIL,
    PREFER_NO_EVICTION,
    PROFILE,
    RELEASED_FROM,
    REQUEST_EVICT_ONLY,
    SAFE_TO_EVICT,
    SAFE_VOLUMES,
    SOURCE,
    SURGE,
    WINDOW,
    UndoRecord,
)
from reconciler.model.objects import Pause
from reconciler.model.pods import Marks
from reconciler.model.roles import SIGNS
from reconciler.model.systems import SYSTEMS
from reconciler.wire.released import released_hash
from reconciler.wire.values import MALFORMED, Raw, read_time, text

_LEAVING = [each.leaving for each in SYSTEMS if each.leaving]
POD_ANNOTATIONS = ANNOTATIONS.union(SIGNS, _LEAVING)  # No others are read on pods.
# `read_marks` reads these labels.
MARK_LABELS = frozenset([EVICT, SAFE_TO_EVICT, DO_NOT_DISRUPT, SURGE, RELEASED_FROM, *_LEAVING])


def _values(metadata: Raw, key: str) -> list[str]:
    # Quotes are stripped too, since a template may have quoted the value twice.
    places = (metadata.get(place) or {} for place in ("annotations", "labels"))
    return [str(place[key]).strip(" \t\r\n\"'").lower() for place in places if key in place]


def _says(metadata: Raw, key: str, word: str) -> bool:
    return word in _values(metadata, key)


def opted_out(metadata: Raw) -> bool:
    return _says(metadata, EVICT, "false")


def keep_mark(metadata: Raw) -> str:
    return next((key for key in KEEP_NODE_MARKS if _says(metadata, key, "true")), "")


def annotation(metadata: Raw, key: str) -> str | None:
    """Return an annotation, cut one character past the limit, so that a reader can tell it was too long."""
    annotations = metadata.get("annotations") or {}
    return str(annotations[key])[: MAX_MARK_LENGTH + 1] if key in annotations else None


def write_pause(pause: Pause | None) -> dict[str, str | None]:
    """The annotations of a merge patch that replaces any pause with this one.

    The reason repeats the end, so that writing the same reason over it later is a change that we can see.
    """
    if pause is None or pause.until is None:
        return {PAUSED: pause.reason if pause else None, PAUSED_UNTIL: None}
    until = show_time(pause.until)
    return {PAUSED: f"{pause.reason} (until {until})", PAUSED_UNTIL: until}


def read_pause(metadata: Raw) -> Pause | None:
    if (reason := annotation(metadata, PAUSED)) is None:
        return None
    if (end := annotation(metadata, PAUSED_UNTIL)) is None:
        return Pause(reason)
    reason = reason.removesuffix(f" (until {end})")
    try:
        until = parse_time(end.strip().upper())
    except (ValueError, OverflowError):
        return Pause(reason, unreadable_until=end)
    # An end that had passed before the pause was written is left over from an earlier one.
    return Pause(reason) if _paused_alone_at(metadata) >= until else Pause(reason, until)


def _paused_alone_at(metadata: Raw) -> float:
    """The time of the last write by a client that has set the pause, but not its end."""
    times = [-math.inf]
    for entry in metadata.get("managedFields") or ():
        written = (entry.get("fieldsV1") or {}).get("f:metadata", {}).get("f:annotations", {})
        if f"f:{PAUSED}" in written and f"f:{PAUSED_UNTIL}" not in written:
            times.append(read_time(entry.get("time")) or -math.inf)
    return max(times)


def write_undo_record(record: UndoRecord) -> str:
    return orjson.dumps({**record._asdict(), "until": show_time(record.until)}).decode()


def read_undo_record(metadata: Raw) -> UndoRecord:
    try:
        raw = orjson.loads(annotation(metadata, MOVE) or "")
        return UndoRecord(text(raw["by"]), text(raw["strategy"]), parse_time(raw["until"]))
    except MALFORMED:
        return UndoRecord()


def read_marks(metadata: Raw, disk_volumes: tuple[str, ...] = ()) -> Marks:
    """`disk_volumes` names the volumes on its node's disk. Only a pod with SAFE_VOLUMES needs it."""
    annotations = metadata.get("annotations") or {}
    autoscaler, undisrupted_for = _autoscaler_mark(metadata)
    return Marks(
        opted_out=opted_out(metadata),
        autoscaler=autoscaler,
        undisrupted_for=undisrupted_for,
        forced=EVICT in annotations and not opted_out(metadata),
        expendable=EVICT in annotations and set(_values(metadata, EVICT)) == {"true"},
        prefers_to_stay=PREFER_NO_EVICTION in annotations,
        static=MIRROR in annotations or annotations.get(SOURCE, "api") != "api",
        window=annotation(metadata, WINDOW),
        profile=annotation(metadata, PROFILE),
        request_only=REQUEST_EVICT_ONLY in annotations,
        in_progress=EVICTION_IN_PROGRESS in annotations
        or any(_says(metadata, key, "true") for key in _LEAVING),
        deletion_cost=_number(annotations, DELETION_COST),
        index_failures=_number(annotations, INDEX_FAILURES),
        # Whoever writes `no` or `off` means false too.
        surge=set(values) == {"true"} if (values := _values(metadata, SURGE)) else None,
        released=read_undo_record(metadata) if released_hash(metadata) else None,
        named_victim=read_undo_record(metadata) if COST_BEFORE in annotations else None,
        # These two let more happen, so they count only in the very spelling that the autoscaler accepts.
        daemon=annotations.get(DAEMON_POD) == "true",
        safe_volumes=annotations.get(SAFE_TO_EVICT) == "true"
        or (bool(disk_volumes) and set(annotations[SAFE_VOLUMES].split(",")).issuperset(disk_volumes)),
    )


def _autoscaler_mark(metadata: Raw) -> tuple[str, float]:
    """The mark that protects the pod until it finishes, and else the seconds for which one does."""
    if not {"false", "on-completion"}.isdisjoint(_values(metadata, SAFE_TO_EVICT)):
        return SAFE_TO_EVICT, 0.0
    values = set(_values(metadata, DO_NOT_DISRUPT)) - {"", "false"}
    try:
        return "", max(map(parse_duration, values), default=0.0)
    except ValueError:  # Whoever wrote `1d` or `yes` wants the pod left alone too.
        unreadable = "" if "true" in values else ", with a value that is neither true nor a duration like 4h"
        return DO_NOT_DISRUPT + unreadable, 0.0


def _number(annotations: Raw, key: str) -> int:
    try:
        return int(annotations.get(key, 0))
    except ValueError:
        return 0
