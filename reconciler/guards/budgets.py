"""Holds a pod for what earlier evictions of it, or from its workload, have used up or shown."""

from collections.abc import Iterator

from reconciler.guards.context import GuardContext, Request
from reconciler.guards.destination import unsurgeable_hold
from reconciler.guards.holds import Hold
from reconciler.guards.surge import surge_need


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
    if not (need := surge_need(context, request.pod, request.now)) or not need.for_budget:
        yield hold
    elif need.obstacle:
        yield unsurgeable_hold(need, need.obstacle)
