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
    node, needs, owner = (
        cluster.nodes.get(pod.node),
        pod.template.needs,
        cluster.workload(pod.template.workload),
    )
    tolerations = needs.tolerations + (owner.tolerations if owner else ())
    return node is not None and needs.choice.matches(node) and not blocking_taint(tolerations, node)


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
    if declared is not None and template.owner_kind in (DAEMON_SET, STATEFUL_SET):
        down = max(down, size - replicas.ready + _ready_but_unwanted(context, template.workload, replicas))
        if not _is_wanted(cluster, pod):  # Its StatefulSet is removing such pods, perhaps one by one.
            down = max(down, replicas.total - replicas.ready)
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


def _ready_but_unwanted(context: GuardContext, workload: str, replicas: Replicas) -> int:
    """Its ready pods that its declared size leaves out."""
    cluster, known = context.cluster, context.state.unwanted
    basis = cluster.node_index.version, cluster.workload(workload), replicas.total, replicas.newest
    if workload not in known or known[workload][0] != basis:  # A DaemonSet has thousands of pods.
        pods = cluster.pods_of(cluster.templates.by_workload[workload])
        known[workload] = basis, [pod.uid for pod in pods if not _is_wanted(cluster, pod)]
    unwanted = (pod for pod in map(cluster.pod, known[workload][1]) if pod and not pod.status.finished)
    return sum(pod.status.ready and not pod.leaving and not _is_wanted(cluster, pod) for pod in unwanted)


def _is_wanted(cluster: ClusterView, pod: Pod) -> bool:
    """False for a DaemonSet's pod on a node that it has lost, and a StatefulSet's that is scaled away."""
    if pod.template.owner_kind != STATEFUL_SET:
        return will_be_replaced(cluster, pod)
    owner, ordinal = cluster.workload(pod.template.workload), pod.name.rpartition("-")[2]
    if not owner or owner.size is None or not ordinal.isdecimal():
        return True
    return 0 <= int(ordinal) - owner.first_ordinal < owner.size
