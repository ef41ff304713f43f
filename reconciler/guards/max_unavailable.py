"""Holds ready pods while too much of their workload is down."""

from collections.abc import Iterator

from reconciler.cluster.wakeups import Wakes
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.gang_counts import other_gangs, stalled_gangs
from reconciler.guards.holds import Hold
from reconciler.guards.pod_counts import count_wakes, ended_member, pod_counts
from reconciler.guards.replicas import given_up, unready_wakes, will_be_replaced
from reconciler.guards.roles import gang_of, is_exempt
from reconciler.guards.stalls import FaultChanged, behind, lasting, stalls_of
from reconciler.model.roles import Gang
from reconciler.settings.guards import Share

GUARD = "maxUnavailable"

_A_HIGHER_SETTING = "a higher guards.maxUnavailable"
_A_LARGER_SHARE = f"{_A_HIGHER_SETTING}, or more replicas"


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
    if not allowed:
        return _none_may_be_down(share, others.wakes)
    siblings = (
        each.template for each in request.group if each.template.workload == request.pod.template.workload
    )
    together = len({gang_of(context.cluster, context.settings, each) for each in siblings} - {None})
    if together > allowed:
        why = f"{together} gangs of its service must go together, and only {allowed} may be down"
        return lasting(Hold(GUARD, why, "", others.wakes), _A_LARGER_SHARE)
    why = f"its gang would go down with it, while {others.why_down}"
    hold = Hold(GUARD, why, "a gang turning ready", others.wakes, transient=True)
    stalls = stalled_gangs(context, gang, request.now)
    return behind(hold, stalls, allowed - max(1, together), _A_HIGHER_SETTING)


def _pods_hold(context: GuardContext, request: Request, share: Share) -> Hold | None:
    cluster, pod = context.cluster, request.pod
    for what, workloads, size, down in pod_counts(context, pod):
        down -= (excused := given_up(context, pod.template.workload))
        allowed = share.rounded_up(max(1, size))
        # A pod that is admitted already is among those that are down.
        if down - (1 if pod.leaving else 0) < allowed:
            continue
        wakes = count_wakes(cluster, pod.template)
        if not allowed:
            return _none_may_be_down(share, wakes)
        together = sum(each.status.ready and each.template.workload in workloads for each in request.group)
        if together > allowed:
            why = f"{together} of {what} must go together, and only {allowed} may be down"
            return lasting(Hold(GUARD, why, "", wakes), _A_LARGER_SHARE)
        why = f"{down} of {what} are unready, pending or not yet replaced"
        lifted_by = "a replica turning ready"
        if name := ended_member(context, pod.template):
            lifted_by += f", or {name} being replaced or gone"
        elif all(_has_only_ready_pods(context, each) for each in workloads):
            why, lifted_by = f"{down} of {what} do not exist", "their owner creating them, or fewer replicas"
        hold = Hold(GUARD, why, lifted_by, wakes, transient=True).woken_also_by(
            FaultChanged(pod.namespace), *unready_wakes(context, pod.template.workload)
        )
        spare = allowed + excused - max(1, together)
        return behind(hold, stalls_of(cluster, workloads, request.now), spare, _A_HIGHER_SETTING)
    return None


def _none_may_be_down(share: Share, wakes: Wakes) -> Hold:
    hold = Hold(GUARD, f"guards.maxUnavailable is {share}", "", wakes, stalled=True)
    return lasting(hold, _A_HIGHER_SETTING)


def _has_only_ready_pods(context: GuardContext, workload: str) -> bool:
    """Whether all the pods that it has are ready, and it lacks none that we have evicted."""
    replicas = context.cluster.replicas(workload)
    return (not replicas or replicas.ready == replicas.total) and not context.state.unreplaced[workload]
