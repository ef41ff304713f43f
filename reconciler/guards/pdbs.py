"""Predicts the API server's answer from PodDisruptionBudgets, so that no request is wasted."""

from collections.abc import Sequence

from reconciler.cluster.indexes import Groups
from reconciler.cluster.store import NamespacedName
from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import PdbChanged, PodChanged, Wakes, WorkloadChanged
from reconciler.guards.holds import Hold
from reconciler.model.objects import PodDisruptionBudget
from reconciler.model.pods import TERMINATING, Pod

GUARD = "pdb"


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
        pdb, lifted_by, is_shut = pdbs[0], "the budget reopening", False
        name = f"PodDisruptionBudget {pdb.name}"
        if len(pdbs) > 1:
            why = f"more than one PodDisruptionBudget covers it: {', '.join(sorted(b.name for b in pdbs))}"
            lifted_by = "selectors that do not overlap"
        elif self._needs_no_budget(pod, pdb):
            return None
        elif not pdb.current:
            why = f"the status of {name} is behind its spec"
        elif pdb.allowed <= len(self._not_in_status[pdb.key]):
            why = f"{name} allows no more disruptions"
            if is_shut := never_allows(self._cluster, pdb):
                lifted_by = "a looser budget, more replicas"
                if pod.template.system.can_surge:
                    lifted_by += ", or moves.surge"
            elif 0 < pdb.expected < pdb.desired:
                lifted_by = "a looser budget, or more replicas"
            elif not pod.status.ready:
                lifted_by += ", or unhealthyPodEvictionPolicy: AlwaysAllow"
            elif 0 < (most := pdb.expected - pdb.desired) < (together := self._using(pdb, group)):
                why = f"{together} pods of {name} must go together, and it allows {most} at most"
                return Hold(GUARD, why, "a looser budget, or more replicas", (PdbChanged(pod.namespace),))
        elif pdb.allowed <= len(self._not_in_status[pdb.key]) + len(marked := self._being_removed(pdb, pod)):
            why = f"{name} allows no more disruptions, as {marked[0]} is being removed by its operator"
            wakes: Wakes = PdbChanged(pod.namespace), *(PodChanged(each.uid) for each in marked)
            hold = Hold(GUARD, why, "that pod being replaced", wakes, transient=True)
            return hold.woken_also_by(WorkloadChanged(pod.template.workload))
        else:
            return None
        recovers = len(pdbs) == 1 and (pdb.allowed > 0 or pdb.expected > pdb.desired or not pdb.current)
        return Hold(GUARD, why, lifted_by, (PdbChanged(pod.namespace),), transient=recovers and not is_shut)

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

    def _using(self, pdb: PodDisruptionBudget, pods: Sequence[Pod]) -> int:
        """How many of these pods' evictions would count against the budget."""
        return sum(pdb in self._consulted(pod) and not self._needs_no_budget(pod, pdb) for pod in pods)

    def _consulted(self, pod: Pod) -> list[PodDisruptionBudget]:
        if pod.status.finished or pod.status.phase == "Pending" or pod.template.marks.request_only:
            return []
        return self._cluster.pdbs_of(pod.template)

    def _needs_no_budget(self, pod: Pod, pdb: PodDisruptionBudget) -> bool:
        healthy = pdb.healthy - len(self._not_in_status[pdb.key])
        return not pod.status.ready and (pdb.always_allow_unready or healthy >= pdb.desired > 0)
