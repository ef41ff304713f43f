"""Counts how many of a pod's fellow replicas are down, in each set of pods that shares a budget."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from reconciler.cluster.totals import Replicas
from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import (
    AnyNodeChanged,
    PdbChanged,
    ServiceChanged,
    Until,
    Wake,
    Wakes,
    WorkloadChanged,
    WorkloadWatchChanged,
)
from reconciler.guards.context import GuardContext
from reconciler.guards.replicas import inferred_size, is_wanted, may_serve_apart, serves_like
from reconciler.model.pods import TERMINATING, Pod, Template


class PodCount(NamedTuple):
    """A set of pods that shares one budget."""

    what: str
    workloads: Collection[str]
    size: int
    down: int


class _Part(NamedTuple):
    """The pods of a workload that serve the same traffic."""

    staying: int
    ready: int
    shares_budget: bool  # Its PodDisruptionBudget also counts pods of another part.


def pod_counts(context: GuardContext, pod: Pod) -> Iterator[PodCount]:
    """The pod's workload, its operator's StatefulSets, and the part of the workload that serves its traffic.

    A PodDisruptionBudget takes the place of these counts, but not of the last if it covers other parts too.
    """
    cluster, template, workload = context.cluster, pod.template, pod.template.workload
    pdbs, is_split = cluster.pdbs_of(template), may_serve_apart(cluster, template)
    if (pdbs and not is_split) or not (replicas := cluster.replicas(workload)):
        return
    declared = cluster.declared_size_of(template)
    size = inferred_size(context, workload) if declared is None else declared
    if not pdbs:
        # A workload can have more pods than it declares. Even then only its share may be on the way out.
        down = max(size - replicas.ready, replicas.admitted_ready)
        if declared is not None and (template.system.per_node or template.system.stable_names):
            down = max(down, size - replicas.ready + _ready_but_unwanted(context, workload, replicas))
            if not is_wanted(cluster, pod):  # Its StatefulSet is removing such pods, perhaps one by one.
                down = max(down, replicas.total - replicas.ready)
        yield PodCount(f"its workload's {size} pods", [workload], size, down)
        if sets := cluster.sibling_sets(template):
            yield _count_of_sets(cluster, sets)
    if is_split:
        part = cluster.cached(("part", template), lambda: _part(cluster, template))
        if not pdbs or part.shares_budget:
            # The pods that the workload lacks may all be of this part.
            size = part.staying + max(0, size - replicas.staying)
            yield PodCount(f"the {size} pods that serve its traffic", [workload], size, size - part.ready)


def count_wakes(cluster: ClusterView, template: Template) -> Wakes:
    """What can leave fewer pods down in the counts of such a pod."""
    wakes: list[Wake] = [PdbChanged(template.namespace), WorkloadWatchChanged()]
    wakes += map(Until, cluster.awaited_pods(template.workload).values())
    wakes += map(WorkloadChanged, cluster.sibling_sets(template))
    if (owner := cluster.owner_of(template)) and owner.controller:
        wakes.append(WorkloadChanged(owner.controller))  # Another of its StatefulSets may come.
    if template.system.per_node:
        wakes.append(AnyNodeChanged())
    if template.system.splits_traffic:
        wakes.append(ServiceChanged(template.namespace))
    return WorkloadChanged(template.workload), *wakes


def ended_member(context: GuardContext, template: Template) -> str:
    """The name of a terminating, finished or removed pod that counts as down; empty if there is none."""
    cluster, workload = context.cluster, template.workload
    if template.system.replaces_at_once:
        return ""

    def terminating() -> str:
        pods = cluster.replicas_of(cluster.templates.by_workload[workload])
        return next((pod.name for pod in pods if pod.presence is TERMINATING), "")

    name = cluster.cached(("terminating", workload), terminating)
    return name or min(cluster.awaited_pods(workload), default="")


def _count_of_sets(cluster: ClusterView, sets: Collection[str]) -> PodCount:
    """The count over several StatefulSets, since some operators give each member one of its own."""
    size = down = 0
    for key in sets:
        record, replicas = cluster.workload(key), cluster.replicas(key)
        wanted = (record.size if record else 0) or 0
        size += wanted
        down += max(wanted - replicas.ready, replicas.admitted_ready) if replicas else wanted
    return PodCount(f"the {size} pods of its operator's StatefulSets", sets, size, down)


def _part(cluster: ClusterView, template: Template) -> _Part:
    alike: list[Template] = []
    others: list[Template] = []
    for each in cluster.templates.by_workload[template.workload]:
        (alike if serves_like(cluster, each, template) else others).append(each)
    staying = [pod for pod in cluster.replicas_of(alike) if not pod.leaving]
    pdbs = cluster.pdbs_of(template)
    shares_budget = any(pdb in pdbs for each in others for pdb in cluster.pdbs_of(each))
    return _Part(len(staying), sum(pod.status.ready for pod in staying), shares_budget)


def _ready_but_unwanted(context: GuardContext, workload: str, replicas: Replicas) -> int:
    """Its ready pods that its declared size leaves out."""
    cluster = context.cluster

    def find() -> list[str]:
        pods = cluster.pods_of(cluster.templates.by_workload[workload])
        return [pod.uid for pod in pods if not is_wanted(cluster, pod)]

    basis = cluster.node_index.version, cluster.workload(workload), replicas.total, replicas.newest
    uids = cluster.cached(("unwanted", workload), find, basis)
    unwanted = (pod for pod in map(cluster.pod, uids) if pod and not pod.status.finished)
    return sum(pod.status.ready and not pod.leaving and not is_wanted(cluster, pod) for pod in unwanted)
