"""The wait that a workload earns by a futile eviction."""

from dataclasses import dataclass

import structlog

from reconciler.cluster.wakeups import (
    Until,
    WorkloadChanged,
)
from reconciler.guards.holds import Hold
from reconciler.model.durations import show_duration, show_time
from reconciler.settings.guards import BackoffSettings

log = structlog.get_logger()


@dataclass(slots=True)
class BackoffEntry:
    """A workload's latest futile eviction, and the wait that it earned."""

    at: float
    wait: float
    why: str


class Backoffs:
    """The back-offs of all workloads."""

    def __init__(self) -> None:
        self.settings: BackoffSettings | None = None
        self.entries: dict[str, BackoffEntry] = {}

    def record(self, workload: str, moved_at: float, why: str, now: float) -> None:
        """Note a futile move. Moves that were under way together count as one."""
        last = self.entries.get(workload)
        if not self.settings or not self.settings.initial or (last and moved_at <= last.at):
            return
        wait = min(self.settings.max, max(last.wait * 2 if last else 0, self.settings.initial))
        self.entries[workload] = BackoffEntry(now, wait, why)
        log.warning("Backing off", workload=workload, wait=show_duration(wait), why=why)

    def reset(self, workload: str, moved_at: float) -> None:
        """Note a move that lasted."""
        if (last := self.entries.get(workload)) and moved_at > last.at:
            del self.entries[workload]

    def hold(self, workload: str, now: float) -> Hold | None:
        last = self.entries.get(workload)
        if not last or not self.settings or not self.settings.initial:
            return None
        if now >= (until := last.at + min(last.wait, self.settings.max)):
            return None
        why = f"an earlier eviction from its workload was futile: {last.why}"
        lifted_by = f"the back-off ending at {show_time(until)}"
        return Hold("backoff", why, lifted_by, (Until(until), WorkloadChanged(workload)))

    def expire(self, now: float) -> None:
        """Forget a workload that has been quiet for the longest wait after its own."""
        longest = self.settings.max if self.settings else 0
        self.entries = {
            name: last for name, last in self.entries.items() if now < last.at + last.wait + longest
        }
