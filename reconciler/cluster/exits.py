"""What the pods' watch has shown of pods that ended, until their owners have caught up."""

import math
from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

from reconciler.cluster.workloads import WorkloadTable
from reconciler.model.pods import TERMINATING, Pod
from reconciler.model.workloads import Workload

COUNTED_WITHIN = 10.0  # A pod that lost its finalizer this long ago, and is not counted, was no failure.
RECREATED_WITHIN = 300.0  # A member that is not back this long after its deletion was scaled away.
RECREATED_AFTER_DISRUPTION_WITHIN = 3600.0  # One that was evicted or preempted is awaited for longer.


def _is_lost(pod: Pod) -> bool:
    return pod.status.finished or pod.presence is TERMINATING


class JobFailures:
    """The pods of Jobs that have failed or are being deleted, and that their Job's status lacks.

    The watches on pods and Jobs are not ordered against each other. But the Job controller lists each
    failure in `uncountedTerminatedPods` before it counts it, which tells us exactly which ones it has.
    Its status can be minutes behind, and until then the pod keeps its finalizer.
    """

    def __init__(self, jobs: WorkloadTable, pods: Container[str], now: Callable[[], float]) -> None:
        self._jobs, self._pods, self._now = jobs, pods, now
        self._lacking: dict[str, dict[str, float]] = {}  # By Job and UID, it has when a pod stops counting.
        self._counted: set[str] = set()  # These pods still exist, and their Jobs have counted them.

    def lacking(self, job: str) -> list[float]:
        """For each such pod, the time at which it stops counting unless the Job has counted it."""
        ends = self._lacking.get(job, {}).values()
        if job in self._jobs and not self._jobs.available:
            return [math.inf] * len(ends)
        return [end for end in ends if end > self._now()]

    def follow_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod
        job, uid = pod.template.workload, pod.uid
        if uid in self._counted or pod.status.phase == "Succeeded":
            self._forget(job, uid)
        elif new and new.status.job_tracked and _is_lost(new):
            self._lacking.setdefault(job, {})[uid] = math.inf
        elif not new or _is_lost(new):
            end = self._lacking.get(job, {}).get(uid)
            if end == math.inf or (end is None and old and not _is_lost(old)):
                self._lacking.setdefault(job, {})[uid] = self._now() + COUNTED_WITHIN
        if not new:
            self._counted.discard(uid)

    def follow_job(self, job: Workload) -> None:
        for uid in job.retries.uncounted if job.retries else ():
            self._forget(job.key, uid)
            if uid in self._pods:
                self._counted.add(uid)

    def prune(self) -> None:
        self._lacking = {job: ends for job, ends in self._lacking.items() if self.lacking(job)}

    def _forget(self, job: str, uid: str) -> None:
        self._lacking.get(job, {}).pop(uid, None)


class Loss(NamedTuple):
    """A member that has finished, has begun to exit, or has gone."""

    uid: str
    at: float
    until: float  # It is infinite for as long as the pod exists.
    is_old: bool  # It had finished when we first saw it, so we cannot tell which newer pod replaced it.


class LostMembers:
    """The pods that are not replaced yet, of the owners that may wait for a pod to be gone."""

    def __init__(self, newest: Callable[[str], float], now: Callable[[], float]) -> None:
        """`newest` gives the time at which a workload's youngest pod was created."""
        self._newest, self._now = newest, now
        self._lost: dict[str, dict[str, Loss]] = {}  # The keys are the workload and then the name.

    def awaited(self, workload: str) -> Mapping[str, Loss]:
        """The lost pods, by name, that are still expected back."""
        return {name: each for name, each in self._lost.get(workload, {}).items() if each.until > self._now()}

    def follow_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new and not old:
            self._created(new)
        if new and _is_lost(new) and not (old and _is_lost(old)):
            self._lose(new, math.inf, first_sight=not old)
        elif old and not new:
            wait = RECREATED_AFTER_DISRUPTION_WITHIN if old.status.is_disrupted else RECREATED_WITHIN
            lost, until = self._lost.get(old.template.workload, {}), self._now() + wait
            if old.name in lost and lost[old.name].uid == old.uid:
                lost[old.name] = lost[old.name]._replace(until=until)
            elif not _is_lost(old):
                self._lose(old, until, first_sight=False)

    def prune(self) -> None:
        for workload, lost in list(self._lost.items()):
            for name in [name for name, each in lost.items() if each.until <= self._now()]:
                del lost[name]
            if not lost:
                del self._lost[workload]

    def _lose(self, pod: Pod, until: float, first_sight: bool) -> None:
        workload, at = pod.template.workload, math.floor(self._now())
        if is_old := first_sight and pod.status.finished and not pod.template.system.stable_names:
            at = math.floor(max(pod.transitions, default=0.0))
            if self._newest(workload) >= at:
                return
        self._lost.setdefault(workload, {})[pod.name] = Loss(pod.uid, at, until, is_old)

    def _created(self, pod: Pod) -> None:
        """A new pod replaces its namesake. Where names can change, it otherwise replaces the first lost."""
        lost = self._lost.get(pod.template.workload, {})
        if lost.pop(pod.name, None) or pod.template.system.stable_names or pod.status.finished:
            return
        # Creation times are cut to the second, and come from another clock.
        earlier = [
            name for name, each in lost.items() if each.at <= pod.created + 1 and each.until > self._now()
        ]
        old = [name for name in earlier if lost[name].is_old]
        for name in old or earlier[:1]:
            del lost[name]
