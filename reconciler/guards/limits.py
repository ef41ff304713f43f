"""Limits on how many pods go: sliding windows and token buckets."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass

from reconciler.cluster import topics
from reconciler.cluster.indexes import Groups
from reconciler.guards.holds import Hold
from reconciler.model.durations import show_duration

Counter = tuple[str, ...]
TOTAL: Counter = ("total",)
TEAMS: Counter = ("teams",)


@dataclass(slots=True)
class Charge:
    """One eviction's use of the limits."""

    uid: str
    node: str
    namespace: str
    rule: str
    team: bool
    at: float = math.inf  # It starts to age only once the request has ended.

    def counters(self) -> Iterator[Counter]:
        yield from (TOTAL, ("node", self.node), ("namespace", self.namespace), ("rule", self.rule, self.node))
        if self.team:
            yield TEAMS


class Limits:
    """Every eviction is counted, so that a limit added later sees those before it."""

    def __init__(self, window: float) -> None:
        self.window = window  # Infinite for one pass.
        self.charges: dict[str, Charge] = {}
        self.forgotten_until = 0.0  # The ledger had no room for charges up to this time.
        self._counters: Groups[Counter, str] = Groups()
        self._ageing: list[tuple[float, str]] = []

    def charge(self, charge: Charge) -> None:
        """A second try for one pod takes the place of the first."""
        self.refund(charge.uid)
        self.charges[charge.uid] = charge
        for counter in charge.counters():
            self._counters.add(counter, charge.uid)
        if charge.at < math.inf:
            self.settle(charge.uid, charge.at)

    def settle(self, uid: str, at: float) -> None:
        if charge := self.charges.get(uid):
            charge.at = at
            heapq.heappush(self._ageing, (at, uid))

    def refund(self, uid: str) -> Charge | None:
        if charge := self.charges.pop(uid, None):
            for counter in charge.counters():
                self._counters.discard(counter, uid)
        return charge

    def expire(self, now: float) -> None:
        while self._ageing and self._ageing[0][0] + self.window <= now:
            at, uid = heapq.heappop(self._ageing)
            if uid in self.charges and self.charges[uid].at == at:
                self.refund(uid)

    def frees_at(self, counter: Counter, limit: int, now: float, retry_of: str = "") -> float | None:
        """None if the counter is under the limit; else the earliest time that it can be."""
        self.expire(now)
        if now < (complete := self.forgotten_until + self.window) and self.forgotten_until:
            return complete
        uids = self._counters[counter]
        if len(uids) - (retry_of in uids) < limit:
            return None
        # Charges are kept in order of admission, and end in nearly that order.
        oldest = min((self.charges[uid].at for uid, _ in zip(uids, range(128), strict=False)), default=now)
        return min(oldest, now) + self.window if limit else math.inf

    def hold(self, setting: str, limit: int | None, counter: Counter, uid: str, now: float) -> Hold | None:
        if limit is None or (until := self.frees_at(counter, limit, now, uid)) is None:
            return None
        per = "one pass" if self.window == math.inf else show_duration(self.window)
        shared = counter in (TOTAL, TEAMS)
        return Hold(
            setting,
            f"the limit of {limit} in {per} is used up",
            "an earlier eviction leaving the window" if limit else "a higher limit",
            until,
            () if shared else (topics.about("limit", counter),),
            blanket=counter[0] != "namespace" and (shared or counter[0] == "rule"),
            in_line=shared,
        )


class Bucket:
    """Kept as a debt, so that it is right under whatever rate the policy has next."""

    def __init__(self) -> None:
        self.spent = 0.0
        self.at = 0.0
        self.last_taken = 0.0, 0.0  # Both figures at the latest use: all that the ledger needs.

    def refills_at(self, per_second: float, burst: float, now: float) -> float | None:
        """None if there is a token."""
        self.spent = min(burst, max(0.0, self.spent - max(0.0, now - self.at) * per_second))
        self.at = now
        missing = self.spent + 1 - burst
        return now + missing / per_second if missing > 1e-4 else None

    def take(self, tokens: int = 1) -> None:
        self.spent = max(0.0, self.spent + tokens)
        if tokens:
            self.last_taken = self.spent, self.at
