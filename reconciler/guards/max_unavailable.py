"""Holds ready pods while too much of their workload is down."""

from reconciler.cluster.totals import Replicas
from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import (
    AnyNodeChanged,
    PdbChanged,
    Until,
    Wake,
    WorkloadChanged,
    WorkloadWatchChanged,
)
from reconciler.guards.context import GuardContext
from reconciler.guards.holds import Hold
from reconciler.model.nodes import blocking_taint
from reconciler.model.pods import Pod
from reconciler.model.workloads import DAEMON_SET, STATEFUL_SET


def will_be_replaced(cluster: ClusterView, pod: Pod) -> bool:
    """False for a pod that is bare or finished, or that its DaemonSet would not start on its node again."""
    if not pod.template.workload or pod.status.finished:
        return False
    if pod.template.owner_kind != DAEMON_SET:
        return True
    node, needs = cluster.nodes.get(pod.node), pod.template.needs
    return node is not None and needs.choice.matches(node) and not blocking_taint(needs.tolerations, node)


def max_unavailable_hold(context: GuardContext, pod: Pod, admitted: bool = False) -> Hold | None:
    """With `admitted`, the pod's own eviction is among those that count as down."""
    cluster, share, template = context.cluster, context.settings.guards.max_unavailable, pod.template
    if not share or not pod.status.ready or not will_be_replaced(cluster, pod):
        return None
    if not (replicas := cluster.replicas(template.workload)):
        return None
    declared = cluster.declared_size(template.workload)
    size = _inferred_size(context, pod, replicas) if declared is None else declared
    allowed = share.rounded_up(max(1, size)) + admitted
    # A workload can have more pods than it declares. Even then only its share may be on the way out.
    down = max(size - replicas.ready, replicas.admitted_ready)
    if down < allowed and declared is not None and template.owner_kind == DAEMON_SET:
        down = max(down, size - replicas.ready + _ready_but_unwanted(cluster, template.workload))
    if down < allowed or cluster.pdbs_of(template):
        return None
    wakes: list[Wake] = [PdbChanged(pod.namespace), WorkloadWatchChanged()]
    if template.owner_kind == DAEMON_SET:
        wakes.append(AnyNodeChanged())
    if declared is None:
        wakes += map(Until, cluster.awaited_pods(template.workload).values())
    why = f"{down} of its workload's {size} pods are unready, pending or not yet replaced"
    lifted_by = "a replica turning ready"
    return Hold(
        "maxUnavailable", why, lifted_by, (WorkloadChanged(template.workload), *wakes), momentary=True
    )


def _inferred_size(context: GuardContext, pod: Pod, replicas: Replicas) -> int:
    cluster, workload = context.cluster, pod.template.workload
    size = replicas.staying + len(context.state.unreplaced[workload])
    if pod.template.owner_kind != STATEFUL_SET:
        return size
    # Its pods are replaced only after they have exited, and under the same names.
    names = {each.name for each in cluster.pods_of(cluster.templates.by_workload[workload])}
    return max(size, len(names.union(cluster.awaited_pods(workload))))


def _ready_but_unwanted(cluster: ClusterView, daemon_set: str) -> int:
    """Its ready pods on nodes that its declared size leaves out."""
    pods = cluster.pods_of(cluster.templates.by_workload[daemon_set])
    return sum(pod.status.ready and not pod.leaving and not will_be_replaced(cluster, pod) for pod in pods)
