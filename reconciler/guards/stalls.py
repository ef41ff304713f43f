"""Finds what a hold would wait for in vain, and words the hold so that it says so."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from reconciler.cluster.changes import PodChange
from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import keyed
from reconciler.guards.holds import Hold
from reconciler.model.durations import show_duration
from reconciler.model.pods import TERMINATING, Pod
from reconciler.placement.pending import is_unschedulable, unschedulable_since

UNSCHEDULABLE_FOR = 600.0  # Until then, a pod may be exiting to make room, or a node may be booting.
UNREADY_FOR = 3600.0  # A large model can take much of this to load.
PULLS_FAIL_FOR = 300.0  # The kubelet tries again, and the pull of a large image often fails once.
_PULL_FAILURES = "ImagePullBackOff", "ErrImagePull"
_FAILING = frozenset(
    ["CrashLoopBackOff", "ImagePullBackOff", "ErrImagePull", "InvalidImageName", "CreateContainerConfigError"]
)


def failure_of(pod: Pod) -> str:
    """The reason for which one of its containers fails to run; empty if none does."""
    return min(pod.status.reasons(init=True) & _FAILING, default="")


def _fault(pod: Pod) -> tuple[str, bool]:
    return failure_of(pod), is_unschedulable(pod)


def _namespace_of_fault(change: PodChange) -> list[str]:
    old, new = change.old, change.new
    is_changed = old and new and not new.status.ready and _fault(old) != _fault(new)
    return [change.latest.namespace] if is_changed else []


# An unready pod of this namespace has begun or ceased to fail, or to be unschedulable.
FaultChanged = keyed(PodChange, _namespace_of_fault)


class Stall(NamedTuple):
    """Something that keeps pods down until a person acts."""

    why: str  # This is empty if the hold says it already.
    remedy: str
    pod: Pod | None = None  # This is None if no existing pod is at fault.
    down: int = 1  # It keeps this many pods down.


def lasting(hold: Hold, remedy: str, cause: str = "") -> Hold:
    """The hold, reworded to say that only this change by a person lifts it."""
    why = f"{hold.why}, and {cause}" if cause else hold.why
    return hold._replace(
        why=f"{why}, so waiting will not help",
        lifted_by=remedy,
        transient=False,
        stalled=hold.transient or hold.stalled,
    )


def behind(hold: Hold, stalls: Sequence[Stall], spare: int, otherwise: str = "") -> Hold:
    """The hold on a pod that can go with `spare` pods down, made lasting if more than those stay down."""
    if sum(each.down for each in stalls) <= spare:
        return hold
    first = stalls[0]
    return lasting(hold, f"{first.remedy}, or {otherwise}" if otherwise else first.remedy, first.why)


def stalls_of(cluster: ClusterView, workloads: Iterable[str], now: float) -> list[Stall]:
    """What keeps pods of these workloads down, with no sign of passing."""
    basis = cluster.version, now // 60
    return [
        stall
        for key in workloads
        if _may_lack_pods(cluster, key)
        for stall in cluster.cached(("stalls", key), partial(_find, cluster, key, now), basis)
    ]


def _may_lack_pods(cluster: ClusterView, workload: str) -> bool:
    """Whether any of its pods may be down, apart from our victims that still run. It reads no pod."""
    replicas, size = cluster.replicas(workload), cluster.declared_size(workload) or 0
    return replicas is not None and replicas.ready + replicas.admitted_ready < max(size, replicas.total)


def _find(cluster: ClusterView, workload: str, now: float) -> list[Stall]:
    pods = cluster.replicas_of(cluster.templates.by_workload[workload])
    down = sorted((pod for pod in pods if not pod.status.ready or pod.leaving), key=lambda pod: pod.name)
    stalls = [stall for pod in down if (stall := _stall_of(cluster, pod, now))]
    owner, replicas = cluster.workload(workload), cluster.replicas(workload)
    if not owner or not replicas:
        return stalls
    # A terminating pod may be using the quota that its replacement needs.
    if (missing := (owner.size or 0) - replicas.total) > 0:
        if owner.creation_failure:
            why = f"its Deployment's new pods are refused ({owner.creation_failure})"
            stalls.append(Stall(why, "mending what refuses them", down=missing))
        elif stalls and stalls[0].pod and stalls[0].pod.template.system.ordered and not owner.parallel:
            stalls[0] = stalls[0]._replace(down=1 + missing)  # The pods after it are not created.
    return stalls


def _stall_of(cluster: ClusterView, pod: Pod, now: float) -> Stall | None:
    if pod.leaving:
        node = cluster.nodes.get(pod.node)
        if pod.presence is TERMINATING and node and not (node.ready or pod.template.system.replaces_at_once):
            why = f"{pod.name} cannot finish terminating while {node.name} is not ready"
            return Stall(why, f"mending or deleting the node {node.name}", pod)
        return None
    failure = failure_of(pod)
    if failure and (failure not in _PULL_FAILURES or now - _unready_since(pod) > PULLS_FAIL_FOR):
        return Stall(f"{pod.name} is in {failure}", f"mending {pod.name}", pod)
    if is_unschedulable(pod):
        if now - unschedulable_since(pod) > UNSCHEDULABLE_FOR:
            why = f"{pod.name} has been unschedulable for over {show_duration(UNSCHEDULABLE_FOR)}"
            return Stall(why, f"a node that takes {pod.name}", pod)
    elif now - _unready_since(pod) > UNREADY_FOR:
        why = f"{pod.name} has not been ready for over {show_duration(UNREADY_FOR)}"
        return Stall(why, f"mending {pod.name}", pod)
    return None


def _unready_since(pod: Pod) -> float:
    """The latest change of any of its conditions, which is no earlier than its turning unready."""
    return max((pod.created, *filter(None, pod.transitions)))
