"""Counts the cluster's free devices of each kind, and finds the largest request that would start."""

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.cluster.view import ClusterView
from reconciler.model.devices import Device, Slice
from reconciler.model.nodes import Node, Taint, Toleration
from reconciler.model.pods import Template
from reconciler.placement.devices.claims import Use, arrivals_on, use_of
from reconciler.placement.devices.usage import devices_taken_by, is_extended, is_hardware
from reconciler.placement.room import Room

# Taints with these prefixes report a node's state. No job is meant to tolerate them.
_STATE_TAINTS = "node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"
_EVERY_POD_NEEDS = {"pods": "pod slot", "cpu": "CPU", "memory": "memory"}


@dataclass
class FreeDevices:
    """The cluster's devices of one kind. Each is in use, free, or unusable."""

    total: int = 0
    used: int = 0
    free: int = 0
    unusable: Counter[str] = field(default_factory=Counter)  # These are counted by reason.
    largest: int = 0  # No node has more free than this.
    node: str | None = None  # This is the first by name that has so many.
    taints: tuple[Taint, ...] = ()  # A pod must tolerate these to start there.


class _Stock(NamedTuple):
    """One node's devices of one kind."""

    room: Room
    total: int
    idle: Counter[str]  # These are counted by why they cannot be given out. The key "" has those that can.
    claimed: bool


def free_devices(cluster: ClusterView, settled: bool = False) -> dict[str, FreeDevices]:
    """Each kind's devices now, or with `settled`, once leaving pods have gone and booked ones have come."""
    stocks: dict[str, list[_Stock]] = {}
    for name, node in sorted(cluster.nodes.items()):
        room = Room.settled(cluster, node) if settled else Room.now(cluster, node)
        nominated = [pod.template for pod in cluster.nominated_to(name) if not cluster.is_expected(pod.uid)]
        for template in nominated:
            room = room.after_adding(template.needs.requests)
        for kind, stock in (*_extended(room), *_claimed(cluster, room, nominated, settled)):
            stocks.setdefault(kind, []).append(stock)
    return {kind: _add_up(cluster, kind, stocks[kind]) for kind in sorted(stocks)}


def _extended(room: Room) -> Iterator[tuple[str, _Stock]]:
    for name, total in room.node.allocatable.items():
        if "/" in name and is_extended(name) and is_hardware(name, total):
            yield name, _Stock(room, total, Counter({"": max(0, room.free(name))}), claimed=False)


def _claimed(
    cluster: ClusterView, room: Room, nominated: list[Template], settled: bool
) -> Iterator[tuple[str, _Stock]]:
    node, claims = room.node, cluster.devices.claims
    if not (slices := cluster.devices.slices.attached_to(node.name)):
        return
    promised = devices_taken_by(cluster, node, [*arrivals_on(cluster, node.name), *nominated])
    totals: Counter[str] = Counter()
    idle: dict[str, Counter[str]] = {each.driver: Counter() for each in slices}
    for each in slices:
        totals[each.driver] += len(each.devices)
        for device in each.devices:
            key = each.driver, each.pool, device.name
            holders = claims.holding(key)
            if settled and holders:
                holders = [claim for claim in holders if use_of(cluster, claim) is Use.LASTING]
            if not holders and key not in promised:
                idle[each.driver][_device_obstacle(cluster, each, device)] += 1
    for driver, total in totals.items():
        if total:
            yield driver, _Stock(room, total, idle[driver], claimed=True)


def _device_obstacle(cluster: ClusterView, of: Slice, device: Device) -> str:
    """Why a device that no claim holds cannot be counted on; empty if it can."""
    tables, pool, key = cluster.devices, (of.driver, of.pool), (of.driver, of.pool, device.name)
    if not tables.claims.available:
        return "ResourceClaims cannot be read"
    if device.taints or any(rule.covers(key) for rule in tables.taint_rules.values()):
        return "the device is tainted"
    if pool in tables.slices.incomplete:
        return "the pool is incomplete"
    if pool in tables.slices.invalid:
        return "the pool names a device twice"
    part = tables.slices.unmodelled.get(pool) or device.unmodelled
    return f"the device cannot be judged, as it has {part}" if part else ""


def _add_up(cluster: ClusterView, kind: str, stocks: list[_Stock]) -> FreeDevices:
    tolerated, found = _tolerated(cluster, kind, stocks), FreeDevices()
    for room, total, idle, _ in stocks:
        found.total += total
        found.used += total - idle.total()
        if obstacle := _node_obstacle(room, tolerated):
            idle = Counter({obstacle: idle.total()})
        found.free += idle[""]
        for why, count in idle.items():
            if why and count:
                found.unusable[why] += count
        if idle[""] > found.largest:
            found.largest, found.node, found.taints = idle[""], room.node.name, _hard_taints(room.node)
    return found


def _node_obstacle(room: Room, tolerated: Set[Taint]) -> str | None:
    """Why the node would start no pod, however few devices it asked for."""
    node = room.node
    if node.is_being_removed:
        return "the node is being removed"
    if not node.ready:
        return "the node is not ready"
    if node.cordoned:
        return "the node is cordoned"
    if taint := next((each for each in _hard_taints(node) if each not in tolerated), None):
        return f"the node has the taint {taint}"
    lacking = (words for resource, words in _EVERY_POD_NEEDS.items() if room.free(resource) <= 0)
    return next((f"the node has no free {words}" for words in lacking), None)


def _tolerated(cluster: ClusterView, kind: str, stocks: list[_Stock]) -> set[Taint]:
    """The taints that keep these nodes for the jobs that want such devices, as against keeping jobs away."""
    nodes_with = Counter(taint for each in stocks for taint in _hard_taints(each.room.node))
    taints = {each for each in nodes_with if not each.key.startswith(_STATE_TAINTS)}
    usual = {
        each
        for each in taints
        if each.key == kind or each.key.endswith("/gpu") or nodes_with[each] == len(stocks)
    }
    if taints == usual:
        return usual
    tolerations = _named_tolerations(cluster, kind, any(each.claimed for each in stocks))
    return usual | {taint for taint in taints if any(each.covers(taint) for each in tolerations)}


def _named_tolerations(cluster: ClusterView, kind: str, claimed: bool) -> set[Toleration]:
    """The tolerations of pods that want such devices. One for every taint says nothing about any."""
    by_namespace = cluster.templates.by_namespace
    needs = (each.needs for namespace in by_namespace for each in by_namespace[namespace])
    wanting = (each for each in needs if (each.has_devices if claimed else kind in each.requests))
    return {toleration for each in wanting for toleration in each.tolerations if toleration.key}


def _hard_taints(node: Node) -> tuple[Taint, ...]:
    return tuple(Taint(*each[:3]) for each in node.taints if each.effect != "PreferNoSchedule")
