"""Running totals, so that no decision adds up pods."""

import math
from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.cluster.indexes import count
from reconciler.model.pods import STAYING, Pod, SchedulingSpec
from reconciler.model.quantities import Resources, add_to


class Load:
    """The requests of a node's unfinished pods, and of the bookings on it."""

    __slots__ = ("_booked", "_staying", "_taken", "booked", "staying", "taken")

    def __init__(self) -> None:
        self._taken: dict[str, int] = {}
        self._staying: dict[str, int] = {}
        self._booked: dict[str, int] = {}
        self.taken: Resources = self._taken  # The search for room goes by this, which has everything.
        self.staying: Resources = self._staying  # Strategies find violations by this.
        self.booked: Resources = self._booked

    @property
    def settled(self) -> Resources:
        """The load once the leaving pods have gone, and the booked ones have come."""
        if self.taken.get("pods", 0) == self.staying.get("pods", 0) + self.booked.get("pods", 0):
            return self.taken
        total = dict(self.staying)
        add_to(total, self.booked)
        return total


class RunningLoad(Load):
    """A load with the means to change it."""

    __slots__ = ()

    def __init__(self, start: Load | None = None) -> None:
        super().__init__()
        if start:
            self._taken.update(start.taken)
            self._staying.update(start.staying)

    def add_pod(self, pod: Pod, step: int = 1) -> None:
        taken, staying, stays = self._taken, self._staying, pod.presence is STAYING
        for name, amount in pod.template.needs.load.items():
            taken[name] = taken.get(name, 0) + step * amount
            if stays:
                staying[name] = staying.get(name, 0) + step * amount

    def add_booking(self, needs: SchedulingSpec) -> None:
        add_to(self._taken, needs.load)
        add_to(self._booked, needs.load)


class Replicas(NamedTuple):
    """The counts of a workload's unfinished pods."""

    total: int  # It includes leaving pods.
    staying: int
    ready: int  # It counts only pods that stay.
    revisions: Set[str]  # It includes those of leaving pods.
    newest: float  # Its youngest pod was created at this time.
    admitted: int  # It counts our victims that the watch does not show leaving yet.
    admitted_ready: int  # It counts those of them that are ready and not replaced.


@dataclass(slots=True)
class RunningReplicas:
    """The totals from which a workload's Replicas are read."""

    total: int = 0
    staying: int = 0
    ready: int = 0
    newest: float = 0.0
    # Most workloads have one revision, and a dict for each would take 5 MiB in a large cluster.
    _revisions: str | dict[str, int] = ""

    @property
    def revisions(self) -> Set[str]:
        return {self._revisions} if isinstance(self._revisions, str) else self._revisions.keys()

    def add(self, pod: Pod, step: int) -> None:
        revision, known = pod.template.revision, self._revisions
        if not self.total:
            self._revisions = revision
        elif known != revision:
            counts = {known: self.total} if isinstance(known, str) else known
            count(counts, revision, step)
            self._revisions = counts if len(counts) > 1 else next(iter(counts))
        self.total += step
        if self.newest < (created := pod.created) < math.inf:
            self.newest = created
        if pod.presence is STAYING:
            self.staying += step
            self.ready += step if pod.status.ready else 0
