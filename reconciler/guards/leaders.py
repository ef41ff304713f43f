"""Holds the pod that leads others, such as a head, a driver or a database's primary."""

from collections.abc import Iterator
from itertools import chain

from reconciler.cluster.wakeups import Always, NodeChanged, PodChanged
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.holds import Hold, Motive
from reconciler.guards.marks import opt_out_holds
from reconciler.guards.roles import leads
from reconciler.guards.stalls import lasting
from reconciler.model.marks import EVICT
from reconciler.model.pods import ADMITTED, STAYING, Pod

GUARD = "leaders"

_NOT_FOR_BALANCE = Hold(
    GUARD,
    "it leads other pods, which are not disturbed for balance or preference",
    f'a failover, {EVICT}: "true", or guards.leaders: false',
    (Always.POD_CHANGE,),
)


def leader_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    pod = request.pod
    if pod.status.finished or not leads(context.settings, pod.template):
        return
    if request.motive is Motive.BALANCE:
        yield _NOT_FOR_BALANCE
    elif request.motive is Motive.MISPLACED and pod.status.ready:
        # An unready leader does not wait, since its followers may be waiting for it to be back.
        for other in context.cluster.pods_on(pod.node):
            if _follows(context, other, pod) and _has_yet_to_go(context, other, request):
                why = f"it leads {other}, which is on its node and must go first"
                lifted_by = (
                    f'that pod leaving, which may be held too; {EVICT}: "true"; or guards.leaders: false'
                )
                wakes = PodChanged(other.uid), NodeChanged(pod.node)
                hold = Hold(GUARD, why, lifted_by, wakes, transient=True)
                if kept := _kept_for_good(context, other, request.now):
                    remedy = f'moving that pod yourself, {EVICT}: "true", or guards.leaders: false'
                    hold = lasting(hold, remedy, f"that pod stays, as {kept.why}").woken_also_by(*kept.wakes)
                yield hold
                return


def _kept_for_good(context: GuardContext, pod: Pod, now: float) -> Hold | None:
    """A mark or a protection that keeps the pod, and that time does not end."""
    holds = chain(opt_out_holds(context, pod, now), context.protection_holds(pod, now))
    return next((each for each in holds if each.until is None), None)


def _follows(context: GuardContext, pod: Pod, leader: Pod) -> bool:
    if not (controller := pod.template.controller) or leads(context.settings, pod.template):
        return False
    return pod.template.workload == leader.template.workload or controller.uid == leader.uid


def _has_yet_to_go(context: GuardContext, follower: Pod, request: Request) -> bool:
    # An admitted eviction can still be refused. But one pass and a group would not retry the leader later.
    if follower.presence is ADMITTED:
        return not context.one_pass and all(each.uid != follower.uid for each in request.group)
    return follower.presence is STAYING and not follower.status.finished and context.is_misplaced(follower)
