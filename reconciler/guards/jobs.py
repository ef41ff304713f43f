"""Holds the pods of Jobs, whose work is lost when they move, and whose evictions count as failures."""

from reconciler.cluster.wakeups import Always, Until, WorkloadChanged, WorkloadWatchChanged
from reconciler.guards.context import GuardContext
from reconciler.guards.holds import Hold, Motive
from reconciler.model.pods import Pod
from reconciler.model.workloads import JOB, JobRetries

GUARD = "jobs"
JOB_SHOWS_WITHIN = 10.0  # The watch on pods can be ahead of the one on Jobs.
LONGEST_WAIT_FOR_JOBS = 300.0  # Then a watch that stays broken counts as a forbidden one.

_NOT_FOR_BALANCE = Hold(
    GUARD,
    "it runs a Job, whose work is not thrown away for balance or preference",
    "its finishing, or guards.jobs: false",
    (Always.POD_CHANGE,),
)


def job_hold(
    context: GuardContext, pod: Pod, motive: Motive, now: float, admitted: bool = False
) -> Hold | None:
    """With `admitted`, the pod's own eviction is among those under way."""
    if pod.template.owner_kind != JOB or pod.status.finished or not context.settings.guards.jobs:
        return None
    if motive is not Motive.MISPLACED:
        return _NOT_FOR_BALANCE if motive is Motive.BALANCE else None
    cluster, key = context.cluster, pod.template.workload
    wakes = WorkloadChanged(key), WorkloadWatchChanged()
    if not (job := cluster.workload(key)) or not job.retries:
        if (since := cluster.jobs_behind_since) is not None:
            why, until = "Jobs cannot be read just now", since + LONGEST_WAIT_FOR_JOBS
        elif cluster.knows_jobs and pod.created < now + JOB_SHOWS_WITHIN:
            why, until = "its Job has not been seen yet", pod.created + JOB_SHOWS_WITHIN
        else:
            return None
        return (
            Hold(GUARD, why, "its Job being read, or time", (*wakes, Until(until))) if now < until else None
        )
    uncounted, replicas = cluster.uncounted_failures(key), cluster.replicas(key)
    failures = job.retries.failed + len(uncounted) - admitted
    if replicas:  # Each pod that is on its way out is a failure, whether the status has it or not.
        failures = max(failures + replicas.admitted, replicas.total - replicas.staying - admitted)
    if not (harm := _harm(job.retries, failures, pod.template.marks.index_failures)):
        return None
    why, remedy = harm
    return Hold(GUARD, why, f"its finishing, {remedy}", wakes).woken_also_by(*map(Until, uncounted))


def _harm(retries: JobRetries, failures: int, index_failures: int) -> tuple[str, str] | None:
    """What one more eviction would cost the Job, and what would prevent that."""
    ignore = "or a podFailurePolicy that ignores DisruptionTarget"
    if retries.on_eviction == "Ignore":
        return None
    if retries.on_eviction != "Count":
        return f"its Job's podFailurePolicy would answer an eviction with {retries.on_eviction}", ignore
    if retries.limit_per_index is not None and index_failures + 1 >= retries.limit_per_index:
        used = f"{index_failures} of backoffLimitPerIndex {retries.limit_per_index} are used"
        return f"an eviction would leave its index of the Job no retry: {used}", ignore
    if failures + 1 >= retries.limit:
        used = f"{failures} of backoffLimit {retries.limit} are used"
        return f"an eviction would leave its Job no retry: {used}", f"a higher backoffLimit, {ignore}"
    return None
