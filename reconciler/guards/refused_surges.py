"""The pods whose surge the cluster has refused, by a webhook or a quota."""

import re
from typing import NamedTuple

from reconciler.model.quantities import thousandths

# A quota can be raised, and a webhook mended. A pod that is still there by then is tried again.
REMEMBERED_FOR = 600.0
_QUOTA = re.compile(r"exceeded quota: .*, used: (\S+), limited: (\S+)")


def is_full_quota(message: str) -> bool:
    """Whether a pod was refused by a quota that would admit it once a pod like it had gone.

    A quota that was lowered to below its use would not.
    """
    if not (found := _QUOTA.search(message)):
        return False
    try:
        used, limited = (dict(each.split("=") for each in part.split(",")) for part in found.groups())
        return all(0 < thousandths(used[name]) <= thousandths(limited[name]) for name in limited)
    except (KeyError, ValueError):
        return False


class Refusal(NamedTuple):
    """Why a pod counts as one that cannot be surged, and until when."""

    why: str
    until: float


class RefusedSurges:
    """The latest refusal for each pod, by its UID."""

    def __init__(self) -> None:
        self._refusals: dict[str, Refusal] = {}

    def record(self, uid: str, why: str, now: float, seconds: float = REMEMBERED_FOR) -> None:
        self._refusals[uid] = Refusal(why[:500], now + seconds)

    def of(self, uid: str, now: float) -> Refusal | None:
        refusal = self._refusals.get(uid)
        return refusal if refusal and now < refusal.until else None

    def expire(self, now: float) -> None:
        self._refusals = {uid: each for uid, each in self._refusals.items() if now < each.until}
