"""Holds the pods that run to completion. Their work is lost when they move, and may never be retried."""

from collections.abc import Iterator

from reconciler.cluster.wakeups import Always, Until, WorkloadChanged, WorkloadWatchChanged
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.holds import Hold, Motive
from reconciler.guards.roles import is_exempt
from reconciler.model.marks import EVICT
from reconciler.model.pods import Pod
from reconciler.model.workloads import JobRetries

GUARD = "jobs"

_LIFTED_BY = f'its finishing, {EVICT}: "true", or guards.jobs: false'
_NOT_FOR_BALANCE = Hold(
    GUARD,
    "it runs to completion, and its work is not thrown away for balance or preference",
    _LIFTED_BY,
    (Always.POD_CHANGE,),
)
_NO_RETRY = Hold(
    GUARD, "it runs to completion, and nothing is known to retry it", _LIFTED_BY, (Always.POD_CHANGE,)
)


def job_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    pod, template = request.pod, request.pod.template
    if (
        not template.runs_once
        or pod.status.finished
        or not context.settings.guards.jobs
        or is_exempt(template)
    ):
        return
    if request.motive is Motive.BALANCE:
        yield _NOT_FOR_BALANCE
    elif request.motive is Motive.MISPLACED and (hold := _retries_hold(context, pod)):
        yield hold


def must_migrate(context: GuardContext, pod: Pod, motive: Motive) -> bool:
    """Whether this guard lets the pod go only because its eviction may be answered with a migration."""
    template = pod.template
    is_spared = context.settings.guards.jobs and not motive.is_explicit_wish and not template.marks.expendable
    return is_spared and template.system.migrates and not pod.status.finished


def _retries_hold(context: GuardContext, pod: Pod) -> Hold | None:
    """The hold on the pod, unless we can see that its Job keeps a retry after its eviction."""
    if not pod.template.system.counts_retries:
        return _NO_RETRY
    cluster, key = context.cluster, pod.template.workload
    wakes = WorkloadChanged(key), WorkloadWatchChanged()
    if not (job := cluster.owner_of(pod.template)) or not job.retries:
        if cluster.knows_jobs:
            return Hold(GUARD, "its Job has not been seen, so its retries are unknown", _LIFTED_BY, wakes)
        why = "Jobs cannot be read, so its retries are unknown"
        return Hold(GUARD, why, f"a list and watch of jobs.batch, {_LIFTED_BY}", wakes)
    uncounted, replicas = cluster.uncounted_failures(key), cluster.replicas(key)
    own = 1 if pod.leaving else 0  # Once it is admitted, the pod is among those on their way out.
    failures = job.retries.failed + len(uncounted) - own
    if replicas:  # Each pod that is on its way out is a failure, whether the status has it or not.
        failures = max(failures + replicas.admitted, replicas.total - replicas.staying - own)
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
