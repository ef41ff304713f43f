"""The rule for a pod whose volumes cannot be read: it stays in the zone where they are known to work."""

from collections.abc import Iterable
from functools import cached_property

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import NodeChanged, WakeCondition
from reconciler.model.nodes import ZONE_LABELS, Node
from reconciler.model.pods import Pod
from reconciler.model.schedulers import VOLUME_ZONE
from reconciler.placement.filters.base import Doubt, cannot_be_judged
from reconciler.placement.filters.volumes import ClaimFilter
from reconciler.placement.room import Room

OTHER_ZONE = Doubt("outside its present zone, and its volumes cannot be read")


class PresentZone(ClaimFilter):
    """The node must be in the pod's present zone, if it is not known which nodes its volumes reach."""

    plugins = (VOLUME_ZONE,)
    remedy = "permission to read claims, volumes and StorageClasses"

    @staticmethod
    def applies_to(cluster: ClusterView, pod: Pod) -> bool:
        knows_all = cluster.knows_volumes and cluster.knows_storage_classes
        return ClaimFilter.applies_to(cluster, pod) and not knows_all

    def unjudgeable(self) -> str | None:
        has_no_zone = self._has_unread_volume and self.pod.node not in self.cluster.nodes
        return "its volumes cannot be read" if has_no_zone else None

    def refusal(self, node: Node, room: Room | None) -> str | None:
        if why := self.unjudgeable():
            return cannot_be_judged(why)
        if self._has_unread_volume and _zone_of(node) != _zone_of(self.cluster.nodes[self.pod.node]):
            return OTHER_ZONE
        return None

    def wakes(self) -> Iterable[WakeCondition]:
        return *super().wakes(), NodeChanged(self.pod.node)

    @cached_property
    def _has_unread_volume(self) -> bool:
        cluster = self.cluster
        if self._claim_names and not cluster.knows_claims:
            return True
        if self._new_volumes and not cluster.knows_storage_classes:
            return True
        return not all(
            cluster.knows_volumes if claim.volume else cluster.knows_storage_classes for claim in self._claims
        )


def _zone_of(node: Node) -> dict[str, str]:
    """The node's zone and region, whichever way its labels spell them."""
    return {present: node.labels[key] for key, present in ZONE_LABELS.items() if key in node.labels}
