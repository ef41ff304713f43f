"""What the claims of one pod's replacement ask of a node."""

from reconciler.cluster.view import ClusterView
from reconciler.model.devices import ClaimSpec, ResourceClaim
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.model.versions import Feature
from reconciler.placement.devices.claims import (
    Use,
    has_all_claims,
    nodes_of_sharers,
    spec_for_extended,
    use_of,
)
from reconciler.placement.devices.supply import Selection, Supply

MOST_USERS = 256  # A claim can be reserved for no more pods.


class Demand:
    """The claims of a pod's replacement, or of a pod that waits for a node. It is valid for one view."""

    def __init__(self, cluster: ClusterView, pod: Pod, overlap: bool) -> None:
        """With `overlap`, the pod keeps its claims while its replacement is scheduled."""
        self._cluster, self._pod = cluster, pod
        self.leaving = "" if overlap or not pod.node else pod.uid
        self.unjudgeable: str | None = None
        self.refusal: str | None = None  # The scheduler refuses every node for this reason.
        self.specs: list[ClaimSpec] = []  # These must be allocated, on any node.
        self.lasting: list[ResourceClaim] = []  # Other pods keep these allocated.
        # These are allocated now, and will be allocated anew once their pods have gone, unless the
        # replacement has joined them by then.
        self.ending: list[ResourceClaim] = []
        self.booked_on: set[str] = set()  # Another pod will take one of its claims to these nodes.
        self.named: list[tuple[str, str]] = []
        if missing := _unreadable_kind(cluster):
            self.unjudgeable = f"it has resource claims, and {missing} cannot be read"
        else:
            self._add_own_claims()
            for name in dict.fromkeys(
                each.claim for each in pod.template.needs.resource_claims if each.claim
            ):
                self._add_named(name)

    def supply_of(self, selection: Selection, node: Node) -> Supply:
        """The node's devices. Those of the pod's ending claims count as free, as they go back to it."""
        supply = Supply(selection, node, self.leaving)
        own = {device for each in self.ending if each.allocation for device in each.allocation.devices}
        supply.free |= supply.soon_free & own
        supply.soon_free -= own
        return supply

    def ending_away_from(self, node: Node) -> list[ResourceClaim]:
        return [each for each in self.ending if not each.reaches(node)]

    def _add_own_claims(self) -> None:
        pod, needs, tables = self._pod, self._pod.template.needs, self._cluster.devices
        if not all(each.claim or each.template for each in needs.resource_claims):
            self.unjudgeable = "one of its resource claims names neither a claim nor a template"
        named = {each.claim for each in needs.resource_claims}
        own = [each for each in tables.claims.made_for(pod.uid) if each.name not in named]
        has_all = has_all_claims(self._cluster, pod)
        # A pod that waits keeps the claims that were made for it. One with no name stands for a new pod.
        if has_all and pod.name and not pod.node:
            for claim in own:
                self._add(claim)
            return
        if pod.node and not has_all:
            self.unjudgeable = "the claims that were made for it are not known"
        if needs.claimed:
            self.specs.append(spec_for_extended(self._cluster, needs.claimed))
        for name in (each.template for each in needs.resource_claims if each.template):
            if template := tables.templates.get((pod.namespace, name)):
                self.specs.append(template.spec)
            else:
                self.refusal = f"its ResourceClaimTemplate {name} does not exist"

    def _add_named(self, name: str) -> None:
        pod, cluster = self._pod, self._cluster
        self.named.append((pod.namespace, name))
        if not (claim := cluster.devices.claims.get((pod.namespace, name))):
            self.refusal = f"its ResourceClaim {name} does not exist"
        elif pod.node and claim.pod == pod.uid:
            self.refusal = f"its ResourceClaim {name} would be deleted with it"
        elif claim.allocation and use_of(cluster, claim, self.leaving) is Use.LASTING:
            self._add(claim)
        else:
            self.booked_on.update(nodes_of_sharers(cluster, claim, but=pod.uid))
            self._add(claim)

    def _add(self, claim: ResourceClaim) -> None:
        is_full = len(claim.users) + claim.other_users >= MOST_USERS and self._pod.uid not in claim.users
        if claim.terminating:
            self.refusal = f"its ResourceClaim {claim.name} is being deleted"
        elif is_full:
            self.refusal = f"its ResourceClaim {claim.name} has {MOST_USERS} users"
        elif not claim.allocation:
            self.specs.append(claim.spec)
        elif use_of(self._cluster, claim, self.leaving) is Use.LASTING:
            self.lasting.append(claim)
        else:
            self.ending.append(claim)
            self.specs.append(claim.spec)


def _unreadable_kind(cluster: ClusterView) -> str | None:
    tables = cluster.devices
    kinds = {
        "ResourceSlices": tables.slices.available,
        "DeviceClasses": tables.classes.available,
        "ResourceClaims": tables.claims.available,
        "ResourceClaimTemplates": tables.templates.available,
        "DeviceTaintRules": tables.taint_rules.available or not cluster.has(Feature.DEVICE_TAINT_RULES),
    }
    return next((name for name, available in kinds.items() if not available), None)
