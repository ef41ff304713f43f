"""The rules by which a pod's volumes limit where its replacement can run."""

from collections.abc import Iterable
from functools import cached_property

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import (
    ClaimChanged,
    PeersChanged,
    StorageSetupChanged,
    VolumeChanged,
    WakeCondition,
)
from reconciler.model.nodes import ZONE_LABELS, Node
from reconciler.model.objects import Claim, Volume
from reconciler.model.pods import Booking, Pod
from reconciler.placement.filters.base import Doubt, Incoming, SpecFilter
from reconciler.placement.room import Room

WRONG_ZONE = "wrong zone for its volume"
UNKNOWN = "its volume is not known"
DELETED = "its claim is being deleted"
LOST = "its claim has lost its volume"
NOT_ITS_OWN = "the claim of its ephemeral volume is not its own"
ONE_POD = "its ReadWriteOncePod claim is in use"
ATTACHED_ELSEWHERE = Doubt("its ReadWriteOnce disk is kept on another node")


def claims_of(pod: Pod) -> tuple[str, ...]:
    """The names of the pod's claims, with those of its ephemeral volumes."""
    return *pod.template.claims, *(f"{pod.name}-{each.name}" for each in pod.template.ephemeral_volumes)


class ClaimFilter(SpecFilter):
    """A rule that reads the claims of a pod's replacement, and the other pods that use them."""

    def __init__(self, incoming: Incoming) -> None:
        super().__init__(incoming)
        pod = self.pod
        # A replacement gets new ephemeral volumes. A pod that waits for a node keeps its own.
        self._is_replacement = bool(pod.node) or not pod.name  # One with no name stands for a booking.
        self._new_volumes = pod.template.ephemeral_volumes if self._is_replacement else ()
        self._claim_names = pod.template.claims if self._is_replacement else claims_of(pod)
        found = [self.cluster.claims.get((pod.namespace, name)) for name in self._claim_names]
        self._claims = [claim for claim in found if claim]
        self._lacks_a_claim = None in found

    @staticmethod
    def applies_to(cluster: ClusterView, pod: Pod) -> bool:
        return bool(pod.template.claims or pod.template.ephemeral_volumes)

    @staticmethod
    def cache_key(cluster: ClusterView, pod: Pod) -> str | None:
        """Replicas share no answer, since each is another user of the claims to the rest."""
        return pod.uid if pod.template.has_volumes else None

    def wakes(self) -> Iterable[WakeCondition]:
        namespace = self.pod.namespace
        peers = [PeersChanged(namespace)] if self._claim_names else []
        return VolumeChanged(), ClaimChanged(namespace), StorageSetupChanged(), *peers

    def _pods_using(self, claim: Claim) -> list[Pod]:
        pods = self.cluster.pods_of(self.cluster.templates.by_claim[claim.namespace, claim.name])
        return list(filter(self._is_other, pods))

    def _bookings_using(self, claim: Claim) -> list[Booking]:
        bookings = self.cluster.bookings_of(self.cluster.templates.by_claim[claim.namespace, claim.name])
        return [each for each in bookings if each.uid != self.pod.uid]

    def _is_other(self, pod: Pod) -> bool:
        """Whether it is another pod, and has its volumes on some node."""
        return pod.uid != self.pod.uid and bool(pod.node) and not pod.status.finished


class UsableVolumes(ClaimFilter):
    """Each of the pod's volumes must reach the node, and each claim must be free to use."""

    def refusal(self, node: Node, room: Room | None) -> str | None:
        for volume in self._volumes:
            if volume is None:
                return UNKNOWN
            if not reaches(volume, node):
                return WRONG_ZONE
        return self._refusal_everywhere

    @cached_property
    def _volumes(self) -> list[Volume | None]:
        """The volumes of the bound claims, with None for one that has not been seen."""
        bound = [claim for claim in self._claims if claim.volume and self.cluster.knows_volumes]
        return list(map(self._volume_of, bound))

    @cached_property
    def _refusal_everywhere(self) -> str | None:
        if self._lacks_a_claim and self.cluster.knows_claims:
            return UNKNOWN
        for claim in self._claims:
            if claim.terminating:
                return DELETED
            if claim.lost:
                return LOST
            if claim.name not in self.pod.template.claims and claim.pod != self.pod.uid:
                return NOT_ITS_OWN
            if claim.one_pod and (self._pods_using(claim) or self._bookings_using(claim)):
                return ONE_POD
        return None

    def _volume_of(self, claim: Claim) -> Volume | None:
        volume = self.cluster.volumes.get(claim.volume)
        # The scheduler reads no zone labels on a pod's own ephemeral volumes.
        return volume._replace(zones=()) if volume and claim.name not in self.pod.template.claims else volume


class DisksAttach(ClaimFilter):
    """No other pod may keep one of the pod's disks on another node. The scheduler does not check this."""

    def refusal(self, node: Node, room: Room | None) -> str | None:
        for _, user in self.kept_by:
            if user.node != node.name:
                return ATTACHED_ELSEWHERE
        return None

    @cached_property
    def kept_by(self) -> list[tuple[Claim, Pod | Booking]]:
        """The disks that attach to one node at a time, each with the pods that keep it on their node."""
        kept: list[tuple[Claim, Pod | Booking]] = []
        for claim in self._claims:
            volume = self.cluster.volumes.get(claim.volume)
            if not claim.one_node or (volume and volume.many_nodes):
                continue
            owner = self.cluster.pod(claim.pod)
            users = [*self._pods_using(claim), *([owner] if owner and self._is_other(owner) else [])]
            # Not every kind of volume enforces its mode. Ready pods on two nodes show that this one does not.
            if len({pod.node for pod in (self.pod, *users) if pod.status.ready}) < 2:
                staying = [pod for pod in users if not pod.leaving]
                ready = [pod for pod in staying if pod.status.ready]
                # If none is ready, any of them may be the one that has the disk.
                keepers: list[Pod | Booking] = [*ready] or [*staying, *self._bookings_using(claim)]
                kept += [(claim, user) for user in keepers]
        return kept


def reaches(volume: Volume, node: Node) -> bool:
    if volume.terms is not None and not any(term.matches(node) for term in volume.terms):
        return False
    labels = node.labels
    if not volume.zones or not any(key in labels for key in ZONE_LABELS):
        return True
    return all(zone.holds(labels.get(zone.key, labels.get(ZONE_LABELS[zone.key]))) for zone in volume.zones)
