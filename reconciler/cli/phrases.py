"""The wording that `plan` and `explain` share."""

from collections.abc import Iterable, Mapping
from typing import Any

Entry = Mapping[str, Any]


def grouped(entries: Iterable[Entry], *keys: str) -> dict[tuple[str, ...], list[Entry]]:
    groups: dict[tuple[str, ...], list[Entry]] = {}
    for entry in entries:
        groups.setdefault(tuple(entry[key] for key in keys), []).append(entry)
    return groups


def instance_name(fields: Entry) -> str:
    return str(fields["strategy"]) + (f" ({fields['id']})" if fields["id"] else "")


def lifting(hold: Entry) -> str:
    """Say what ends a hold, as a phrase."""
    what, until = hold["liftedBy"], hold["until"]
    if until and what == "time":
        return f"until {until}"
    return f"lifted by {what}" + (f" ({until})" if until and until not in what else "")


def profile_name(fields: Entry) -> str:
    return f"profile {fields['profile']}" + (" (dry run)" if fields["dryRun"] else "")


def pause_line(pause: Entry) -> str:
    return f"Paused: {pause['why']}; {lifting(pause)}."


def how_it_moves(entry: Entry) -> str:
    """Name the steps of a move that is more than an eviction. For a plain eviction, say nothing."""
    words = {
        "steer": "soft-taint its node",
        "surge": "release it and wait until its replacement is available",
        "evict": "then evict it",
    }
    return ", ".join(words[step] for step in entry["steps"]) if len(entry["steps"]) > 1 else ""


def landing(move: Entry) -> str:
    """Where a past move's replacement is. A prediction is marked as one."""
    if move["landed"]:
        return str(move["landed"])
    if move["outcome"] == "unknown":
        return "unknown"
    return f"{move['predicted']} (predicted)" if move["predicted"] and move["outcome"] == "pending" else "-"
