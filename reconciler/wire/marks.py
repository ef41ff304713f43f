"""Reads the annotations and labels that speak to a descheduler."""

from reconciler.model.durations import parse_time
from reconciler.model.marks import (
    AUTOSCALER_MARKS,
    DELETION_COST,
    EVICT,
    EVICTION_IN_PROGRESS,
    INDEX_FAILURES,
    KEEP_NODE_MARKS,
    MAX_MARK_LENGTH,
    MIRROR,
    PAUSED,
    PAUSED_UNTIL,
    PREFER_NO_EVICTION,
    PROFILE,
    REQUEST_EVICT_ONLY,
    SOURCE,
    WINDOW,
)
from reconciler.model.objects import Pause
from reconciler.model.pods import Marks
from reconciler.wire.values import Raw


def _says(metadata: Raw, key: str, word: str) -> bool:
    # Quotes too: a value quoted twice by a template still means what it says.
    return any(
        str((metadata.get(place) or {}).get(key)).strip(" \t\r\n\"'").lower() == word
        for place in ("annotations", "labels")
    )


def opted_out(metadata: Raw) -> bool:
    return _says(metadata, EVICT, "false")


def keep_mark(metadata: Raw) -> str:
    return next((key for key in KEEP_NODE_MARKS if _says(metadata, key, "true")), "")


def annotation(metadata: Raw, key: str) -> str | None:
    """Cut one past the limit, so that its reader can tell that it was too long."""
    annotations = metadata.get("annotations") or {}
    return str(annotations[key])[: MAX_MARK_LENGTH + 1] if key in annotations else None


def read_pause(metadata: Raw) -> Pause | None:
    if (reason := annotation(metadata, PAUSED)) is None:
        return None
    if (until := annotation(metadata, PAUSED_UNTIL)) is None:
        return Pause(reason)
    try:
        return Pause(reason, parse_time(until.strip().upper()))
    except (ValueError, OverflowError):
        return Pause(reason, unreadable_until=until)


def read_marks(metadata: Raw) -> Marks:
    annotations = metadata.get("annotations") or {}
    return Marks(
        opted_out=opted_out(metadata),
        autoscaler=next((key for key, word in AUTOSCALER_MARKS.items() if _says(metadata, key, word)), ""),
        forced=EVICT in annotations and not opted_out(metadata),
        prefers_to_stay=PREFER_NO_EVICTION in annotations,
        static=MIRROR in annotations or annotations.get(SOURCE, "api") != "api",
        window=annotation(metadata, WINDOW),
        profile=annotation(metadata, PROFILE),
        request_only=REQUEST_EVICT_ONLY in annotations,
        in_progress=EVICTION_IN_PROGRESS in annotations,
        deletion_cost=_number(annotations, DELETION_COST),
        index_failures=_number(annotations, INDEX_FAILURES),
    )


def _number(annotations: Raw, key: str) -> int:
    try:
        return int(annotations.get(key, 0))
    except ValueError:
        return 0
