"""Holds pods while too much of the cluster, or of their workload, is down."""

from collections.abc import Iterator

from reconciler.cluster.wakeups import (
    PdbChanged,
    ReadyNodesChanged,
    WorkloadChanged,
)
from reconciler.guards.context import GuardContext
from reconciler.guards.holds import Hold
from reconciler.model.pods import Pod


def unready_nodes_holds(context: GuardContext) -> Iterator[Hold]:
    index, share = context.cluster.node_index, context.settings.guards.max_unready_nodes
    total = len(context.cluster.nodes) - index.unreadable
    unready = total - index.ready
    if index.ready < 2:
        yield _until_nodes_are_ready(
            "tooFewNodes", "the cluster has fewer than two ready nodes", "a second ready node"
        )
    if share and unready > 3 and unready > share.of(total):
        why = f"more than {share} of the nodes are not ready"
        yield _until_nodes_are_ready("maxUnreadyNodes", why, "nodes turning ready")


def max_unavailable_hold(context: GuardContext, pod: Pod) -> Hold | None:
    workload, share = pod.template.workload, context.settings.guards.max_unavailable
    replicas = context.cluster.replicas(workload)
    if not share or not replicas or not pod.status.ready or pod.status.finished:
        return None
    size = replicas.staying + len(context.state.unreplaced[workload])
    down = size - replicas.ready
    if down < share.rounded_up(size) or context.cluster.pdbs_of(pod.template):
        return None
    why = f"{down} of its workload's {size} pods are unready, pending or not yet replaced"
    wakes = WorkloadChanged(workload), PdbChanged(pod.namespace)
    return Hold("maxUnavailable", why, "a replica turning ready", wakes)


def _until_nodes_are_ready(guard: str, why: str, lifted_by: str) -> Hold:
    return Hold(guard, why, lifted_by, (ReadyNodesChanged(),), applies_to_all_pods=True)
