"""The pods that a move has taken out of their ReplicaSets."""

from collections.abc import Callable

from reconciler.cluster.indexes import Groups
from reconciler.model.pods import ADMITTED, STAYING, TERMINATING, Pod

SURPLUS_GOES_WITHIN = 5.0  # A ReplicaSet that gets a pod back deletes another within this long.


def is_released(pod: Pod) -> bool:
    """Whether it is outside its ReplicaSet, and still runs."""
    return pod.presence is ADMITTED and pod.template.marks.released is not None


class ReleasedPods:
    """The released pods that still run, the pods named to go for them, and who has just got one back."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self.of_workload: Groups[str, str] = Groups()
        self.surplus_until: dict[str, float] = {}
        self.marked: set[str] = set()  # A put-back has lowered the deletion cost of these UIDs.

    def follow(self, old: Pod | None, new: Pod | None) -> None:
        if old and self.marked:
            self.marked.discard(old.uid)
        if new and new.template.marks.named_victim and new.presence is not TERMINATING:
            self.marked.add(new.uid)
        if old and is_released(old):
            self.of_workload.discard(old.template.workload, old.uid)
            if new and new.presence is STAYING:
                self.surplus_until[new.template.workload] = self._now() + SURPLUS_GOES_WITHIN
        if new and is_released(new):
            self.of_workload.add(new.template.workload, new.uid)

    def prune(self) -> None:
        self.surplus_until = {key: at for key, at in self.surplus_until.items() if at > self._now()}
