"""The rules by which the disks that a node already has keep a pod off it."""

from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import DisksChanged, StorageSetupChanged, WakeCondition
from reconciler.model.nodes import Node
from reconciler.model.pods import Booking, Pod, Template
from reconciler.model.schedulers import ATTACH_LIMITS, VOLUME_RESTRICTIONS
from reconciler.model.storage import Disk, StorageClass
from reconciler.model.versions import Feature
from reconciler.placement.filters.base import Doubt, SpecFilter, cannot_be_judged
from reconciler.placement.filters.unbound_claims import class_of
from reconciler.placement.filters.volumes import ClaimFilter, claims_of
from reconciler.placement.room import Room

AT_LIMIT = "at its attach limit"
NO_DRIVER = "without its volume's CSI driver"
LEAVES_WITH_DISK = Doubt("over its attach limit, with the disk kept only by a pod that is leaving")
CANNOT_MOUNT = Doubt(NO_DRIVER)
INLINE_DISK_IN_USE = Doubt("another pod on it has its inline disk")
_ANY_DRIVER = "*"  # A disk has this if its driver cannot be read. It then counts against every limit.


class InlineDisks(SpecFilter):
    """No other pod on the node may name one of the pod's inline disks. Some kinds allow it, if read-only."""

    plugins = (VOLUME_RESTRICTIONS,)

    @staticmethod
    def applies_to(cluster: ClusterView, pod: Pod) -> bool:
        return bool(pod.template.inline_disks)

    def refusal(self, node: Node, room: Room | None) -> str | None:
        pods = (pod for pod in self.cluster.pods_on(node.name) if not pod.status.finished)
        present: list[Pod | Booking] = [*pods, *self.cluster.bookings_on(node.name)]
        others = [each.template for each in present if each.uid != self.pod.uid]
        return INLINE_DISK_IN_USE if self.refuses_beside(others, node) else None

    def wakes(self) -> tuple[()]:
        return ()  # A pod that gives up a disk also frees room, which NodeWithRoom waits for.

    def refuses_beside(self, arrivals: list[Template], node: Node) -> bool:
        return any(disk in self.pod.template.inline_disks for each in arrivals for disk in each.inline_disks)


class AttachLimits(ClaimFilter):
    """Each CSI driver on the node must be able to attach the pod's disks beside those that it has."""

    plugins = (ATTACH_LIMITS,)
    is_supply = True
    remedy = "permission to read CSINodes and PersistentVolumes"

    @staticmethod
    def applies_to(cluster: ClusterView, pod: Pod) -> bool:
        return pod.template.has_volumes

    def unjudgeable(self) -> str | None:
        if self.cluster.knows_csi_nodes or not self._disks:
            return None
        return f"it {'has' if self._drivers else 'may have'} a CSI volume, and CSINodes cannot be read"

    def refusal(self, node: Node, room: Room | None) -> str | None:
        if why := self.unjudgeable():
            return cannot_be_judged(why)
        if not self._disks:
            return None
        if (csi_node := self.cluster.csi_nodes.get(node.name)) and csi_node.unreadable:
            return cannot_be_judged("the node's CSINode cannot be understood")
        reasons = list(
            filter(None, (self._missing_driver(node), self._over_limit(node, self._booked_on(node))))
        )
        return min(reasons, key=lambda each: isinstance(each, Doubt), default=None)

    def wakes(self) -> Iterable[WakeCondition]:
        return (DisksChanged(), StorageSetupChanged()) if self._disks else ()

    def refuses_beside(self, arrivals: list[Template], node: Node) -> bool:
        arriving = self._booked_on(node)
        for place, template in enumerate(arrivals):
            arriving.update(_disks_of_new_pod(self.cluster, template, place))
        return self._over_limit(node, arriving) is not None

    def is_booked_out(self, node: Node) -> bool:
        unbooked = self._over_limit(node, set())
        may_attach = not unbooked or isinstance(unbooked, Doubt)
        return may_attach and bool(self._over_limit(node, self._booked_on(node)))

    @cached_property
    def _disks(self) -> set[Disk]:
        if self._is_replacement:
            return set(_disks_of_new_pod(self.cluster, self.pod.template, self.pod.uid))
        return set(_disks_of(self.cluster, self.pod))

    @cached_property
    def _drivers(self) -> set[str]:
        """The drivers that the pod is known to need. Its present ephemeral volumes can tell of the next."""
        disks = self._disks
        if any(each.driver == _ANY_DRIVER for each in disks):
            disks = disks.union(_disks_of(self.cluster, self.pod))
        return {each.driver for each in disks} - {_ANY_DRIVER}

    def _limits(self, node: Node) -> tuple[tuple[str, int | None], ...]:
        csi_node = self.cluster.csi_nodes.get(node.name)
        return csi_node.limits if csi_node else ()

    def _missing_driver(self, node: Node) -> str | None:
        cluster = self.cluster
        if not (missing := self._drivers.difference(driver for driver, _ in self._limits(node))):
            return None
        if cluster.has(Feature.MISSING_DRIVER_BARS_NODE):
            if not cluster.knows_csi_drivers:
                return CANNOT_MOUNT
            if any(each and each.must_be_on_node for each in map(cluster.csi_drivers.get, missing)):
                return NO_DRIVER
        # The scheduler takes such a node, but the pod would not start on it.
        home = cluster.csi_nodes.get(self.pod.node)
        is_needed = home and any(driver in missing for driver, _ in home.limits)
        return CANNOT_MOUNT if is_needed and node.name in cluster.csi_nodes else None

    def _over_limit(self, node: Node, arriving: set[Disk]) -> str | None:
        """The refusal, if some driver would have too many disks. It is a Doubt if time alone may end it."""
        # Counting takes long, and most nodes are far from their limits.
        most = self.cluster.most_disks_on(node.name) + len(arriving) + len(self._disks)
        limits = [
            (driver, limit)
            for driver, limit in self._limits(node)
            if limit is not None
            and (most > limit or not self.cluster.knows_attachments)
            and _count(self._disks, driver, _ANY_DRIVER)
        ]
        if not limits:
            return None
        staying, leaving = self._used_on(node)
        staying |= arriving
        in_use = staying | leaving
        # As in the scheduler, one of the pod's disks that is still attached here counts twice.
        present, new = in_use | self._attached_to(node), self._disks - in_use
        doubt = None
        for driver, limit in limits:
            later = _count(self._disks - staying, driver)
            stays_full = later and _count(staying, driver) + later > limit
            if not (wanted := _count(new, driver, _ANY_DRIVER)):
                if stays_full:
                    doubt = LEAVES_WITH_DISK
            elif stays_full:
                return AT_LIMIT
            elif not self.cluster.knows_attachments:
                doubt = cannot_be_judged("the node has an attach limit, and VolumeAttachments cannot be read")
            elif _count(present, driver, _ANY_DRIVER) + wanted > limit:
                doubt = Doubt(AT_LIMIT)
        return doubt

    def _used_on(self, node: Node) -> tuple[set[Disk], set[Disk]]:
        """The disks of the node's pods that stay, and of those that are leaving."""
        staying, leaving = set[Disk](), set[Disk]()
        for pod in self.cluster.pods_on(node.name):
            if pod.template.has_volumes and not pod.status.finished and not self._has_exited(pod):
                (leaving if pod.leaving else staying).update(_disks_of(self.cluster, pod))
        return staying, leaving

    def _has_exited(self, pod: Pod) -> bool:
        """Whether it is the pod that is being replaced, and will have gone by then."""
        return pod.uid == self.pod.uid and not self.incoming.overlap

    def _booked_on(self, node: Node) -> set[Disk]:
        return {
            disk
            for booking in self.cluster.bookings_on(node.name)
            if booking.uid != self.pod.uid
            for disk in _disks_of_new_pod(self.cluster, booking.template, booking.uid)
        }

    def _attached_to(self, node: Node) -> set[Disk]:
        """The disks of the node's VolumeAttachments. A pod that is supposed to have gone takes its own."""
        cluster, attached = self.cluster, set()
        for attachment in cluster.attachments_on(node.name):
            volume = cluster.volumes.get(attachment.volume)
            if volume and volume.disk and not volume.in_tree:  # The scheduler skips in-tree ones here.
                attached.add(Disk(attachment.driver, volume.disk.handle))
        gone = cluster.pods_supposed_gone(node.name)
        if node.name == self.pod.node and self._has_exited(self.pod):
            gone.append(self.pod)
        return attached.difference(*(_disks_of(cluster, pod) for pod in gone))


def _count(disks: set[Disk], *drivers: str) -> int:
    return sum(each.driver in drivers for each in disks)


def _disks_of(cluster: ClusterView, pod: Pod) -> Iterator[Disk]:
    yield from pod.template.inline_disks
    yield from _claimed_disks(cluster, pod.namespace, claims_of(pod))
    for volume in pod.template.ephemeral_volumes if cluster.knows_claims else ():
        if (
            key := (pod.namespace, f"{pod.name}-{volume.name}")
        ) not in cluster.claims:  # Its watch is behind.
            yield from _disk_to_be_made(cluster, class_of(cluster, volume), key)


def _disks_of_new_pod(cluster: ClusterView, template: Template, identity: Hashable) -> Iterator[Disk]:
    """The disks of a pod that has yet to be created. `identity` tells its ephemeral ones from others'."""
    yield from template.inline_disks
    yield from _claimed_disks(cluster, template.namespace, template.claims)
    for volume in template.ephemeral_volumes:
        yield from _disk_to_be_made(cluster, class_of(cluster, volume), (identity, volume))


def _claimed_disks(cluster: ClusterView, namespace: str, names: Iterable[str]) -> Iterator[Disk]:
    for name in names:
        claim = cluster.claims.get(key := (namespace, name))
        if claim and (volume := cluster.volumes.get(claim.volume)):
            if volume.disk:
                yield volume.disk
        elif not cluster.knows_claims or (claim and claim.volume and not cluster.knows_volumes):
            yield Disk(_ANY_DRIVER, hash(key))
        elif claim:
            yield from _disk_to_be_made(cluster, cluster.storage_classes.get(claim.storage_class), key)


def _disk_to_be_made(cluster: ClusterView, storage_class: StorageClass | None, key: Hashable) -> list[Disk]:
    if not cluster.knows_storage_classes:
        return [Disk(_ANY_DRIVER, hash(key))]
    return [Disk(storage_class.driver, hash(key))] if storage_class and storage_class.driver else []
