"""The pods whose surge the cluster has refused, by a webhook or a quota."""

import re
from typing import NamedTuple

from reconciler.model.quantities import thousandths

# A quota can be raised, and a webhook mended. A pod that is still there by then is tried again.
REMEMBERED_FOR = 600.0
_QUOTA = re.compile(r"exceeded quota: .*, requested: (\S+), used: (\S+), limited: (\S+)")


def is_full_quota(message: str) -> bool:
    """Whether a pod was refused by a quota that would admit it once a pod like it had gone.

    A quota that was lowered to below its use would not. Nor would one whose whole use is less than the new
    pod asks for, as when a LimitRange has given that pod larger requests than the old one has.
    """
    if not (found := _QUOTA.search(message)):
        return False
    try:
        requested, used, limited = map(_amounts, found.groups())
        return all(0 < requested[name] <= used[name] <= limited[name] for name in limited)
    except (KeyError, ValueError):
        return False


def _amounts(listed: str) -> dict[str, int]:
    pairs = (each.split("=") for each in listed.split(","))
    return {name: thousandths(amount) for name, amount in pairs}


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
