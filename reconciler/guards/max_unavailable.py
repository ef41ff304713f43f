"""Holds ready pods while too much of their workload is down."""

from collections.abc import Iterator
from typing import NamedTuple

from reconciler.cluster.totals import Replicas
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


def max_unavailable_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    cluster, share, pod = context.cluster, context.settings.guards.max_unavailable, request.pod
    if not share or not pod.status.ready or not will_be_replaced(cluster, pod):
        return
    gang = gang_of(cluster, context.settings, pod.template)
    if gang and (hold := _gangs_hold(context, gang, share)):
        yield hold
        return
    # A PodDisruptionBudget counts pods, so it takes the place of this guard only for those.
    counts_pods = not (gang and gang.restarts_whole) and not cluster.pdbs_of(pod.template)
    if counts_pods and (hold := _pods_hold(context, request, share)):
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
    """The pod's whole workload, and then the part of it that serves the same traffic."""
    cluster, template = context.cluster, pod.template
    if not (replicas := cluster.replicas(template.workload)):
        return
    declared = cluster.declared_size_of(template)
    size = inferred_size(context, template.workload) if declared is None else declared
    # A workload can have more pods than it declares. Even then only its share may be on the way out.
    down = max(size - replicas.ready, replicas.admitted_ready)
    if declared is not None and (template.system.per_node or template.system.stable_names):
        down = max(down, size - replicas.ready + _ready_but_unwanted(context, template.workload, replicas))
        if not is_wanted(cluster, pod):  # Its StatefulSet is removing such pods, perhaps one by one.
            down = max(down, replicas.total - replicas.ready)
    yield _Count("its workload's {} pods", size, down)
    if may_serve_apart(cluster, template):
        templates = cluster.templates.by_workload[template.workload]
        pods = list(cluster.replicas_of(each for each in templates if serves_like(cluster, each, template)))
        staying = [each for each in pods if not each.leaving]
        # The pods that the workload lacks may all be of this part.
        part = len(staying) + max(0, size - replicas.staying)
        yield _Count(
            "the {} pods that serve its traffic", part, part - sum(each.status.ready for each in staying)
        )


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
    cluster, known = context.cluster, context.state.unwanted
    basis = cluster.node_index.version, cluster.workload(workload), replicas.total, replicas.newest
    if workload not in known or known[workload][0] != basis:  # A DaemonSet has thousands of pods.
        pods = cluster.pods_of(cluster.templates.by_workload[workload])
        known[workload] = basis, [pod.uid for pod in pods if not is_wanted(cluster, pod)]
    unwanted = (pod for pod in map(cluster.pod, known[workload][1]) if pod and not pod.status.finished)
    return sum(pod.status.ready and not pod.leaving and not is_wanted(cluster, pod) for pod in unwanted)
