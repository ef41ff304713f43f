"""What a guard's hold means for a drain."""

import re

from reconciler.guards import backoff, last_replica, pdbs
from reconciler.guards.holds import Hold

# These guards let a surge be tried again in time, but it would most likely fail again.
_AFTER_A_FAILED_SURGE = backoff.GUARD, last_replica.GUARD, pdbs.GUARD
_SETTING = re.compile(r"guards\.|moves\.")


def ends_by_itself(hold: Hold) -> bool:
    """Whether it is worth waiting for."""
    return hold.transient or (hold.until is not None and hold.guard not in _AFTER_A_FAILED_SURGE)


def remedy(hold: Hold) -> str:
    """What lifts the hold, without the settings of a policy, since a drain has none."""
    if hold.guard == last_replica.GUARD:
        return "a second ready replica, or --force"
    if not _SETTING.search(hold.lifted_by):
        return hold.lifted_by
    parts = re.split(r"[,;] (?:or )?", hold.lifted_by)
    return ", or ".join(part for part in parts if not _SETTING.search(part))
