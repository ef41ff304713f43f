"""Counts devices for people to read, whether they are claimed or requested as an extended resource.

An extended resource goes by its own name, and a claimed device by its driver's.
"""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from reconciler.cluster.devices import DeviceTables
from reconciler.cluster.store import Store
from reconciler.cluster.view import ClusterView
from reconciler.model.devices import DeviceId
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod, Template
from reconciler.model.quantities import Resources
from reconciler.placement.devices.allocation import TooHard
from reconciler.placement.devices.claims import Use, specs_of, use_of
from reconciler.placement.devices.supply import Selection, Supply

# Some extended resources are listed on every node, and are permits or amounts and not hardware. They have
# one of these prefixes or a larger total than this, and are shown only on a node where a pod requests them.
NOT_HARDWARE = (
    "devices.kubevirt.io/",
    "vpc.amazonaws.com/pod-eni",
    "vpc.amazonaws.com/PrivateIPv4Address",
)
MOST_OF_A_KIND = 999
_ACCELERATOR = re.compile(r"gpu|tpu|npu|mig-|neuron|gaudi|fpga|ascend|accelerator", re.IGNORECASE)


class DeviceCount(NamedTuple):
    """How many of a node's devices of one kind are in use, and how many it has."""

    used: int
    total: int


def is_extended(resource: str) -> bool:
    domain, slash, _ = resource.partition("/")
    return bool(slash) and not f".{domain}".endswith(".kubernetes.io")


def devices_now(store: Store, node: Node) -> dict[str, DeviceCount]:
    """The node's own devices, as the watches show them. Leaving pods still use theirs."""
    load = store.pods.loads.get(node.name)
    counts = _extended(node, load.taken if load else {})
    if own := _own(store.devices, node):
        counts |= _by_driver(own, filter(store.devices.claims.holding, own))
    return counts


def devices_settled(cluster: ClusterView, node: Node) -> dict[str, DeviceCount]:
    """The node's own devices, once leaving pods have gone and booked ones have come."""

    def lasts(device: DeviceId) -> bool:
        return any(use_of(cluster, claim) is Use.LASTING for claim in cluster.devices.claims.holding(device))

    counts = _extended(node, cluster.load(node.name).settled)
    if own := _own(cluster.devices, node):
        booked = devices_taken_by(cluster, node, [each.template for each in cluster.bookings_on(node.name)])
        counts |= _by_driver(own, {*filter(lasts, own), *(own & booked)})
    return counts


def devices_of(cluster: ClusterView, pod: Pod) -> dict[str, int]:
    """The devices that a pod requests as extended resources, and those that its claims have been given."""
    needs, claims = pod.template.needs, cluster.devices.claims
    named = (claims.get((pod.namespace, each.claim)) for each in needs.resource_claims if each.claim)
    held = {
        device
        for claim in (*claims.made_for(pod.uid), *named)
        if claim and claim.allocation
        for device in claim.allocation.devices
    }
    requested = {name: amount for name, amount in needs.requests.items() if is_extended(name)}
    return dict(sorted((requested | Counter(driver for driver, _, _ in held)).items()))


def _extended(node: Node, requested: Resources) -> dict[str, DeviceCount]:
    return {
        name: DeviceCount(requested.get(name, 0), total)
        for name, total in node.allocatable.items()
        if "/" in name and is_extended(name) and (requested.get(name) or is_hardware(name, total))
    }


def is_hardware(resource: str, total: int) -> bool:
    return 0 < total <= MOST_OF_A_KIND and not resource.startswith(NOT_HARDWARE)


def is_accelerator(name: str) -> bool:
    """Whether an extended resource or a driver of this name stands for GPUs or the like."""
    return bool(_ACCELERATOR.search(name))


def _own(tables: DeviceTables, node: Node) -> set[DeviceId]:
    slices = tables.slices.attached_to(node.name)
    return {(each.driver, each.pool, device.name) for each in slices for device in each.devices}


def _by_driver(own: Iterable[DeviceId], used: Iterable[DeviceId]) -> dict[str, DeviceCount]:
    totals, in_use = Counter(driver for driver, _, _ in own), Counter(driver for driver, _, _ in used)
    return {driver: DeviceCount(in_use[driver], totals[driver]) for driver in sorted(totals)}


def devices_taken_by(cluster: ClusterView, node: Node, templates: list[Template]) -> set[DeviceId]:
    """The devices that these pods, which are on their way to the node, will get."""
    booked: set[DeviceId] = set()
    if templates:
        selection = Selection(cluster)
        supply = Supply(selection, node)
        for specs in specs_of(cluster, templates):
            with suppress(TooHard):
                left = (supply.free | supply.soon_free) - booked
                if not selection.problem(specs) and (found := supply.allocate(specs, left)):
                    booked |= found.devices
    return booked
