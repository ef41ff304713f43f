"""Counts the background evictions that are under way, though we did not begin them."""

import math
from dataclasses import replace

from reconciler.disruption.accounting import Accounting
from reconciler.guards.limits import TEAMS, Charge
from reconciler.model.pods import ADMITTED, Pod


class ForeignEvictions:
    """The pods whose annotations show an eviction in progress that no command of ours stands for."""

    def __init__(self, accounting: Accounting) -> None:
        self._accounting, self._limits = accounting, accounting.state.quota.limits
        self._counted: set[str] = set()

    def observe(self, uid: str, max_total: int | None, now: float) -> None:
        overlay = self._accounting.overlay
        pod = overlay.store.pods.get(uid)
        if pod and _under_way(pod):
            if pod.presence is ADMITTED and uid not in overlay.pods and uid not in self._counted:
                self._counted.add(uid)
                self._charge(pod, max_total, now)
        elif uid in self._counted:
            self._counted.remove(uid)
            self._limits.settle(uid, now)

    def _charge(self, pod: Pod, max_total: int | None, now: float) -> None:
        # Anyone can write the annotations, so they use only the teams' half of the total limit.
        if ours := self._limits.charges.get(pod.uid):
            self._limits.charge(replace(ours, at=math.inf))
        elif max_total is None or not self._limits.frees_at(TEAMS, max_total // 2, now):
            self._limits.charge(Charge(pod.uid, pod.node, pod.namespace, "", team=True))


def _under_way(pod: Pod) -> bool:
    marks = pod.template.marks
    return marks.request_only and marks.in_progress and not pod.status.finished
