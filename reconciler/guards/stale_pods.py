"""While our copy of the pods is behind, holds every eviction that a few direct reads cannot confirm.

The executor reads the pods of the victim's namespace. That cannot show that a node would take a replacement,
since a pod of any namespace, on any node or on none, can keep it off.
"""

from collections.abc import Iterator

from reconciler.cluster.wakeups import PodsCaughtUp
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.holds import Hold, Motive, Proposal, Route
from reconciler.guards.last_replica import is_last_replica

GUARD = "stalePods"
MOST_PODS_TO_READ = 10_000


def stale_pods_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    if not context.cluster.pods_are_behind:
        return
    proposal, pod = request.proposal, request.pod
    if not proposal.read_node or request.motive is not Motive.MISPLACED or len(request.group) > 1:
        hold = _hold("only taints are enforced meanwhile")
        yield hold._replace(applies_to_all_pods=not proposal.read_node)
    elif pod.template.workload in context.state.unrestored:
        yield _hold("an earlier leader's eviction from its workload may not be over")
    elif context.cluster.count_in(pod.namespace) > MOST_PODS_TO_READ:
        yield _hold(f"its namespace has over {MOST_PODS_TO_READ:,} pods, which is too many to read for it")


def stale_route_hold(context: GuardContext, proposal: Proposal, route: Route) -> Hold | None:
    """The hold on a pod whose route rests on more pods than are read, or must be followed by the watch."""
    if not context.cluster.pods_are_behind:
        return None
    if route.surge or route.unsurged or route.steer or route.scored:
        return _hold("its move is one to surge, steer or score")
    if proposal.must_fit or any(each.node_fit for each in context.profile.evictors):
        return _hold("it may go only if a node would take its replacement")
    if is_last_replica(context, proposal.pod):
        return _hold("as a last ready replica, it may go only if a node would take its replacement")
    return None


def _hold(why: str) -> Hold:
    why = f"our copy of the pods may be out of date, and {why}"
    return Hold(GUARD, why, "the watch on pods catching up", (PodsCaughtUp(),))
