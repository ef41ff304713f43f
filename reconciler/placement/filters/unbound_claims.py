"""The rule for claims that have no volume yet, such as those of a replacement's ephemeral volumes."""

from functools import cached_property

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import Node
from reconciler.model.objects import Claim
from reconciler.model.schedulers import VOLUME_BINDING
from reconciler.model.storage import EphemeralVolume, StorageClass
from reconciler.model.versions import Feature
from reconciler.placement.filters.base import cannot_be_judged
from reconciler.placement.filters.volumes import ClaimFilter, reaches
from reconciler.placement.room import Room

UNBOUND = "its claim must be bound first"
MADE_ELSEWHERE = "its volume is being made for another node"
NO_VOLUME = "its StorageClass has no volume for the node"
MAY_MATCH = cannot_be_judged("a free volume may or may not suit its claim")


def class_of(cluster: ClusterView, volume: EphemeralVolume) -> StorageClass | None:
    """The class of the claim that a new pod gets for this volume. Of several defaults, the newest wins."""
    if volume.storage_class is not None:
        return cluster.storage_classes.get(volume.storage_class)
    defaults = (each for each in cluster.storage_classes.values() if each.default)
    return min(defaults, key=lambda each: (-each.created, each.name), default=None)


class UnboundClaims(ClaimFilter):
    """Each unbound claim must wait for its pod, and its class must have a volume for the node.

    `PresentZone` stands in where StorageClasses cannot be read.
    """

    plugins = (VOLUME_BINDING,)

    def unjudgeable(self) -> str | None:
        return self._unjudgeable

    def refusal(self, node: Node, room: Room | None) -> str | None:
        if self._waits_for_binding:
            return UNBOUND
        if self._unjudgeable:
            return cannot_be_judged(self._unjudgeable)
        doubt = None
        for storage_class, selected_node in self._delayed:
            if selected_node and selected_node != node.name:
                return MADE_ELSEWHERE
            if not _provisions(storage_class, node):
                if selected_node or not self._has_free_volume(storage_class, node):
                    return NO_VOLUME
                doubt = MAY_MATCH
        return doubt

    @cached_property
    def _waits_for_binding(self) -> bool:
        """Whether the scheduler refuses every node until something else has bound one of the claims."""
        return any(map(self._is_immediate, self._claims))

    def _is_immediate(self, claim: Claim) -> bool:
        if claim.volume:
            return claim.pending
        if not self.cluster.knows_storage_classes:
            return False
        storage_class = self.cluster.storage_classes.get(claim.storage_class)
        return not (storage_class and storage_class.waits_for_pod)

    @cached_property
    def _delayed(self) -> list[tuple[StorageClass, str]]:
        """The class of each claim that the scheduler binds, and any node that it has selected for it."""
        classes, unbound = self.cluster.storage_classes, [each for each in self._claims if not each.volume]
        wanted = [(classes.get(claim.storage_class), claim.selected_node) for claim in unbound]
        wanted += [(class_of(self.cluster, each), "") for each in self._new_volumes]
        return (
            [(each, node) for each, node in wanted if each and each.waits_for_pod]
            if self.cluster.knows_storage_classes
            else []
        )

    @cached_property
    def _unjudgeable(self) -> str | None:
        if self._waits_for_binding or not self.cluster.knows_storage_classes:
            return None
        doubts = [
            *map(self._doubt_about_new_volume, self._new_volumes),
            *(self._doubt_about_class(each) for each, _ in self._delayed),
        ]
        return next(filter(None, doubts), None)

    def _doubt_about_new_volume(self, volume: EphemeralVolume) -> str | None:
        if not (storage_class := class_of(self.cluster, volume)):
            return f"no StorageClass would make its ephemeral volume {volume.name}"
        if storage_class.waits_for_pod or self._reaches_every_node(volume, storage_class):
            return None
        return f"the StorageClass {storage_class.name} chooses where its ephemeral volume is made"

    def _reaches_every_node(self, volume: EphemeralVolume, storage_class: StorageClass) -> bool:
        """Whether the pod's present volume shows that those of the class have no topology."""
        claim = self.cluster.claims.get((self.pod.namespace, f"{self.pod.name}-{volume.name}"))
        if not claim or claim.storage_class != storage_class.name or not storage_class.driver:
            return False
        present = self.cluster.volumes.get(claim.volume)
        return present is not None and present.terms is None

    def _doubt_about_class(self, storage_class: StorageClass) -> str | None:
        cluster = self.cluster
        if storage_class.driver and not cluster.knows_csi_drivers:
            return "it needs a new volume, and CSIDrivers cannot be read"
        if (driver := cluster.csi_drivers.get(storage_class.driver)) and driver.tracks_capacity:
            return f"it needs a new volume, which depends on the free storage that {driver.name} reports"
        if cluster.has(Feature.FREE_STORAGE_IS_SCORED) and cluster.volumes_offered_in(storage_class.name):
            return f"nodes are scored by the free volumes of the StorageClass {storage_class.name}"
        return None

    def _has_free_volume(self, storage_class: StorageClass, node: Node) -> bool:
        """Whether one may reach the node. Its size, its modes and the claim's selector are not compared."""
        if not self.cluster.knows_volumes:
            return True
        offered = self.cluster.volumes_offered_in(storage_class.name)
        # The scheduler reads no zone labels when it looks for a volume to bind.
        return any(reaches(each._replace(zones=()), node) for each in offered)


def _provisions(storage_class: StorageClass, node: Node) -> bool:
    topologies = storage_class.topologies
    return bool(storage_class.driver) and (not topologies or any(each.matches(node) for each in topologies))
