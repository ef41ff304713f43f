"""Holds ready pods while too much of their workload is down."""

from collections.abc import Iterator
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
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.gang_counts import other_gangs
from reconciler.guards.holds import Hold
from reconciler.guards.replicas import (
    inferred_size,
    is_wanted,
    may_serve_apart,
    serves_like,
    will_be_replaced,
)
from reconciler.guards.roles import gang_of
from reconciler.model.pods import Pod, Template
from reconciler.model.roles import Gang
from reconciler.settings.guards import Share

GUARD = "maxUnavailable"


class _Count(NamedTuple):
    """A set of pods that shares one budget."""

    what: str  # It has a place for the size.
    size: int
    down: int


class _Part(NamedTuple):
    """The pods of a workload that serve the same traffic."""

    staying: int
    ready: int
    shares_budget: bool  # Its PodDisruptionBudget also counts pods of another part.


def max_unavailable_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    cluster, share, pod = context.cluster, context.settings.guards.max_unavailable, request.pod
    if not share or not pod.status.ready or not will_be_replaced(cluster, pod):
        return
    gang = gang_of(cluster, context.settings, pod.template)
    if gang and (hold := _gangs_hold(context, gang, share)):
        yield hold
        return
    if not (gang and gang.restarts_whole) and (hold := _pods_hold(context, request, share)):
        yield hold


def _gangs_hold(context: GuardContext, gang: Gang, share: Share) -> Hold | None:
    others = other_gangs(context, gang)
    if others.down < share.rounded_up(max(1, others.total)):
        return None
    why = f"its gang would go down with it, while {others.down} more of its service are not fully ready"
    return Hold(GUARD, why, "a gang turning ready", others.wakes, momentary=True)


def _pods_hold(context: GuardContext, request: Request, share: Share) -> Hold | None:
    pod = request.pod
    for what, size, down in _counts(context, pod):
        allowed = share.rounded_up(max(1, size))
        # A pod that is admitted already is among those that are down.
        if down - (1 if pod.leaving else 0) < allowed:
            continue
        wakes = _wakes(context, pod.template)
        together = sum(
            each.status.ready and each.template.workload == pod.template.workload for each in request.group
        )
        if together > max(1, allowed):
            why = f"{together} of {what.format(size)} must go together, and only {allowed} may be down"
            return Hold(GUARD, why, "a higher guards.maxUnavailable, or more replicas", wakes)
        why = f"{down} of {what.format(size)} are unready, pending or not yet replaced"
        return Hold(GUARD, why, "a replica turning ready", wakes, momentary=True)
    return None


def _counts(context: GuardContext, pod: Pod) -> Iterator[_Count]:
    """The pod's whole workload, and then the part of it that serves the same traffic.

    A PodDisruptionBudget takes the place of both counts, but not of the second if it covers other parts too.
    """
    cluster, template = context.cluster, pod.template
    pdbs, is_split = cluster.pdbs_of(template), may_serve_apart(cluster, template)
    if (pdbs and not is_split) or not (replicas := cluster.replicas(template.workload)):
        return
    declared = cluster.declared_size_of(template)
    size = inferred_size(context, template.workload) if declared is None else declared
    if not pdbs:
        # A workload can have more pods than it declares. Even then only its share may be on the way out.
        down = max(size - replicas.ready, replicas.admitted_ready)
        if declared is not None and (template.system.per_node or template.system.stable_names):
            down = max(
                down, size - replicas.ready + _ready_but_unwanted(context, template.workload, replicas)
            )
            if not is_wanted(cluster, pod):  # Its StatefulSet is removing such pods, perhaps one by one.
                down = max(down, replicas.total - replicas.ready)
        yield _Count("its workload's {} pods", size, down)
    if is_split:
        part = context.state.counts.get(("part", template), cluster.version, lambda: _part(cluster, template))
        if not pdbs or part.shares_budget:
            # The pods that the workload lacks may all be of this part.
            part_size = part.staying + max(0, size - replicas.staying)
            yield _Count("the {} pods that serve its traffic", part_size, part_size - part.ready)


def _part(cluster: ClusterView, template: Template) -> _Part:
    alike: list[Template] = []
    others: list[Template] = []
    for each in cluster.templates.by_workload[template.workload]:
        (alike if serves_like(cluster, each, template) else others).append(each)
    staying = [pod for pod in cluster.replicas_of(alike) if not pod.leaving]
    pdbs = cluster.pdbs_of(template)
    shares_budget = any(pdb in pdbs for each in others for pdb in cluster.pdbs_of(each))
    return _Part(len(staying), sum(pod.status.ready for pod in staying), shares_budget)


def _wakes(context: GuardContext, template: Template) -> Wakes:
    wakes: list[Wake] = [PdbChanged(template.namespace), WorkloadWatchChanged()]
    wakes += map(Until, context.cluster.awaited_pods(template.workload))
    if template.system.per_node:
        wakes.append(AnyNodeChanged())
    if template.system.splits_traffic:
        wakes.append(ServiceChanged(template.namespace))
    return WorkloadChanged(template.workload), *wakes


def _ready_but_unwanted(context: GuardContext, workload: str, replicas: Replicas) -> int:
    """Its ready pods that its declared size leaves out."""
    cluster = context.cluster

    def find() -> list[str]:
        pods = cluster.pods_of(cluster.templates.by_workload[workload])
        return [pod.uid for pod in pods if not is_wanted(cluster, pod)]

    basis = cluster.node_index.version, cluster.workload(workload), replicas.total, replicas.newest
    uids = context.state.counts.get(("unwanted", workload), basis, find)
    unwanted = (pod for pod in map(cluster.pod, uids) if pod and not pod.status.finished)
    return sum(pod.status.ready and not pod.leaving and not is_wanted(cluster, pod) for pod in unwanted)
