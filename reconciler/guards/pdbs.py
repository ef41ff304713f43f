"""Predicts the API server's answer from PodDisruptionBudgets, so that no request is wasted."""

from collections.abc import Sequence

from reconciler.cluster.indexes import Groups
from reconciler.cluster.store import NamespacedName
from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import PdbChanged, PodChanged, WorkloadChanged
from reconciler.guards.holds import Hold
from reconciler.guards.stalls import lasting
from reconciler.model.objects import PodDisruptionBudget
from reconciler.model.pods import TERMINATING, Pod

GUARD = "pdb"
ALWAYS_ALLOW = "unhealthyPodEvictionPolicy: AlwaysAllow"

_REOPENING = "the budget reopening"
_LOOSER = "a looser budget, or more replicas"
_NEEDS_NO_SCALE = "a whole number as minAvailable, which needs no owner with a scale subresource"


def never_allows(cluster: ClusterView, pdb: PodDisruptionBudget) -> bool:
    """Whether it allows nothing with all its pods healthy, though one more pod would open it."""
    if not pdb.is_just_met:
        return False
    return pdb.expected == pdb.healthy or cluster.cached(
        ("finished", pdb), lambda: _rest_have_finished(cluster, pdb)
    )


def _rest_have_finished(cluster: ClusterView, pdb: PodDisruptionBudget) -> bool:
    """Whether all its pods but the healthy ones are over. A whole `minAvailable` expects those too."""
    pods = list(cluster.pods_of(cluster.templates.selected(pdb.namespace, pdb.selector)))
    running = [pod for pod in pods if not (pod.status.finished or _is_replaced(cluster, pod))]
    all_serve = all(pod.status.ready and pod.presence is not TERMINATING for pod in running)
    return all_serve and (len(pods), len(running)) == (pdb.expected, pdb.healthy)


def _is_replaced(cluster: ClusterView, pod: Pod) -> bool:
    """Whether it is terminating, and its workload is whole without it. On a dead node that lasts."""
    if pod.presence is not TERMINATING:
        return False
    replicas, size = cluster.replicas(pod.template.workload), cluster.declared_size_of(pod.template)
    return replicas is not None and size is not None and replicas.ready >= size


class PdbTracker:
    """The budgets as the API server will read them: their status, less our evictions that it lacks."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        # For each budget, these are the UIDs of our victims.
        self._not_in_status: Groups[NamespacedName, str] = Groups()
        # Each UID has its budget and the pod's name.
        self._charged: dict[str, tuple[NamespacedName, str]] = {}

    def hold(self, pod: Pod, group: Sequence[Pod] = ()) -> Hold | None:
        """The hold of the pod's budget, if it has one. `group` has all the pods that are to go together."""
        pdbs = self._consulted(pod)
        if not pdbs:
            return None
        pdb, wakes = pdbs[0], (PdbChanged(pod.namespace),)
        name = f"PodDisruptionBudget {pdb.name}"
        if len(pdbs) > 1:
            why = f"more than one PodDisruptionBudget covers it: {', '.join(sorted(b.name for b in pdbs))}"
            return lasting(Hold(GUARD, why, "", wakes), "selectors that do not overlap")
        if self._needs_no_budget(pod, pdb):
            return None
        if pdb.sync_failed and (pdb.allowed <= 0 or not pdb.current):
            why = f"Kubernetes cannot work out the status of {name} (SyncFailed)"
            hold = Hold(GUARD, why, "", wakes, stalled=not pdb.current or pdb.expected > pdb.desired)
            return lasting(hold, f"{_NEEDS_NO_SCALE}, or mending the cause that its events name")
        if not pdb.current:
            return Hold(GUARD, f"the status of {name} is behind its spec", _REOPENING, wakes, transient=True)
        if pdb.allowed <= len(self._not_in_status[pdb.key]):
            return self._used_up_hold(pod, pdb, group)
        if pdb.allowed <= len(self._not_in_status[pdb.key]) + len(marked := self._being_removed(pdb, pod)):
            why = f"{name} allows no more disruptions, as {marked[0]} is being removed by its operator"
            return Hold(GUARD, why, "that pod being replaced", wakes, transient=True).woken_also_by(
                *(PodChanged(each.uid) for each in marked), WorkloadChanged(pod.template.workload)
            )
        return None

    def _used_up_hold(self, pod: Pod, pdb: PodDisruptionBudget, group: Sequence[Pod]) -> Hold:
        name, most = f"PodDisruptionBudget {pdb.name}", pdb.expected - pdb.desired
        hold = Hold(GUARD, f"{name} allows no more disruptions", _REOPENING, (PdbChanged(pod.namespace),))
        # A whole `minAvailable` expects only the pods that exist, and so looks shut while one is missing.
        if most <= 0 < pdb.expected and self._is_short(pod, pdb):
            return hold._replace(transient=True).woken_also_by(WorkloadChanged(pod.template.workload))
        if never_allows(self._cluster, pdb):
            remedy = "a looser budget, more replicas, or moves.surge"
            cause = "it needs all its running pods"
            return lasting(hold, remedy if pod.template.system.can_surge else _LOOSER, cause)
        hold = hold._replace(transient=pdb.allowed > 0 or most > 0)
        if not hold.transient and pdb.expected == pdb.desired == 0:
            return lasting(hold, _NEEDS_NO_SCALE, "it finds no controller that says how many pods to expect")
        if not hold.transient and pdb.expected:
            remedy = _LOOSER if pod.status.ready else f"a looser budget, or {ALWAYS_ALLOW}"
            return lasting(hold, remedy, f"it needs {pdb.desired} healthy pods of {pdb.expected}")
        if not pod.status.ready:
            return hold._replace(lifted_by=f"{_REOPENING}, or {ALWAYS_ALLOW}")
        if 0 < most < (together := self.using(pdb, group)):
            why = f"{together} pods of {name} must go together, and it allows {most} at most"
            return lasting(Hold(GUARD, why, "", hold.wakes), _LOOSER)
        return hold

    def _is_short(self, pod: Pod, pdb: PodDisruptionBudget) -> bool:
        """Whether the pod's workload lacks pods, and has more than the budget needs once they exist."""
        replicas, size = (
            self._cluster.replicas(pod.template.workload),
            self._cluster.declared_size_of(pod.template),
        )
        return replicas is not None and max(replicas.total, pdb.desired) < (size or 0)

    def is_open_for(self, pod: Pod) -> bool:
        """Whether its budget's status allows the eviction of a pod that is charged already."""
        pdbs = self._consulted(pod)
        return all(self._needs_no_budget(pod, pdb) or (pdb.current and pdb.allowed > 0) for pdb in pdbs)

    def charge(self, pod: Pod) -> None:
        for pdb in self._consulted(pod)[:1]:
            if not self._needs_no_budget(pod, pdb):
                self._not_in_status.add(pdb.key, pod.uid)
                self._charged[pod.uid] = pdb.key, pod.name

    def release(self, uid: str) -> bool:
        """Stop counting the pod against its budget, and return whether it was counted."""
        if uid not in self._charged:
            return False
        key, _ = self._charged.pop(uid)
        self._not_in_status.discard(key, uid)
        return True

    def observe(self, pdb: PodDisruptionBudget) -> None:
        for uid in list(self._not_in_status[pdb.key]):
            _, name = self._charged[uid]
            if name in pdb.disrupted:
                self.release(uid)

    def _being_removed(self, pdb: PodDisruptionBudget, victim: Pod) -> list[Pod]:
        """The other pods that the budget's status may still count as healthy, though they are to go."""
        return [
            pod
            for pod in self._cluster.pods_being_removed(victim.namespace)
            if pod.uid != victim.uid and pod.uid not in self._charged and pod.name not in pdb.disrupted
            if (pod.status.ready or pod.presence is TERMINATING) and pdb in self._consulted(pod)
        ]

    def using(self, pdb: PodDisruptionBudget, pods: Sequence[Pod]) -> int:
        """How many of these pods' evictions would count against the budget."""
        return sum(pdb in self._consulted(pod) and not self._needs_no_budget(pod, pdb) for pod in pods)

    def _consulted(self, pod: Pod) -> list[PodDisruptionBudget]:
        if pod.status.finished or pod.status.phase == "Pending" or pod.template.marks.request_only:
            return []
        return self._cluster.pdbs_of(pod.template)

    def _needs_no_budget(self, pod: Pod, pdb: PodDisruptionBudget) -> bool:
        healthy = pdb.healthy - len(self._not_in_status[pdb.key])
        return not pod.status.ready and (pdb.always_allow_unready or healthy >= pdb.desired > 0)
