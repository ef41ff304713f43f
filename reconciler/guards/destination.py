"""Holds pods that must have somewhere to go, and have not."""

from reconciler.cluster.wakeups import Always, PodTemplateChanged, WorkloadChanged
from reconciler.guards.context import GuardContext
from reconciler.guards.holds import Hold, Motive, Proposal
from reconciler.guards.last_replica import booked_room_hold, is_last_replica, last_replica_destination
from reconciler.guards.max_unavailable import will_be_replaced
from reconciler.model.pods import Pod
from reconciler.model.selectors import parse_selector
from reconciler.placement.search import ANY_ROOM, NoFit


def find_destination(context: GuardContext, proposal: Proposal) -> str | Hold | None:
    """The predicted node; None if the pod may go without one; or the hold for want of one."""
    replacement = context.replacement(proposal.pod)
    found = _find(context, proposal, replacement)
    if isinstance(found, Hold) and replacement is not proposal.pod:
        own, larger = proposal.pod.template.needs.requests, replacement.template.needs.requests
        more = " and ".join(sorted(name for name in larger if larger[name] > own.get(name, 0)))
        return found._replace(why=f"{found.why}; its owner's template asks for more {more} than the pod has")
    return found


def _find(context: GuardContext, proposal: Proposal, pod: Pod) -> str | Hold | None:
    guards, goal, needs = context.settings.guards, proposal.goal, pod.template.needs
    guarded = guards.placement and proposal.motive is Motive.BALANCE
    if guarded and (needs.resource_claims or needs.other_scheduler):
        what = "it has resource claims" if needs.resource_claims else f"{needs.other_scheduler} schedules it"
        why = f"where it would land cannot be judged: {what}"
        return Hold("placement", why, "guards.placement: false", (Always.POLICY_CHANGE,))
    required = guarded or proposal.must_fit
    node_fit = tuple(parse_selector(each.node_selector) for each in context.profile.evictors if each.node_fit)
    if pod.status.finished and guards.replacement:  # Its replacement, if it gets one, does not wait for us.
        return None
    if not required and not node_fit and not will_be_replaced(context.cluster, pod):
        return None
    last = is_last_replica(context, pod)
    any_node = ANY_ROOM if last else None
    found = context.placement.search(pod, goal or any_node, node_fit)
    if isinstance(found, NoFit) and goal and node_fit and not required:
        found = context.placement.search(pod, any_node, node_fit)
    if not isinstance(found, NoFit):
        return found
    if not required and not node_fit:
        return last_replica_destination(context, pod) if last else booked_room_hold(context, pod)
    guard, wanted = ("placement", "makes things better") if guarded else ("nodeFit", "takes it")
    owner = (WorkloadChanged if last and not goal else PodTemplateChanged)(pod.template.workload)
    return Hold(
        guard,
        f"it has nowhere to go ({found.why})",
        f"a node that has room and {wanted}",
        (owner, *found.wakes),
    )
