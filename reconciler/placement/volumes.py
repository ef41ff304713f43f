"""Where a pod's volumes let its replacement run."""

from functools import cached_property

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import ClaimChanged, PeersChanged, VolumeChanged, WakeCondition
from reconciler.model.nodes import ZONE_LABELS, Node
from reconciler.model.objects import Claim, Volume
from reconciler.model.pods import Booking, Pod

WRONG_ZONE = "wrong zone for its volume"
UNKNOWN = "its volume is not known"
DELETED = "its claim is being deleted"
ONE_POD = "its ReadWriteOncePod claim is in use"
ATTACHED_ELSEWHERE = "its ReadWriteOnce disk is kept on another node"
RULES = frozenset([WRONG_ZONE, UNKNOWN, DELETED, ONE_POD, ATTACHED_ELSEWHERE])


class Volumes:
    """The claims of a pod's replacement, and the other pods that use them."""

    def __init__(self, cluster: ClusterView, pod: Pod) -> None:
        self._cluster, self._pod = cluster, pod
        # A replacement gets new ephemeral volumes. A pod that waits for a node must make do with its own.
        own = () if pod.node else (f"{pod.name}-{name}" for name in pod.template.ephemeral_volumes)
        found = [cluster.claims.get((pod.namespace, name)) for name in (*pod.template.claims, *own)]
        self._claims = [claim for claim in found if claim]
        self._volumes: list[Volume | None] = []
        if cluster.knows_volumes:
            self._volumes = [self._volume_of(claim) for claim in self._claims if claim.volume]
            self._volumes += [None] * (len(found) - len(self._claims))

    def refusal(self, node: Node) -> str | None:
        """Why the scheduler would not pick the node."""
        for volume in self._volumes:
            if volume is None:
                return UNKNOWN
            if not _reaches(volume, node):
                return WRONG_ZONE
        return self._refusal_everywhere

    def attaches_to(self, node: Node) -> bool:
        """False if a replacement on this node could not start. The scheduler does not check that."""
        return all(user.node == node.name for _, user in self.kept_by)

    @cached_property
    def kept_by(self) -> list[tuple[Claim, Pod | Booking]]:
        """The disks that attach to one node at a time, each with the pods that keep it on their node."""
        kept: list[tuple[Claim, Pod | Booking]] = []
        for claim in self._claims:
            volume = self._cluster.volumes.get(claim.volume)
            if not claim.one_node or (volume and volume.many_nodes):
                continue
            owner = self._cluster.pod(claim.pod)
            users = [*self._pods_using(claim), *([owner] if owner and self._is_other(owner) else [])]
            # Not every kind of volume enforces its mode. Ready pods on two nodes show that this one does not.
            if len({pod.node for pod in (self._pod, *users) if pod.status.ready}) < 2:
                staying = [pod for pod in users if not pod.leaving]
                ready = [pod for pod in staying if pod.status.ready]
                # If none is ready, any of them may be the one that has the disk.
                keepers: list[Pod | Booking] = [*ready] or [*staying, *self._bookings_using(claim)]
                kept += [(claim, user) for user in keepers]
        return kept

    def conditions(self) -> list[WakeCondition]:
        """The changes that can alter an answer."""
        if not (self._claims or self._volumes):
            return []
        return [VolumeChanged(), ClaimChanged(self._pod.namespace), PeersChanged(self._pod.namespace)]

    @cached_property
    def _refusal_everywhere(self) -> str | None:
        for claim in self._claims:
            if claim.terminating:
                return DELETED
            if claim.one_pod and (self._pods_using(claim) or self._bookings_using(claim)):
                return ONE_POD
        return None

    def _volume_of(self, claim: Claim) -> Volume | None:
        volume = self._cluster.volumes.get(claim.volume)
        # The scheduler reads no zone labels on a pod's own ephemeral volumes.
        return volume._replace(zones=()) if volume and claim.name not in self._pod.template.claims else volume

    def _pods_using(self, claim: Claim) -> list[Pod]:
        pods = self._cluster.pods_of(self._cluster.templates.by_claim[claim.namespace, claim.name])
        return list(filter(self._is_other, pods))

    def _bookings_using(self, claim: Claim) -> list[Booking]:
        bookings = self._cluster.bookings_of(self._cluster.templates.by_claim[claim.namespace, claim.name])
        return [each for each in bookings if each.uid != self._pod.uid]

    def _is_other(self, pod: Pod) -> bool:
        """Whether it is another pod, and has its volumes on some node."""
        return pod.uid != self._pod.uid and bool(pod.node) and not pod.status.finished


def _reaches(volume: Volume, node: Node) -> bool:
    if volume.terms is not None and not any(term.matches(node) for term in volume.terms):
        return False
    labels = node.labels
    if not volume.zones or not any(key in labels for key in ZONE_LABELS):
        return True
    return all(zone.holds(labels.get(zone.key, labels.get(ZONE_LABELS[zone.key]))) for zone in volume.zones)
