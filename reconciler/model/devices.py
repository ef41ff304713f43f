"""Records of dynamic resource allocation: the devices that drivers offer, and the claims that pods make."""

from typing import NamedTuple

from reconciler.model.device_traits import Traits
from reconciler.model.nodes import Node, NodeTerm, Taint, Tolerations

DeviceId = tuple[str, str, str]  # It has the driver, the pool and the device's name.
ALL = 0  # As a request's amount, this asks for every device of the node that its selectors match.
LIST_ATTRIBUTE = "a list as an attribute"  # Selectors do not see it here, so their verdict may be wrong.


def reaches(terms: tuple[NodeTerm, ...] | None, node: Node) -> bool:
    """Whether the node selector of a slice or an allocation covers the node. None covers every node."""
    return terms is None or any(term.matches(node) for term in terms)


class Device(NamedTuple):
    """One device of a ResourceSlice."""

    name: str
    traits: Traits
    taints: tuple[Taint, ...] = ()  # These are the ones that block an allocation.
    unmodelled: str = ""  # This names what it has that we do not model.


class Slice(NamedTuple):
    """A ResourceSlice: some of the devices of one driver's pool."""

    name: str
    driver: str
    pool: str
    generation: int
    pool_size: int  # The pool has this many slices in this generation.
    node: str  # It is empty if the devices are attached to no one node.
    terms: tuple[NodeTerm, ...] | None  # Without a node, these select the nodes that can reach them.
    devices: tuple[Device, ...]
    unmodelled: str = ""  # This names what it has that we do not model, and applies to its whole pool.


class DeviceClass(NamedTuple):
    """A DeviceClass, reduced to its selectors."""

    name: str
    selectors: tuple[str, ...]
    extended_resource: str = ""
    created: float = 0.0
    unmodelled: str = ""


class TaintRule(NamedTuple):
    """A DeviceTaintRule whose taint blocks an allocation."""

    name: str
    selector: DeviceId  # An empty part matches any.
    taint: Taint

    def covers(self, device: DeviceId) -> bool:
        return all(wanted in ("", part) for wanted, part in zip(self.selector, device, strict=True))


class DeviceRequest(NamedTuple):
    """A request for some devices of one class."""

    name: str  # An entry of firstAvailable is named "request/entry".
    device_class: str
    amount: int = 1
    selectors: tuple[str, ...] = ()
    tolerations: Tolerations = ()


class MatchAttribute(NamedTuple):
    """A constraint that the devices of some requests have the same value of an attribute."""

    attribute: str
    requests: tuple[str, ...]  # If it is empty, the constraint covers every request of the claim.

    def covers(self, request: DeviceRequest) -> bool:
        return not self.requests or not {request.name, request.name.partition("/")[0]}.isdisjoint(
            self.requests
        )


class ClaimSpec(NamedTuple):
    """What a claim asks for."""

    requests: tuple[tuple[DeviceRequest, ...], ...]  # Each has its choices, the preferred one first.
    constraints: tuple[MatchAttribute, ...] = ()
    unmodelled: str = ""  # This names what it asks for that we do not model.


class ClaimTemplate(NamedTuple):
    """A ResourceClaimTemplate."""

    namespace: str
    name: str
    spec: ClaimSpec


class Allocation(NamedTuple):
    """The devices that a claim has been given, and the nodes on which they can be used."""

    devices: tuple[DeviceId, ...]  # Those that it has only admin access to are left out, as they stay free.
    terms: tuple[NodeTerm, ...] | None


class ResourceClaim(NamedTuple):
    """A ResourceClaim."""

    namespace: str
    name: str
    spec: ClaimSpec
    allocation: Allocation | None = None
    users: tuple[str, ...] = ()  # These are the UIDs of the pods that it is reserved for.
    other_users: int = 0  # It is also reserved for this many objects that are no pods.
    pod: str = ""  # This is the UID of the pod that it was made for, and will be deleted with.
    terminating: bool = False

    def reaches(self, node: Node) -> bool:
        """Whether it is allocated, and a pod on the node can use its devices."""
        return self.allocation is not None and reaches(self.allocation.terms, node)


class PodClaim(NamedTuple):
    """An entry of a pod's `resourceClaims`. It names either a claim or a template."""

    claim: str
    template: str
