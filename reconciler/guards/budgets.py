"""Holds a pod for what earlier evictions of it, or from its workload, have used up or shown."""

from collections.abc import Iterator

from reconciler.cluster.view import ClusterView
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.destination import unsurgeable_hold
from reconciler.guards.holds import Hold
from reconciler.guards.pdbs import ALWAYS_ALLOW
from reconciler.guards.stalls import FaultChanged, behind, stalls_of
from reconciler.guards.surge import budget_wakes, never_surged, surge_need
from reconciler.model.objects import PodDisruptionBudget
from reconciler.settings.moves import Method


def retry_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    if hold := context.state.retries.hold(request.pod, request.now):
        yield hold


def backoff_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    pod, backoffs = request.pod, context.state.backoffs
    if pod.status.finished:  # Evicting it replaces nothing, so that cannot be futile.
        return
    if hold := backoffs.hold(pod.template.workload, pod.node, request.motive, context.strategy, request.now):
        yield hold


def pdb_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    """The hold of the pod's budget. One that never allows an eviction lets a pod be surged."""
    if not (hold := context.state.pdbs.hold(request.pod, request.group)):
        return
    cluster, pod = context.cluster, request.pod
    if (need := surge_need(context, pod, request.now)) and need.for_budget:
        if need.obstacle:
            yield unsurgeable_hold(need, need.obstacle)
        return
    pdb, *others = cluster.pdbs_of(pod.template)
    may_surge = context.uses(Method.SURGE) and pod.status.ready and pod.template.system.can_surge
    is_starting = not others and not pdb.sync_failed and pdb.healthy < pdb.desired == pdb.expected
    if may_surge and is_starting and not never_surged(context, pod):
        why = f"PodDisruptionBudget {pdb.name} allows no more disruptions"
        lifted_by = "its other pods turning ready, so that it can be surged"
        hold = Hold(hold.guard, why, lifted_by, hold.wakes, transient=True)
    if hold.transient and pdb.current:
        hold = _unless_stalled(context, request, pdb, hold)
    yield hold.woken_also_by(*budget_wakes(cluster, pod)) if may_surge else hold


def _unless_stalled(context: GuardContext, request: Request, pdb: PodDisruptionBudget, hold: Hold) -> Hold:
    """The budget's transient hold, or a lasting one if too many of its pods show no sign of recovering."""
    cluster, pod = context.cluster, request.pod
    if not pdb.expected:
        return hold
    covered = cluster.cached(("covered", pdb.key), lambda: _workloads_of(cluster, pdb))
    stalls = [
        each
        for each in stalls_of(cluster, covered, request.now)
        if not each.pod or pdb.selector.matches(each.pod.template.labels)
    ]
    most = max(pdb.expected, cluster.declared_size_of(pod.template) or 0) - pdb.desired
    # An unready pod needs no disruption to be allowed: it goes once the budget is met.
    needed = max(1, context.state.pdbs.using(pdb, request.group)) if pod.status.ready else 0
    otherwise = "a looser budget" if pod.status.ready else ALWAYS_ALLOW
    return behind(hold.woken_also_by(FaultChanged(pod.namespace)), stalls, max(0, most - needed), otherwise)


def _workloads_of(cluster: ClusterView, pdb: PodDisruptionBudget) -> list[str]:
    return sorted({each.workload for each in cluster.templates.selected(pdb.namespace, pdb.selector)})
