"""Makes a pod wait where its going now could spoil the move of another."""

from itertools import islice

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import PodChanged, PodsOnNodeChanged, Until
from reconciler.guards.holds import Hold
from reconciler.model.pods import Booking, Pod
from reconciler.model.quantities import add_to
from reconciler.placement.filters.node_rules import NodeRules
from reconciler.placement.room import Room
from reconciler.placement.search import Placement

GUARD = "drain"
MOST_NODES_TRIED = 16
TURN = 3.0  # Another drain has this long to evict its replica first.


class RoomForOthers:
    """The room that earlier pods of one review need: those on their way, and those that still wait.

    The scheduler knows nothing of our bookings, so all replacements on their way may pick the same node.
    """

    def __init__(self, placement: Placement) -> None:
        self._placement, self._cluster = placement, placement.cluster
        self._kept: dict[str, dict[str, int]] = {}  # For each node, the waiting pods request this much.
        self._waiting: list[str] = []

    def keep_for(self, replacement: Pod) -> None:
        """Keep room for a pod that waits for its turn, on the node that would have the most left."""
        requests, nodes = replacement.template.needs.requests, self._placement.fitting(replacement)
        rooms = [
            Room.now(self._cluster, node).after_adding(self._kept.get(node.name, {}))
            for node in islice(nodes, MOST_NODES_TRIED)
        ]
        if fitting := [room for room in rooms if not room.lacking(requests)]:
            roomiest = max(fitting, key=lambda room: room.free("cpu"))
            add_to(self._kept.setdefault(roomiest.node.name, {}), requests)
            self._waiting.append(replacement.uid)

    def hold(self, replacement: Pod) -> Hold | None:
        """The hold on a pod whose replacement could take that room."""
        cluster, needs, fit = self._cluster, replacement.template.needs, self._placement.fit(replacement)
        booked = {each.node for each in cluster.bookings} - {""}
        if booked and (peers := _peers_on_their_way(cluster, replacement)):
            why = "where it can go depends on where an earlier pod lands"
            return Hold(GUARD, why, "that pod landing", (PodsOnNodeChanged(peers[0].node),), transient=True)
        arriving = dict(needs.requests)
        for name in booked:
            add_to(arriving, cluster.load(name).booked)
        arriving = {resource: arriving[resource] for resource in needs.requests}
        # An earlier pod may be waiting for the replacement of an unready one, so that must not wait in turn.
        kept = self._kept if replacement.status.ready else {}
        for name in sorted(booked.union(kept)):
            node = cluster.nodes.get(name)
            if not node or (NodeRules.of(needs).refusal(node) if name in booked else not fit.may_land(node)):
                continue
            room = Room.now(cluster, node).after_removing(cluster.load(name).booked)
            if room.after_adding(kept.get(name, {})).lacking(arriving) or fit.is_booked_out(node):
                why = f"its replacement could take the room on {name} that an earlier pod needs"
                hold = Hold(GUARD, why, "that pod landing", (PodsOnNodeChanged(name),), transient=True)
                return hold.woken_also_by(*map(PodsOnNodeChanged, booked), *map(PodChanged, self._waiting))
        return None


def _peers_on_their_way(cluster: ClusterView, replacement: Pod) -> list[Booking]:
    """The bookings that the pod's required affinity, anti-affinity or spread rests on."""
    needs = replacement.template.needs
    selectors = [term.selector for term in (*needs.affinity, *needs.anti_affinity)]
    selectors += [spread.selector for spread in needs.spread if spread.hard]
    booked = (each for each in cluster.bookings if each.node)
    return [each for each in booked if any(selector.matches(each.template.labels) for selector in selectors)]


def other_drains_ahead(cluster: ClusterView, pod: Pod, own_nodes: frozenset[str]) -> int:
    """How many other drains may be about to evict the only pods that stand in for this one.

    Two drains that begin together would each count on the other's replica. They take turns in the order
    of their nodes' names, since such a pod may be one that cannot be surged.
    """
    if not pod.status.ready or not pod.template.workload or cluster.pdbs_of(pod.template):
        return 0
    ahead = set()
    for other in cluster.pods_of(cluster.templates.by_workload[pod.template.workload]):
        if other.status.ready and not other.leaving and other.node not in own_nodes:
            if not ((node := cluster.nodes.get(other.node)) and node.cordoned):
                return 0
            if other.node < pod.node:
                ahead.add(other.node)
    return len(ahead)


def turn_hold(until: float) -> Hold:
    why = "its other replicas are all on cordoned nodes, where another drain may be about to evict them"
    return Hold(GUARD, why, "time", (Until(until),), transient=True)
