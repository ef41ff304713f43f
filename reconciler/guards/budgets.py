"""Holds a pod for what earlier evictions of it, or from its workload, have used up or shown."""

from collections.abc import Iterator

from reconciler.guards.context import GuardContext, Request
from reconciler.guards.destination import unsurgeable_hold
from reconciler.guards.holds import Hold
from reconciler.guards.surge import budget_wakes, never_surged, surge_need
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
    pod = request.pod
    if (need := surge_need(context, pod, request.now)) and need.for_budget:
        if need.obstacle:
            yield unsurgeable_hold(need, need.obstacle)
    elif context.uses(Method.SURGE) and pod.status.ready and pod.template.system.can_surge:
        pdbs = context.cluster.pdbs_of(pod.template)
        # It can be surged once the budget's other pods are ready.
        is_starting = len(pdbs) == 1 and pdbs[0].healthy < pdbs[0].desired == pdbs[0].expected
        hold = hold._replace(transient=hold.transient or (is_starting and not never_surged(context, pod)))
        yield hold.woken_also_by(*budget_wakes(context.cluster, pod))
    else:
        yield hold
