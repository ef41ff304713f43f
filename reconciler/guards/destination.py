"""Holds pods that must have somewhere to go, and have not."""

from reconciler.cluster.wakeups import (
    Always,
)
from reconciler.guards.context import GuardContext
from reconciler.guards.holds import Hold, Motive, Proposal
from reconciler.model.selectors import parse_selector
from reconciler.placement.search import NoFit


def find_destination(context: GuardContext, proposal: Proposal) -> str | Hold | None:
    """The predicted node; None if the pod may go without one; or the hold for want of one."""
    pod, goal, needs = proposal.pod, proposal.goal, proposal.pod.template.needs
    guarded = context.settings.guards.placement and proposal.motive is Motive.BALANCE
    if guarded and (needs.resource_claims or needs.other_scheduler):
        what = "it has resource claims" if needs.resource_claims else f"{needs.other_scheduler} schedules it"
        why = f"where it would land cannot be judged: {what}"
        return Hold("placement", why, "guards.placement: false", (Always.POLICY_CHANGE,))
    required = guarded or proposal.must_fit
    node_fit = tuple(parse_selector(each.node_selector) for each in context.profile.evictors if each.node_fit)
    if not required and not node_fit and (pod.status.finished or not pod.template.workload):
        return None
    found = context.placement.search(pod, goal, node_fit)
    if isinstance(found, NoFit) and goal and node_fit and not required:
        found = context.placement.search(pod, None, node_fit)
    if not isinstance(found, NoFit):
        return found
    if not required and not node_fit:
        return None
    guard, wanted = ("placement", "makes things better") if guarded else ("nodeFit", "takes it")
    return Hold(
        guard, f"it has nowhere to go ({found.why})", f"a node that has room and {wanted}", found.wakes
    )
