"""Running totals, so that no decision adds up pods."""

from dataclasses import dataclass, field

from reconciler.cluster.indexes import count
from reconciler.model.pods import BOOKED, STAYING, Pod


@dataclass(slots=True)
class Load:
    """The requests of a node's unfinished pods."""

    taken: dict[str, int] = field(default_factory=dict)  # Everything: what finding room goes by.
    staying: dict[str, int] = field(default_factory=dict)  # What finding violations goes by.
    booked: dict[str, int] = field(default_factory=dict)

    def add(self, pod: Pod, step: int) -> None:
        part = self.staying if pod.presence is STAYING else self.booked if pod.presence is BOOKED else None
        taken = self.taken
        for name, amount in pod.template.needs.requests.items():
            taken[name] = taken.get(name, 0) + step * amount
            if part is not None:
                part[name] = part.get(name, 0) + step * amount


@dataclass(slots=True)
class Workload:
    """A controller's unfinished pods."""

    staying: int = 0
    ready: int = 0
    revisions: dict[str, int] = field(default_factory=dict)  # Leaving pods too.
    newest: float = 0.0

    def add(self, pod: Pod, step: int) -> None:
        count(self.revisions, pod.template.revision, step)
        if self.newest < pod.created < float("inf"):
            self.newest = pod.created
        if pod.presence is STAYING:
            self.staying += step
            self.ready += step * pod.status.ready
