"""Maintenance windows: a cron schedule, a length and a time zone."""

import math
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

import orjson
from cronsim import CronSim, CronSimError
from pydantic import ValidationError, field_validator

from reconciler.model.marks import MAX_MARK_LENGTH
from reconciler.settings.section import Duration, Section

MAX_WINDOWS = 16
MOST_OPENINGS = 128  # This bounds the search for a time at which several lists of windows are all open.

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Window(Section):
    """A maintenance window."""

    schedule: str
    duration: Duration
    time_zone: str = "UTC"

    @field_validator("schedule")
    @classmethod
    def _cron(cls, schedule: str) -> str:
        schedule = _MACROS.get(schedule.strip(), schedule)
        if len(schedule.split()) != 5 or len(schedule) > 256:
            raise ValueError('write five cron fields: minute, hour, day, month, weekday, like "0 2 * * 6"')
        try:
            next(CronSim(schedule, datetime(2000, 1, 1)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(
                f"{schedule!r} is not a usable schedule: {str(error) or 'it never occurs'}"
            ) from None
        return schedule

    @field_validator("duration")
    @classmethod
    def _bounded(cls, seconds: float) -> float:
        if not 0 < seconds <= 366 * 86400:
            raise ValueError("a window lasts more than 0s and at most a year")
        return seconds

    @field_validator("time_zone")
    @classmethod
    def _known(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except Exception:  # The name is tried as a path and then as a module, and each fails in many ways.
            raise ValueError(f"{name!r} is not a time zone; write it like Europe/Berlin") from None
        return name

    def opens(self, now: float) -> float:
        """Return when it next opens, or a time up to `now` if it is open. Its length is elapsed time."""
        return _first_start(self.schedule, self.time_zone, math.floor((now - self.duration) / 60) * 60)


@lru_cache(maxsize=1024)
def _first_start(schedule: str, zone: str, after: int) -> float:
    since = datetime.fromtimestamp(after, ZoneInfo(zone))
    # In the hour that the clocks repeat, cron may offer a start from its first pass.
    starts = (start.timestamp() for start in CronSim(schedule, since))
    return next((start for start in starts if start > after), math.inf)


def next_opening(windows: Iterable[Window], now: float) -> float | None:
    """Return when the first window opens. None if one is open, or there are none."""
    opening = min((window.opens(now) for window in windows), default=now)
    return opening if opening > now else None


@lru_cache(maxsize=256)
def apart_until(lists: tuple[tuple[Window, ...], ...], start: float) -> float:
    """Return a time before which the lists are never all open. It is their first overlap, if that is near."""
    for _ in range(MOST_OPENINGS // sum(map(len, lists))):
        if not (later := max(next_opening(each, start) or 0 for each in lists)):
            break
        start = later
    return start


@lru_cache(maxsize=256)
def read_annotation(source: str) -> tuple[Window, ...] | str:
    """The windows of a pod's or namespace's annotation, or what is wrong with it."""
    if len(source) > MAX_MARK_LENGTH:
        return f"it is longer than {MAX_MARK_LENGTH} characters"
    try:
        parsed = orjson.loads(source)
        entries = parsed if isinstance(parsed, list) else [parsed]
        if not 0 < len(entries) <= MAX_WINDOWS:
            return f"it must list between 1 and {MAX_WINDOWS} windows"
        return tuple(map(Window.model_validate, entries))
    except orjson.JSONDecodeError as error:
        return f"it is not JSON: {error}"
    except ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or 'window'}: {first['msg'].removeprefix('Value error, ')}"
