"""Holds pods whose replacement would not come, would be another version, or could not move or start."""

import math
from collections.abc import Iterator
from itertools import count

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import (
    Always,
    AnyNamespaceChanged,
    AnyNodeChanged,
    ClaimChanged,
    DevicesChanged,
    PodsOnNodeChanged,
    PriorityClassChanged,
    Until,
    Wakes,
    WorkloadChanged,
    WorkloadWatchChanged,
)
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.holds import Hold, Motive
from reconciler.guards.replicas import is_wanted, ordinal_of, will_be_replaced
from reconciler.guards.stalls import FaultChanged, behind, stalls_of
from reconciler.model.pods import Pod, Template
from reconciler.placement.devices.claims import nodes_reached_by
from reconciler.placement.devices.demand import Demand
from reconciler.placement.filters.base import Doubt
from reconciler.placement.filters.node_rules import NodeRules
from reconciler.placement.filters.volumes import DisksAttach
from reconciler.placement.schedulers import scheduler_of

GUARD = "replacement"


def controller_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    """The holds on a pod that nothing would replace, or that would come back as another version."""
    pod, template = request.pod, request.pod.template
    if not context.settings.guards.replacement or pod.status.finished or request.motive.is_explicit_wish:
        return
    if template.owners and not template.controller:
        owner = template.owners[0]
        why = f"nothing would replace it: its owner {owner.kind} {owner.name} is not its controller"
        yield Hold(GUARD, why, "a controller, or guards.replacement: false", (Always.POD_CHANGE,))
    if request.motive is Motive.BALANCE and (why := version_change(context, pod)):
        lifted_by = "upgrading the pod yourself, or a rollback"
        yield Hold(GUARD, why, lifted_by, (WorkloadChanged(template.workload),))


def named_node_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    """The hold on a pod that is wanted elsewhere, though its owner's template names its node."""
    pod = request.pod
    if pod.status.finished or request.motive.is_explicit_wish:
        return
    if node := context.replacement(pod).template.needs.named_node:
        where = f"return to {node}" if node == pod.node else f"go to {node}"
        if node == pod.template.preset_node and not context.cluster.owner_of(pod.template):
            cause, lifted_by = "its owner created it with nodeName", "deleting the pod yourself"
        else:
            cause, lifted_by = "its owner's template sets nodeName", "a pod template without nodeName"
        why = f"{cause}, so its replacement would skip the scheduler and {where}"
        wakes = WorkloadChanged(pod.template.workload), WorkloadWatchChanged()
        yield Hold(GUARD, why, lifted_by, wakes)


def version_change(context: GuardContext, pod: Pod) -> str:
    """In words, the upgrade that evicting the pod would cause. It is empty if there is none."""
    cluster, template = context.cluster, pod.template
    if owner := cluster.owner_of(template):
        if owner.next_revision in ("", template.revision):
            return ""
        return f"it would come back as the revision {owner.next_revision}, as its StatefulSet is OnDelete"
    if not template.system.stable_names or template.owners[0].key != template.workload:
        return ""
    replicas = cluster.replicas(template.workload)
    if replicas and len(replicas.revisions) > 1:
        return "it may come back as another revision, as its owner has several and cannot be read"
    return ""


def order_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    """The holds that come from a StatefulSet starting its pods in order. An unseen one is assumed to."""
    cluster, pod, workload = context.cluster, request.pod, request.pod.template.workload
    if not context.settings.guards.replacement or not pod.template.system.ordered or pod.status.finished:
        return
    owner = cluster.owner_of(pod.template)
    if (owner and owner.parallel) or (request.motive.is_explicit_wish and not pod.status.ready):
        return
    wakes: Wakes = WorkloadChanged(workload), *map(Until, cluster.awaited_pods(workload).values())
    if is_wanted(cluster, pod) and (lower := _lower_pod_down(context, pod)):
        why = f"its StatefulSet would not recreate it while {lower} is down"
        hold = Hold(GUARD, why, "that pod turning ready", wakes, transient=True)
        stalls = stalls_of(cluster, [workload], request.now)
        in_the_way = [each for each in stalls if each.pod and _starts_before(each.pod, pod)]
        yield behind(hold.woken_also_by(FaultChanged(pod.namespace)), in_the_way, 0)
    elif pod.status.ready and _awaits_a_victim(context, pod):
        why = "its StatefulSet would not recreate another pod, which was just evicted, while this one is down"
        yield Hold(GUARD, why, "that pod coming back", wakes, transient=True)


def _starts_before(other: Pod, pod: Pod) -> bool:
    is_lower = (ordinal_of(other.name) or 0) < (ordinal_of(pod.name) or 0)
    return is_lower and other.template.owners[0] == pod.template.owners[0]


def _awaits_a_victim(context: GuardContext, pod: Pod) -> bool:
    """Whether another pod awaits its replacement. A higher one that is overdue may be scaled away."""
    overdue, ordinal = context.state.overdue, ordinal_of(pod.name) or 0
    return any(
        uid != pod.uid and (uid not in overdue or (ordinal_of(overdue[uid]) or 0) < ordinal)
        for uid in context.state.unreplaced[pod.template.workload]
    )


def _lower_pod_down(context: GuardContext, pod: Pod) -> str:
    """The name of a pod with a lower ordinal that is missing, unready or leaving; empty if there is none."""
    cluster, template, ordinal = context.cluster, pod.template, ordinal_of(pod.name)
    if ordinal is None:
        return ""
    question = "lowest down", template.owners[0]
    lowest = cluster.cached(question, lambda: _lowest_down(cluster, template))
    gone = (ordinal_of(name) for name in cluster.awaited_pods(template.workload))
    if not cluster.owner_of(template):
        lowest = min([lowest, *(each for each in gone if each is not None)])
    return f"{template.owners[0].name}-{lowest}" if lowest < ordinal else ""


def _lowest_down(cluster: ClusterView, template: Template) -> float:
    """The lowest ordinal of its StatefulSet that is down; infinite if there is none."""
    members = cluster.replicas_of(cluster.templates.by_owner[template.owners[0]])
    is_up = {
        ordinal: each.status.ready and not each.leaving
        for each in members
        if (ordinal := ordinal_of(each.name)) is not None
    }
    if (owner := cluster.owner_of(template)) or template.system.skips_no_ordinal:
        # Without the owner's record, its ordinals may start anywhere.
        first = owner.first_ordinal if owner else min(is_up, default=0)
        return next(each for each in count(first) if not is_up.get(each))
    return min((each for each, up in is_up.items() if not up), default=math.inf)


def start_holds(context: GuardContext, request: Request) -> Iterator[Hold]:
    """The holds on a ready pod whose replacement would be refused, or could not start."""
    cluster, pod, template = context.cluster, request.pod, request.pod.template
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
    if template.claims and (hold := _shared_disk_hold(context, pod, request.motive)):
        yield hold
    if template.needs.resource_claims and (hold := _shared_claim_hold(context, pod)):
        yield hold


def _priority_classes(cluster: ClusterView, pod: Pod) -> list[str]:
    """The PriorityClasses that the pod's replacement may name."""
    own, owner = pod.template.priority_class, cluster.owner_of(pod.template)
    if not owner or (owner.rolling_out and pod.template.system.revision_label):
        return [own]  # The pod's own ReplicaSet makes the replacement.
    if owner.rolling_out and pod.template.system.stable_names:
        return sorted({own, owner.priority_class})  # Its partition decides.
    return [owner.priority_class]


def _shared_disk_hold(context: GuardContext, pod: Pod, motive: Motive) -> Hold | None:
    """The hold on a pod whose disk another pod keeps on this node, which the scheduler does not know."""
    fit = context.placement.fit(context.replacement(pod))
    disks = DisksAttach(fit.incoming)
    kept = next(((claim, user) for claim, user in disks.kept_by if user.node == pod.node), None)
    if not kept:
        return None
    wakes = list(disks.wakes())
    if motive.is_explicit_wish:  # A restart does no harm if no other node would be picked.
        others = (node for node in context.cluster.nodes.values() if node.name != pod.node)
        if not (stray := next((node for node in others if isinstance(fit.refusal(node), Doubt)), None)):
            return None
        wakes += [AnyNodeChanged(), AnyNamespaceChanged(), PodsOnNodeChanged(stray.name), *fit.all_wakes()]
    claim, user = kept
    keeper = user.name if isinstance(user, Pod) else "another pod's replacement"
    why = (
        f"its replacement could not start elsewhere: {keeper} keeps the ReadWriteOnce claim {claim.name} here"
    )
    return Hold(GUARD, why, "that pod leaving, or a disk of its own", (PodsOnNodeChanged(pod.node), *wakes))


def _shared_claim_hold(context: GuardContext, pod: Pod) -> Hold | None:
    """The hold on a pod whose resource claim other pods keep on nodes that would refuse its replacement."""
    cluster, needs = context.cluster, pod.template.needs
    rules = NodeRules.of(needs, scheduler_of(cluster, needs))
    for claim in Demand(cluster, pod, overlap=False).lasting:
        if not any(not rules.refusal(node) for node in nodes_reached_by(cluster, claim)):
            why = (
                f"its replacement could not start: other pods keep the ResourceClaim {claim.name} "
                "allocated where it is not admitted"
            )
            lifted_by = "deleting all the claim's pods together, or a claim template"
            return Hold(GUARD, why, lifted_by, (DevicesChanged(), AnyNodeChanged()))
    return None
