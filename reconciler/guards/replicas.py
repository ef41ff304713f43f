"""Tells whether a pod will be replaced, which pods stand in for it, and how many its workload should have."""

from collections.abc import Iterator

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import PodChanged, UnscheduledPodsChanged, Wake
from reconciler.guards.context import GuardContext
from reconciler.guards.roles import leads
from reconciler.guards.stalls import failure_of
from reconciler.model.nodes import blocking_taint
from reconciler.model.owners import system_of
from reconciler.model.pods import Pod, Template
from reconciler.placement.pending import is_unschedulable
from reconciler.settings.profile import Settings


def will_be_replaced(cluster: ClusterView, pod: Pod) -> bool:
    """Whether the pod has a workload and has not finished, and any DaemonSet would start it again."""
    template = pod.template
    if not template.workload or pod.status.finished:
        return False
    if not template.system.per_node:
        return True
    node, needs, owner = cluster.nodes.get(pod.node), template.needs, cluster.owner_of(template)
    tolerations = needs.tolerations + (owner.tolerations if owner else ())
    return node is not None and needs.choice.matches(node) and not blocking_taint(tolerations, node)


def expects_replacement(context: GuardContext, pod: Pod) -> bool:
    """Whether we wait for a replacement. With `replacement` off, any owner is trusted to make it."""
    is_promised = pod.template.controlled or not context.settings.guards.replacement
    return is_promised and will_be_replaced(context.cluster, pod)


def why_broken(cluster: ClusterView, pod: Pod) -> str | None:
    """What shows that an unready pod is not simply starting."""
    if pod.status.ready or pod.status.finished or pod.leaving:
        return None
    if failure := failure_of(pod):
        return f"is in {failure}"
    if is_unschedulable(pod):
        return "is unschedulable"
    return (
        "is on a node that is not ready" if (node := cluster.nodes.get(pod.node)) and not node.ready else None
    )


def given_up(context: GuardContext, workload: str) -> int:
    """How many of the workload's declared pods are broken, if the instance does not wait for those."""
    cluster = context.cluster
    if not context.args.gives_up_on(workload) or not (replicas := cluster.replicas(workload)):
        return 0
    pods = cluster.pods_of(cluster.templates.by_workload[workload])
    broken, size = sum(why_broken(cluster, pod) is not None for pod in pods), cluster.declared_size(workload)
    # A pod beyond the declared size, as in a stuck rollout, is not among those that are down.
    extra = 0 if size is None else replicas.staying + len(context.state.unreplaced[workload]) - size
    return max(0, broken - max(0, extra))


def unready_wakes(context: GuardContext, workload: str) -> Iterator[Wake]:
    """What can raise `given_up`, besides a change in the workload's counts."""
    if context.args.gives_up_on(workload):
        pods = context.cluster.pods_of(context.cluster.templates.by_workload[workload])
        yield from (PodChanged(pod.uid) for pod in pods if not pod.status.ready)
        yield UnscheduledPodsChanged()


def is_replicated(cluster: ClusterView, template: Template) -> bool:
    """Whether such a pod is a replica of a service that should keep running."""
    if not template.workload or template.system.per_node or template.system.runs_once:
        return False
    return cluster.declared_size_of(template) != 0


def is_wanted(cluster: ClusterView, pod: Pod) -> bool:
    """Whether its owner wants the pod: a DaemonSet on that node, or a StatefulSet at that ordinal."""
    if not pod.template.system.stable_names:
        return will_be_replaced(cluster, pod)
    owner, ordinal = cluster.owner_of(pod.template), ordinal_of(pod.name)
    if not owner or owner.size is None or ordinal is None:
        return True
    return 0 <= ordinal - owner.first_ordinal < owner.size


def ordinal_of(name: str) -> int | None:
    digits = name.rpartition("-")[2]
    return int(digits) if digits.isdecimal() else None


def inferred_size(context: GuardContext, workload: str) -> int:
    """How many pods the workload should have, where no one owner declares that."""
    cluster = context.cluster
    if not (replicas := cluster.replicas(workload)):
        return 0
    size = replicas.staying + len(context.state.unreplaced[workload])
    if system_of(workload).replaces_at_once:
        return size
    # A member may be replaced only after it has gone, so it counts until then.
    return max(size, replicas.total + len(cluster.awaited_pods(workload)), cluster.size_of_parts(workload))


def may_serve_apart(cluster: ClusterView, template: Template) -> bool:
    """Whether some pods of its workload may not pass `serves_like`. It reads no pod."""
    index, owner = cluster.templates, template.owners[0]
    if template.system.splits_traffic:
        replicas = cluster.replicas(template.workload)
        return replicas is not None and len(replicas.revisions) > 1
    return owner.key == template.workload and len(index.by_owner[owner]) < len(
        index.by_workload[template.workload]
    )


def serves_like(cluster: ClusterView, other: Template, template: Template) -> bool:
    """Whether a pod of `other` takes the traffic of one of `template`. Both have the same workload key."""
    if template.system.splits_traffic and other.revision != template.revision:
        services = cluster.services_of(template)
        return cluster.knows_services and all(each.selector.matches(other.labels) for each in services)
    # Owners of different groups can share a key, and so can one that was deleted and made again.
    return other.owners[0] == template.owners[0] or template.owners[0].key != template.workload


def has_stand_in(cluster: ClusterView, settings: Settings, template: Template, uid: str) -> bool:
    """Whether a ready pod that is to stay can do the work of the pod with this template and UID."""
    replicas, is_leader = cluster.replicas(template.workload), leads(settings, template)
    if not replicas or not replicas.ready:
        return False
    alike = (
        other
        for other in cluster.templates.by_workload[template.workload]
        if other is template
        or (serves_like(cluster, other, template) and leads(settings, other) == is_leader)
    )
    return any(pod.status.ready and not pod.leaving and pod.uid != uid for pod in cluster.replicas_of(alike))


def is_only_ready(cluster: ClusterView, settings: Settings, pod: Pod) -> bool:
    """Whether the pod is ready, has an owner, and no other pod stands in for it."""
    is_replica = pod.status.ready and bool(pod.template.workload)
    return is_replica and not has_stand_in(cluster, settings, pod.template, pod.uid)
