"""Which claims keep their devices, and which devices the pods that are on their way will ask for."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto

from reconciler.cluster.pods import waits
from reconciler.cluster.view import ClusterView
from reconciler.model.devices import ClaimSpec, DeviceRequest, ResourceClaim
from reconciler.model.nodes import Node, NodeChoice
from reconciler.model.pods import Booking, Pod, Template

MOST_CLAIMS = 16
_TOO_MANY = ClaimSpec((), unmodelled=f"over {MOST_CLAIMS} claims beside it")
_UNKNOWN = ClaimSpec((), unmodelled="a claim that is not known")


class Use(Enum):
    """How long an allocated claim will keep its devices."""

    ENDED = auto()  # All its pods have exited, as a simulation supposes.
    ENDING = auto()  # All its pods are leaving, or have gone without the claim showing it yet.
    LASTING = auto()


def use_of(cluster: ClusterView, claim: ResourceClaim, leaving: str = "") -> Use:
    """`leaving` is the UID of one more pod that counts as leaving."""
    if claim.other_users:
        return Use.LASTING
    for uid in claim.users:
        if uid != leaving and (pod := cluster.pod(uid)) and not (pod.leaving or pod.status.finished):
            return Use.LASTING
    return Use.ENDED if claim.users and all(map(cluster.is_supposed_gone, claim.users)) else Use.ENDING


def nodes_reached_by(cluster: ClusterView, claim: ResourceClaim) -> Iterable[Node]:
    return cluster.node_index.matching(NodeChoice(terms=claim.allocation.terms)) if claim.allocation else ()


def spec_for_extended(cluster: ClusterView, resources: Iterable[tuple[str, int]]) -> ClaimSpec:
    """The claim that the scheduler makes for these amounts of extended resources."""
    requests = []
    for name, amount in resources:
        if not (served_by := cluster.devices.classes.serving(name)):
            return ClaimSpec((), unmodelled=f"{name}, which no DeviceClass serves")
        requests.append((DeviceRequest(name, served_by.name, amount),))
    return ClaimSpec(tuple(requests))


def claims_made_per_pod(template: Template) -> int:
    needs = template.needs
    return sum(1 for each in needs.resource_claims if each.template) + (1 if needs.claimed else 0)


def has_all_claims(cluster: ClusterView, pod: Pod) -> bool:
    """Whether all the claims that were made for the pod are known. Its replacement may get more."""
    real = cluster.pod(pod.uid) or pod
    return len(cluster.devices.claims.made_for(pod.uid)) >= claims_made_per_pod(real.template)


def nodes_of_sharers(cluster: ClusterView, claim: ResourceClaim, but: str) -> set[str]:
    """The nodes of the bookings and staying pods that name the claim, whether or not it shows them yet."""
    templates = [
        template
        for template in cluster.templates.by_namespace[claim.namespace]
        if any(each.claim == claim.name for each in template.needs.resource_claims)
    ]
    staying = (pod for pod in cluster.pods_of(templates) if not (pod.leaving or pod.status.finished))
    sharers: list[Pod | Booking] = [*staying, *cluster.bookings_of(templates)]
    return {each.node for each in sharers if each.uid != but} - {""}


def lacks_allocation(cluster: ClusterView, pod: Pod) -> bool:
    """Whether a pod has a node, though not all its claims show their devices: their watch may be behind."""
    template, claims = pod.template, cluster.devices.claims
    named = (claims.get((pod.namespace, each.claim)) for each in template.needs.resource_claims if each.claim)
    own = [each for each in claims.made_for(pod.uid) if each.allocation]
    return len(own) < claims_made_per_pod(template) or not all(
        each and pod.uid in each.users for each in named
    )


def arrivals_on(cluster: ClusterView, node: str, but: str = "") -> list[Template]:
    """The pods that will take devices on the node, or have done so unseen. `but` is a UID to skip."""
    booked = [each.template for each in cluster.bookings_on(node) if each.uid != but]
    bound = [
        pod.template
        for pod in cluster.pods_on(node)
        if pod.template.needs.has_devices
        and not (pod.uid == but or pod.leaving or pod.status.finished)
        and lacks_allocation(cluster, pod)
    ]
    return [*bound, *(each for each in booked if each.needs.has_devices)]


def unplaced_beyond(cluster: ClusterView, node: str, but: str) -> list[Template]:
    """The pods with claims that wait for a node, or are booked on another. `but` is a UID to skip."""
    waiting = (pod for pod in cluster.pods_on("") if waits(pod))
    others: list[Pod | Booking] = [*waiting, *(each for each in cluster.bookings if each.node != node)]
    return list(
        {each.template: None for each in others if each.uid != but and each.template.needs.has_devices}
    )


def specs_of(
    cluster: ClusterView, templates: Iterable[Template], settled: Iterable[tuple[str, str]] = ()
) -> Iterator[list[ClaimSpec]]:
    """The claims that must be allocated for each of these pods. Those in `settled` are counted elsewhere."""
    tables, seen = cluster.devices, set(settled)
    for template in templates:
        if len(template.needs.resource_claims) > MOST_CLAIMS:
            yield [_TOO_MANY]
            continue
        specs = [spec_for_extended(cluster, template.needs.claimed)] if template.needs.claimed else []
        for each in template.needs.resource_claims:
            if each.template:
                made_from = tables.templates.get((template.namespace, each.template))
                specs.append(made_from.spec if made_from else _UNKNOWN)
            elif (key := (template.namespace, each.claim)) not in seen:
                seen.add(key)
                if not (claim := tables.claims.get(key)):
                    specs.append(_UNKNOWN)
                elif not claim.allocation or use_of(cluster, claim) is not Use.LASTING:
                    specs.append(claim.spec)
        yield specs
