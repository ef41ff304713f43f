"""Holds a workload's last ready pod while no node would take its replacement."""

from reconciler.cluster.wakeups import NodeChanged, PodsOnNodeChanged, WorkloadChanged, WorkloadWatchChanged
from reconciler.guards.context import GuardContext
from reconciler.guards.holds import Hold
from reconciler.model.pods import Pod, Template
from reconciler.model.quantities import add_to
from reconciler.model.workloads import DAEMON_SET, JOB
from reconciler.placement.fit import NodeRules, NodeWithRoom
from reconciler.placement.room import lacking
from reconciler.placement.search import NoFit

GUARD = "lastReplica"


def is_last_replica(context: GuardContext, pod: Pod) -> bool:
    """Whether the guard covers this pod, which may be admitted already."""
    ready = pod.status.ready and not pod.status.finished
    return ready and _has_ready_at_most(context, pod.template, 0 if pod.leaving else 1)


def last_replica_destination(context: GuardContext, replacement: Pod) -> str | Hold:
    """Any node that would take the replacement, the pod's own included."""
    found = context.placement.search_with_own_node(replacement)
    if not isinstance(found, NoFit):
        return found
    return Hold(
        GUARD,
        f"it is its workload's last ready pod, and no node would take its replacement ({found.why})",
        f"a node that takes it, a second ready replica, {'moves.surge ' * (not context.profile.moves.surge)}"
        "or guards.lastReplica: false where an autoscaler adds nodes",
        (WorkloadChanged(replacement.template.workload), WorkloadWatchChanged(), *found.wakes),
    )


def booked_room_hold(context: GuardContext, replacement: Pod) -> Hold | None:
    """The hold on a pod with no destination, whose replacement would race a last replica's for its room."""
    cluster, needs = context.cluster, replacement.template.needs
    for booking in cluster.bookings if context.settings.guards.last_replica else ():
        node = cluster.nodes.get(booking.node)
        if not node or not _has_ready_at_most(context, booking.template, 0):
            continue
        load = cluster.load(node.name)
        unbooked = dict(load.taken)
        add_to(unbooked, load.booked, -1)
        requests, workload = needs.requests.items(), booking.template.workload
        races = lacking(requests, node, load.taken) and not lacking(requests, node, unbooked)
        if races and not NodeRules.of(needs).refusal(node):
            why = f"its replacement could take the room on {node.name} that the last pod of {workload} needs"
            wakes = NodeChanged(node.name), WorkloadChanged(workload), NodeWithRoom.of(cluster, needs)
            return Hold(GUARD, why, "that pod landing", (PodsOnNodeChanged(node.name), *wakes))
    return None


def _has_ready_at_most(context: GuardContext, template: Template, most: int) -> bool:
    if not context.settings.guards.last_replica or template.owner_kind in ("", JOB, DAEMON_SET):
        return False
    replicas = context.cluster.replicas(template.workload)
    few = replicas is None or replicas.ready <= most
    return few and context.cluster.declared_size(template.workload) != 0
