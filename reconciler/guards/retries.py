"""The wait before an eviction that did not happen is tried again."""

import math
from typing import NamedTuple

from reconciler.cluster.wakeups import PdbChanged, Until
from reconciler.guards import pdbs
from reconciler.guards.holds import Hold
from reconciler.model.objects import PodDisruptionBudget
from reconciler.model.pods import Pod

FIRST_WAIT, LONGEST_WAIT = 0.5, 300.0


class _Failure(NamedTuple):
    """A pod's latest failed try."""

    pod: Pod
    guard: str
    why: str
    until: float
    earlier: int  # This many tries failed before it.


class Retries:
    """The pods whose last try failed. Each wait is twice the last; in one pass there is no second try."""

    def __init__(self, one_pass: bool) -> None:
        self._one_pass = one_pass
        self._failures: dict[str, _Failure] = {}

    def hold(self, pod: Pod, now: float) -> Hold | None:
        if not (last := self._failures.get(pod.uid)) or now >= last.until:
            return None
        sooner = [PdbChanged(pod.namespace)] if last.guard == pdbs.GUARD else []
        # A webhook may refuse one pod for ever.
        may_pass, lifted_by = last.earlier < 2, "the next try"
        if not may_pass:
            lifted_by = (
                f"a change to what has stopped its last {last.earlier + 1} tries, and then the next try"
            )
        return Hold(last.guard, last.why, lifted_by, (Until(last.until), *sooner), transient=may_pass)

    def record(self, pod: Pod, guard: str, why: str, now: float, retry_after: float | None = None) -> None:
        earlier = last.earlier + 1 if (last := self._failures.get(pod.uid)) else 0
        wait = min(LONGEST_WAIT, max(retry_after or 0, FIRST_WAIT * 2 ** min(earlier, 10)))
        until = math.inf if self._one_pass else now + wait
        self._failures[pod.uid] = _Failure(pod, guard, why[:500], until, earlier)

    def forget(self, uid: str) -> None:
        self._failures.pop(uid, None)

    def observe(self, pdb: PodDisruptionBudget) -> None:
        """End the waits that this budget caused, once it has room again."""
        if self._one_pass or pdb.allowed <= 0:
            return
        for uid, last in self._failures.items():
            refused_here = last.guard == pdbs.GUARD and last.pod.namespace == pdb.namespace
            if refused_here and pdb.selector.matches(last.pod.template.labels):
                self._failures[uid] = last._replace(until=0.0)
