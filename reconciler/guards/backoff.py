"""The wait that a workload, or a node, earns by futile evictions."""

from typing import NamedTuple

import structlog

from reconciler.cluster.wakeups import Until, WorkloadChanged
from reconciler.guards.holds import Hold, Motive
from reconciler.model.durations import show_duration, show_time
from reconciler.settings.guards import BackoffSettings

log = structlog.get_logger()

GUARD = "backoff"


def kind_of_move(motive: Motive, strategy: str) -> str:
    """The kind of move that one back-off holds: the motive, or for a broken rule its strategy."""
    return strategy if motive is Motive.MISPLACED else motive.value


class BackoffEntry(NamedTuple):
    """The latest futile eviction, and the wait that it earned."""

    at: float
    wait: float
    why: str


class Backoffs:
    """The back-offs of all workloads and nodes."""

    def __init__(self) -> None:
        self.settings: BackoffSettings | None = None
        # The key is the workload and the kind of move.
        self.workloads: dict[tuple[str, str], BackoffEntry] = {}
        self.nodes: dict[tuple[str, str], BackoffEntry] = {}  # The key is the node and the strategy.
        # By node and strategy, this has the workload and the time of the first futile move.
        self._first_futile: dict[tuple[str, str], tuple[str, float]] = {}

    def record(self, workload: str, kind: str, moved_at: float, why: str, now: float) -> None:
        """Note a futile move. Moves that were under way together count as one."""
        if entry := self._next_entry(self.workloads.get((workload, kind)), moved_at, why, now):
            self.workloads[workload, kind] = entry
            log.warning("Backing off", workload=workload, wait=show_duration(entry.wait), why=why)

    def record_source(
        self, node: str, strategy: str, workload: str, moved_at: float, why: str, now: float
    ) -> None:
        """Note a futile move off this node. The node is backed off once a second workload has had one."""
        key = node, strategy
        first, _ = self._first_futile.setdefault(key, (workload, now))
        repeated = first != workload or key in self.nodes
        if repeated and (entry := self._next_entry(self.nodes.get(key), moved_at, why, now)):
            self.nodes[key] = entry
            wait = show_duration(entry.wait)
            log.warning("Backing off a node", node=node, strategy=strategy, wait=wait, why=why)

    def reset(self, workload: str, kind: str, source: tuple[str, str], moved_at: float) -> None:
        """Note a move that lasted. `source` is its node and its strategy."""
        for entries, key in ((self.workloads, (workload, kind)), (self.nodes, source)):
            if (last := entries.get(key)) and moved_at > last.at:
                del entries[key]
        if (first := self._first_futile.get(source)) and moved_at > first[1]:
            del self._first_futile[source]

    def hold(self, workload: str, node: str, motive: Motive, strategy: str, now: float) -> Hold | None:
        if not (self.workloads or self.nodes) or not self.settings or not self.settings.initial:
            return None
        of_workload = "an earlier eviction from its workload was futile"
        for last, what in (
            (self.workloads.get((workload, kind_of_move(motive, strategy))), of_workload),
            (self.nodes.get((node, strategy)), "moves of two workloads off its node were futile"),
        ):
            if last and now < (until := last.at + min(last.wait, self.settings.max)):
                lifted_by = f"the back-off ending at {show_time(until)}"
                return Hold(
                    GUARD, f"{what}: {last.why}", lifted_by, (Until(until), WorkloadChanged(workload))
                )
        return None

    def expire(self, now: float) -> None:
        """Forget the back-offs that ended more than the longest wait ago."""
        oldest = now - (self.settings.max if self.settings else 0)
        self.workloads = {key: last for key, last in self.workloads.items() if oldest < last.at + last.wait}
        self.nodes = {key: last for key, last in self.nodes.items() if oldest < last.at + last.wait}
        self._first_futile = {key: first for key, first in self._first_futile.items() if oldest < first[1]}

    def _next_entry(
        self, last: BackoffEntry | None, moved_at: float, why: str, now: float
    ) -> BackoffEntry | None:
        if not self.settings or not self.settings.initial or (last and moved_at <= last.at):
            return None
        wait = min(self.settings.max, max(last.wait * 2 if last else 0, self.settings.initial))
        return BackoffEntry(now, wait, why)
