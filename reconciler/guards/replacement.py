"""Holds ready pods whose replacement would be refused, or could not start."""

from collections.abc import Iterator

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import (
    AnyNodeChanged,
    ClaimChanged,
    PodsOnNodeChanged,
    PriorityClassChanged,
    WorkloadChanged,
)
from reconciler.guards.context import GuardContext
from reconciler.guards.holds import Hold, Motive
from reconciler.guards.max_unavailable import will_be_replaced
from reconciler.model.pods import Pod
from reconciler.model.workloads import DEPLOYMENT, STATEFUL_SET, kind_of
from reconciler.placement.volumes import ATTACHED_ELSEWHERE

GUARD = "replacement"


def replacement_holds(context: GuardContext, pod: Pod, motive: Motive) -> Iterator[Hold]:
    cluster, template = context.cluster, pod.template
    if not context.settings.guards.replacement or not pod.status.ready or not will_be_replaced(cluster, pod):
        return
    for name in _priority_classes(cluster, pod):
        # Every cluster has the system's own classes, so with none at all we have not been told of them.
        known = name in cluster.priority_classes or name.startswith("system-") or not cluster.priority_classes
        if name and not known:
            why = f"its replacement would be refused: the PriorityClass {name} does not exist"
            wakes = PriorityClassChanged(), WorkloadChanged(template.workload)
            yield Hold(GUARD, why, "creating that class, or a pod template without it", wakes)
    for name in template.claims:
        if (claim := cluster.claims.get((pod.namespace, name))) and claim.terminating:
            why = f"its replacement could not start: the claim {name} is being deleted"
            yield Hold(GUARD, why, "deleting the pod yourself", (ClaimChanged(pod.namespace),))
    if template.claims and (hold := _shared_disk_hold(context, pod, motive)):
        yield hold


def _priority_classes(cluster: ClusterView, pod: Pod) -> list[str]:
    """Those that its replacement may name."""
    own, owner = pod.template.priority_class, cluster.workload(pod.template.workload)
    if not owner or (owner.rolling_out and kind_of(owner.key) == DEPLOYMENT):
        return [own]  # The pod's own ReplicaSet makes the replacement.
    if owner.rolling_out and kind_of(owner.key) == STATEFUL_SET:
        return sorted({own, owner.priority_class})  # Its partition decides.
    return [owner.priority_class]


def _shared_disk_hold(context: GuardContext, pod: Pod, motive: Motive) -> Hold | None:
    """The scheduler does not know that another pod keeps the disk on this node."""
    fit = context.placement.fit(context.replacement(pod))
    kept = next(((claim, user) for claim, user in fit.volumes.kept_by if user.node == pod.node), None)
    if not kept:
        return None
    wakes = [*fit.volume_conditions()]
    if motive in (Motive.AGE, Motive.FAILURE):  # A restart does no harm if no other node would be picked.
        others = (node for node in context.cluster.nodes.values() if node.name != pod.node)
        if not (stray := next((node for node in others if fit.refusal(node) == ATTACHED_ELSEWHERE), None)):
            return None
        wakes += [AnyNodeChanged(), PodsOnNodeChanged(stray.name), *fit.peer_conditions()]
    claim, user = kept
    keeper = user.name if isinstance(user, Pod) else "another pod's replacement"
    why = (
        f"its replacement could not start elsewhere: {keeper} keeps the ReadWriteOnce claim {claim.name} here"
    )
    return Hold(GUARD, why, "that pod leaving, or a disk of its own", (PodsOnNodeChanged(pod.node), *wakes))
