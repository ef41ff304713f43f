"""Counts devices for people to read, whether they are claimed or requested as an extended resource.

An extended resource goes by its own name, and a claimed device by its driver's.
"""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from reconciler.cluster.view import ClusterView
from reconciler.model.devices import DeviceId
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.placement.devices.allocation import TooHard
from reconciler.placement.devices.claims import Use, specs_of, use_of
from reconciler.placement.devices.supply import Selection, Supply


class DeviceCount(NamedTuple):
    """How many of a node's devices of one kind are in use, and how many it has."""

    used: int
    total: int


def is_extended(resource: str) -> bool:
    domain, slash, _ = resource.partition("/")
    return bool(slash) and not f".{domain}".endswith(".kubernetes.io")


def devices_on(cluster: ClusterView, node: Node, settled: bool = False) -> dict[str, DeviceCount]:
    """The node's own devices. With `settled`, once leaving pods have gone and booked ones have come."""
    load = cluster.load(node.name)
    taken = load.settled if settled else load.taken
    counts = {
        name: DeviceCount(taken.get(name, 0), total)
        for name, total in node.allocatable.items()
        if total and is_extended(name)
    }
    slices, holding = cluster.devices.slices.attached_to(node.name), cluster.devices.claims.holding
    own = {(each.driver, each.pool, device.name) for each in slices for device in each.devices}
    used = {
        device
        for device in own
        if any(not settled or use_of(cluster, claim) is Use.LASTING for claim in holding(device))
    }
    if own and settled:
        used |= own & _booked(cluster, node)
    totals, in_use = Counter(driver for driver, _, _ in own), Counter(driver for driver, _, _ in used)
    counts |= {driver: DeviceCount(in_use[driver], total) for driver, total in totals.items()}
    return dict(sorted(counts.items()))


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


def _booked(cluster: ClusterView, node: Node) -> set[DeviceId]:
    """The devices that the replacements on their way to the node will get."""
    booked: set[DeviceId] = set()
    if templates := [each.template for each in cluster.bookings_on(node.name)]:
        selection = Selection(cluster)
        supply = Supply(selection, node)
        for specs in specs_of(cluster, templates):
            with suppress(TooHard):
                left = (supply.free | supply.soon_free) - booked
                if not selection.problem(specs) and (found := supply.allocate(specs, left)):
                    booked |= found.devices
    return booked
