"""While our copy of the pods is behind, holds every eviction that a few direct reads cannot confirm.

The executor reads the pods of the victim's namespace, and those of `node_to_read`.
"""

from collections.abc import Iterator
from itertools import islice

from reconciler.cluster.wakeups import PodsCaughtUp
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.holds import Hold, Motive, Proposal, Route
from reconciler.guards.last_replica import is_last_replica
from reconciler.guards.roles import gang_of
from reconciler.model.selectors import parse_selector

GUARD = "stalePods"
MOST_PODS_TO_READ = 10_000
MOST_NODES_TO_COUNT = 300


def stale_pods_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    if not context.cluster.pods_are_behind:
        return
    proposal, pod = request.proposal, request.pod
    if not proposal.read_node or request.motive is not Motive.MISPLACED or len(request.group) > 1:
        hold = _hold("only taints and required node affinity are enforced meanwhile")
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
    if not _needs_destination(context, proposal, route):
        return None
    template = context.replacement(proposal.pod).template
    needs, against = template.needs, context.cluster.templates.terms_against(template)
    if any(
        term.namespace_selector is not None or term.namespaces != (template.namespace,)
        for term in (*needs.affinity, *needs.anti_affinity, *against)
    ):
        return _hold("where its replacement fits depends on the pods of other namespaces")
    gang = gang_of(context.cluster, context.settings, template)
    if gang and gang.restarts_whole and is_last_replica(context, proposal.pod):
        return _hold("its whole gang needs room")
    return None


def node_to_read(context: GuardContext, proposal: Proposal, route: Route, unseen: float) -> str | None:
    """The destination whose pods must be read, if we may have missed up to `unseen` changes to pods.

    Each of those, and each pod that waits, can fill only one node. If more nodes than that would take the
    replacement, one still does. That spares a quiet cluster the read, which is slowest there.
    """
    if not _needs_destination(context, proposal, route):
        return None
    cluster, goal = context.cluster, proposal.goal
    most_filled = unseen + len(cluster.pods_on("")) + len(cluster.bookings_on(""))
    if most_filled >= MOST_NODES_TO_COUNT:
        return route.destination
    within = [parse_selector(each.node_selector) for each in context.profile.evictors if each.node_fit]
    takers = (
        node
        for node in context.placement.fitting(context.replacement(proposal.pod))
        if all(each.matches(node.labels) for each in within) and (not goal or goal.score(node) is not None)
    )
    return None if next(islice(takers, int(most_filled), None), None) else route.destination


def _needs_destination(context: GuardContext, proposal: Proposal, route: Route) -> bool:
    """Whether the pod may go only because its route has a destination."""
    node_fit = any(each.node_fit for each in context.profile.evictors)
    return bool(route.destination) and (
        proposal.must_fit or node_fit or is_last_replica(context, proposal.pod)
    )


def _hold(why: str) -> Hold:
    why = f"our copy of the pods may be out of date, and {why}"
    return Hold(GUARD, why, "the watch on pods catching up", (PodsCaughtUp(),))
