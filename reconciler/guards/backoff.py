"""The wait that a workload earns by a futile eviction."""

from dataclasses import dataclass

import structlog

from reconciler.cluster import topics
from reconciler.guards.holds import Hold
from reconciler.model.durations import show_duration, show_time
from reconciler.settings.guards import BackoffSettings

log = structlog.get_logger()


@dataclass(slots=True)
class Strike:
    at: float
    wait: float
    why: str


class Backoffs:
    def __init__(self) -> None:
        self.settings: BackoffSettings | None = None
        self.strikes: dict[str, Strike] = {}

    def strike(self, workload: str, moved_at: float, why: str, now: float) -> None:
        """Moves that were under way together count as one mistake."""
        last = self.strikes.get(workload)
        if not self.settings or not self.settings.initial or (last and moved_at <= last.at):
            return
        wait = min(self.settings.max, max(last.wait * 2 if last else 0, self.settings.initial))
        self.strikes[workload] = Strike(now, wait, why)
        log.warning("Backing off", workload=workload, wait=show_duration(wait), why=why)

    def forgive(self, workload: str, moved_at: float) -> None:
        if (last := self.strikes.get(workload)) and moved_at > last.at:
            del self.strikes[workload]

    def hold(self, workload: str, now: float) -> Hold | None:
        last = self.strikes.get(workload)
        if not last or not self.settings or not self.settings.initial:
            return None
        if now >= (until := last.at + min(last.wait, self.settings.max)):
            return None
        why = f"an earlier eviction from its workload was futile: {last.why}"
        lifted_by = f"the back-off ending at {show_time(until)}"
        return Hold("backoff", why, lifted_by, until, (topics.about("workload", workload),))

    def expire(self, now: float) -> None:
        """Forget a workload that has been quiet for the longest wait after its own."""
        longest = self.settings.max if self.settings else 0
        self.strikes = {
            name: last for name, last in self.strikes.items() if now < last.at + last.wait + longest
        }
