"""Holds ready pods while too much of their workload is down."""

from collections.abc import Iterator

from reconciler.guards.context import GuardContext, Request
from reconciler.guards.gang_counts import other_gangs
from reconciler.guards.holds import Hold
from reconciler.guards.pod_counts import count_wakes, ended_member, pod_counts
from reconciler.guards.replicas import given_up, unready_wakes, will_be_replaced
from reconciler.guards.roles import gang_of, is_exempt
from reconciler.model.roles import Gang
from reconciler.settings.guards import Share

GUARD = "maxUnavailable"

_A_LARGER_SHARE = "a higher guards.maxUnavailable, or more replicas"


def max_unavailable_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    cluster, share, pod = context.cluster, context.settings.guards.max_unavailable, request.pod
    if not share or not pod.status.ready or not will_be_replaced(cluster, pod):
        return
    if gang := gang_of(cluster, context.settings, pod.template):
        if hold := _gangs_hold(context, request, gang, share):
            yield hold
            return
        # Only where we know that the operator restarts the gang do its members go together.
        if gang.restarts_whole and gang == pod.template.role.gang and not is_exempt(pod.template):
            return
    if hold := _pods_hold(context, request, share):
        yield hold


def _gangs_hold(context: GuardContext, request: Request, gang: Gang, share: Share) -> Hold | None:
    others = other_gangs(context, gang)
    if others.down < (allowed := share.rounded_up(max(1, others.total))):
        return None
    siblings = (
        each.template for each in request.group if each.template.workload == request.pod.template.workload
    )
    together = len({gang_of(context.cluster, context.settings, each) for each in siblings} - {None})
    if together > max(1, allowed):
        why = f"{together} gangs of its service must go together, and only {allowed} may be down"
        return Hold(GUARD, why, _A_LARGER_SHARE, others.wakes)
    why = f"its gang would go down with it, while {others.why_down}"
    return Hold(GUARD, why, "a gang turning ready", others.wakes, transient=True)


def _pods_hold(context: GuardContext, request: Request, share: Share) -> Hold | None:
    pod = request.pod
    for what, workloads, size, down in pod_counts(context, pod):
        down -= given_up(context, pod.template.workload)
        allowed = share.rounded_up(max(1, size))
        # A pod that is admitted already is among those that are down.
        if down - (1 if pod.leaving else 0) < allowed:
            continue
        wakes = count_wakes(context.cluster, pod.template)
        together = sum(each.status.ready and each.template.workload in workloads for each in request.group)
        if together > max(1, allowed):
            why = f"{together} of {what} must go together, and only {allowed} may be down"
            return Hold(GUARD, why, _A_LARGER_SHARE, wakes)
        why = f"{down} of {what} are unready, pending or not yet replaced"
        lifted_by = "a replica turning ready"
        if name := ended_member(context, pod.template):
            lifted_by += f", or {name} being replaced or gone"
        hold = Hold(GUARD, why, lifted_by, wakes, transient=True)
        return hold.woken_also_by(*unready_wakes(context, pod.template.workload))
    return None
