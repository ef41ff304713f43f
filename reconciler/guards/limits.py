"""Limits on how many pods go: sliding windows and token buckets."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.cluster.changes import Change
from reconciler.cluster.indexes import Groups
from reconciler.cluster.wakeups import keyed


class LimitKey(NamedTuple):
    """The evictions that one limit counts. A field that is None does not narrow them."""

    node: str | None = None
    namespace: str | None = None
    instance: str | None = None
    teams_only: bool = False


TOTAL = LimitKey()
TEAMS = LimitKey(teams_only=True)


@dataclass(slots=True)
class Charge:
    """One eviction's use of the limits."""

    uid: str
    node: str
    namespace: str
    instance: str
    team: bool
    at: float = math.inf  # It starts to age only once the request has ended.

    def limit_keys(self) -> Iterator[LimitKey]:
        yield TOTAL
        yield LimitKey(node=self.node)
        yield LimitKey(namespace=self.namespace)
        yield LimitKey(node=self.node, instance=self.instance)
        if self.team:
            yield TEAMS


@dataclass
class ChargeRefunded(Change):
    """An eviction that did not happen giving back its place in the limits."""

    charge: Charge


LimitFreed = keyed(ChargeRefunded, lambda change: change.charge.limit_keys())


class Limits:
    """The evictions in the sliding window. All are counted, so a limit added later sees those before it."""

    def __init__(self, window: float) -> None:
        self.window = window  # It is infinite for one pass.
        self.charges: dict[str, Charge] = {}
        self.forgotten_until = 0.0  # The ledger had no room for charges up to this time.
        self._by_key: Groups[LimitKey, str] = Groups()
        self._ageing: list[tuple[float, str]] = []

    def charge(self, charge: Charge) -> None:
        """Count an eviction. A second try for one pod takes the place of the first."""
        self.refund(charge.uid)
        self.charges[charge.uid] = charge
        for key in charge.limit_keys():
            self._by_key.add(key, charge.uid)
        if charge.at < math.inf:
            self.settle(charge.uid, charge.at)

    def settle(self, uid: str, at: float) -> None:
        if charge := self.charges.get(uid):
            charge.at = at
            heapq.heappush(self._ageing, (at, uid))

    def refund(self, uid: str) -> Charge | None:
        if charge := self.charges.pop(uid, None):
            for key in charge.limit_keys():
                self._by_key.discard(key, uid)
        return charge

    def expire(self, now: float) -> None:
        while self._ageing and self._ageing[0][0] + self.window <= now:
            at, uid = heapq.heappop(self._ageing)
            if uid in self.charges and self.charges[uid].at == at:
                self.refund(uid)

    def frees_at(self, key: LimitKey, limit: int, now: float, retry_of: str = "") -> float | None:
        """The earliest time at which the key's evictions can be under the limit; None if they are now."""
        self.expire(now)
        if now < (complete := self.forgotten_until + self.window) and self.forgotten_until:
            return complete
        uids = self._by_key[key]
        if len(uids) - (1 if retry_of in uids else 0) < limit:
            return None
        # Charges are kept in order of admission, and end in nearly that order.
        oldest = min((self.charges[uid].at for uid, _ in zip(uids, range(128), strict=False)), default=now)
        return min(oldest, now) + self.window if limit else math.inf


class Bucket:
    """A token bucket. It counts the tokens spent, so that it stays right when the policy's rate changes."""

    def __init__(self) -> None:
        self.spent = 0.0
        self.at = 0.0
        self.last_taken = 0.0, 0.0  # The ledger stores this: `spent` and `at` after the latest use.

    def refills_at(self, per_second: float, burst: float, now: float) -> float | None:
        """When the next token comes, or None if there is one now."""
        self.spent = min(burst, max(0.0, self.spent - max(0.0, now - self.at) * per_second))
        self.at = now
        missing = self.spent + 1 - burst
        return now + missing / per_second if missing > 1e-4 else None

    def take(self, tokens: int = 1) -> None:
        self.spent = max(0.0, self.spent + tokens)
        if tokens:
            self.last_taken = self.spent, self.at
