"""What the pods' watch has shown of pods that ended, until their owners have caught up."""

import math
from collections.abc import Callable, Container, Mapping

from reconciler.cluster.workloads import WorkloadTable
from reconciler.model.pods import TERMINATING, Pod
from reconciler.model.workloads import Workload

COUNTED_WITHIN = 10.0  # A pod that its Job let go of this long ago, and has not counted, was no failure.
RECREATED_WITHIN = 30.0  # A StatefulSet's pod that is not back by then was scaled away.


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
        self._lacking: dict[str, dict[str, float]] = {}  # By Job and UID: until when it counts.
        self._counted: set[str] = set()  # Of the pods that still exist.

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


class StatefulSetExits:
    """The pods of StatefulSets that were removed a moment ago, and have no namesake yet."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._until: dict[str, dict[str, float]] = {}

    def awaited(self, workload: str) -> Mapping[str, float]:
        """Their names, each with the time until which it is expected back."""
        return {name: until for name, until in self._until.get(workload, {}).items() if until > self._now()}

    def follow_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new:
            self._until.get(new.template.workload, {}).pop(new.name, None)
        elif old:
            self._until.setdefault(old.template.workload, {})[old.name] = self._now() + RECREATED_WITHIN

    def prune(self) -> None:
        self._until = {workload: names for workload, names in self._until.items() if self.awaited(workload)}
