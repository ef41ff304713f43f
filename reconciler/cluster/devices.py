"""The devices that drivers offer, and the claims on them."""

from collections.abc import Collection

from reconciler.cluster.change_queue import ChangeQueue
from reconciler.cluster.changes import Field
from reconciler.cluster.indexes import Groups
from reconciler.cluster.table import Table
from reconciler.model.devices import (
    ClaimTemplate,
    DeviceClass,
    DeviceId,
    ResourceClaim,
    Slice,
    TaintRule,
    reaches,
)
from reconciler.model.nodes import Node

NamespacedName = tuple[str, str]
PoolId = tuple[str, str]  # It has the driver and the pool's name.


class SliceTable(Table[str, Slice]):
    """The ResourceSlices by name, with an index of those that are of their pool's newest generation."""

    def __init__(self, changes: ChangeQueue) -> None:
        super().__init__(changes, Field.DEVICES)
        self._of_pool: Groups[PoolId, str] = Groups()
        self._current_on: Groups[str, str] = Groups()  # The node "" has those that belong to no one node.
        self.incomplete: set[PoolId] = set()
        self.invalid: set[PoolId] = set()  # Each of these names a device twice.
        self.scattered: set[PoolId] = set()  # The slices of each of these do not all reach the same nodes.
        self.unmodelled: dict[PoolId, str] = {}

    @property
    def has_unattached(self) -> bool:
        """Whether there are devices that belong to no one node."""
        return "" in self._current_on

    def attached_to(self, node: str) -> list[Slice]:
        return [self[name] for name in sorted(self._current_on[node])]

    def reaching(self, node: Node) -> list[Slice]:
        """The slices whose devices a pod on the node can use."""
        unattached = (each for each in self.attached_to("") if reaches(each.terms, node))
        return [*self.attached_to(node.name), *unattached]

    def _reindex(self, key: str, old: Slice | None, new: Slice | None) -> None:
        if old:
            self._of_pool.discard((old.driver, old.pool), key)
            self._current_on.discard(old.node, key)
        if new:
            self._of_pool.add((new.driver, new.pool), key)
        for pool in {(each.driver, each.pool) for each in (old, new) if each}:
            self._reindex_pool(pool)

    def _reindex_pool(self, pool: PoolId) -> None:
        slices = [self[name] for name in self._of_pool[pool]]
        newest = max((each.generation for each in slices), default=0)
        for each in slices:
            update = self._current_on.add if each.generation == newest else self._current_on.discard
            update(each.node, each.name)
        current = [each for each in slices if each.generation == newest]
        names = [device.name for each in current for device in each.devices]
        self.incomplete.discard(pool)
        self.invalid.discard(pool)
        self.scattered.discard(pool)
        self.unmodelled.pop(pool, None)
        if any(each.pool_size != len(current) for each in current):
            self.incomplete.add(pool)
        if len(set(names)) < len(names):
            self.invalid.add(pool)
        if any((each.node, each.terms) != (slices[0].node, slices[0].terms) for each in slices):
            self.scattered.add(pool)
        if fields := [each.unmodelled for each in current if each.unmodelled]:
            self.unmodelled[pool] = min(fields)


class ClassTable(Table[str, DeviceClass]):
    """The DeviceClasses by name."""

    _IMPLICIT = "deviceclass.resource.kubernetes.io/"

    def __init__(self, changes: ChangeQueue) -> None:
        super().__init__(changes, Field.DEVICES)

    def serving(self, resource: str) -> DeviceClass | None:
        """The class whose devices stand in for an extended resource: the newest, then the first by name."""
        if resource.startswith(self._IMPLICIT):
            return self.get(resource.removeprefix(self._IMPLICIT))
        classes = (each for each in self.values() if each.extended_resource == resource)
        return min(classes, key=lambda each: (-each.created, each.name), default=None)


class ResourceClaimTable(Table[NamespacedName, ResourceClaim]):
    """The ResourceClaims by namespace and name, with indexes by device and by pod."""

    def __init__(self, changes: ChangeQueue) -> None:
        super().__init__(changes, Field.RESOURCE_CLAIM)
        # A device has several claims if it is shareable, or while a relist is under way.
        self._by_device: Groups[DeviceId, NamespacedName] = Groups()
        self._by_pod: Groups[str, NamespacedName] = Groups()

    def holding(self, device: DeviceId) -> list[ResourceClaim]:
        return [self[key] for key in self._by_device[device]]

    def made_for(self, uid: str) -> list[ResourceClaim]:
        """The claims that were made for this pod, from templates or for its extended resources."""
        return [self[key] for key in sorted(self._by_pod[uid])]

    def _reindex(self, key: NamespacedName, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        for device in _devices_of(old):
            self._by_device.discard(device, key)
        for device in _devices_of(new):
            self._by_device.add(device, key)
        self._by_pod.move(key, old.pod if old else None, new.pod if new else None)


def _devices_of(claim: ResourceClaim | None) -> Collection[DeviceId]:
    return claim.allocation.devices if claim and claim.allocation else ()


class DeviceTables:
    """A table for each kind of resource.k8s.io."""

    def __init__(self, changes: ChangeQueue) -> None:
        self.slices = SliceTable(changes)
        self.classes = ClassTable(changes)
        self.taint_rules: Table[str, TaintRule] = Table(changes, Field.DEVICES)
        self.claims = ResourceClaimTable(changes)
        self.templates: Table[NamespacedName, ClaimTemplate] = Table(changes, Field.RESOURCE_CLAIM)
