"""Whether one pod's replacement could land on a node, and if not, which rule refuses."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from reconciler.cluster import topics
from reconciler.cluster.store import Store
from reconciler.cluster.topics import NodeWish, Topic
from reconciler.model.nodes import (
    ZONE_LABELS,
    Node,
    NodeChoice,
    Taint,
    Tolerations,
    blocking_taint,
    tolerates,
)
from reconciler.model.objects import Volume
from reconciler.model.pods import Pod, SchedulingSpec
from reconciler.placement.peers import Peers
from reconciler.placement.room import lacking, too_little

NODE_AFFINITY = "node selector or affinity"
VOLUME_ZONE = "wrong zone for its volume"
VOLUME_UNKNOWN = "its volume is not known"

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class NodeRules(NamedTuple):
    """The rules that depend on the node alone. Many workloads share one set."""

    choice: NodeChoice
    tolerations: Tolerations

    @classmethod
    def of(cls, needs: SchedulingSpec) -> "NodeRules":
        return cls(needs.choice, needs.tolerations)

    def refusal(self, node: Node) -> str:
        if not node.ready:
            return "not ready"
        if node.cordoned and not tolerates(self.tolerations, _CORDON):
            return "cordoned"
        if taint := blocking_taint(self.tolerations, node):
            return f"untolerated taint {taint.key}"
        return "" if self.choice.matches(node) else NODE_AFFINITY


@dataclass(frozen=True, slots=True)
class Room(NodeWish):
    """A wish for a node that has room for such a pod."""

    requests: tuple[tuple[str, int], ...]
    rules: NodeRules

    @classmethod
    def of(cls, needs: SchedulingSpec) -> "Room":
        return cls(tuple(needs.requests.items()), NodeRules.of(needs))

    def granted_by(self, node: Node, taken: dict[str, int]) -> bool:
        for name, amount in self.requests:
            if amount > node.allocatable.get(name, 0) - taken.get(name, 0):
                return False
        return not self.rules.refusal(node)


class Fit:
    """Valid until the store changes. `verdicts` remembers the pod's `NodeRules` by node."""

    def __init__(self, store: Store, pod: Pod, verdicts: dict[str, str]) -> None:
        self._store, self._pod, self._verdicts = store, pod, verdicts
        self._needs = pod.template.needs
        self._rules = NodeRules.of(self._needs)

    @cached_property
    def peers(self) -> Peers:
        return Peers(self._store, self._pod)

    def refusal(self, node: Node) -> str | None:
        verdict = self._verdicts.get(node.name)
        if verdict is None:
            verdict = self._verdicts[node.name] = self._rules.refusal(node)
        if verdict:
            return verdict
        if resource := lacking(self._needs.requests, node, self._store.load(node.name).taken):
            return too_little(resource)
        if self._needs.ports and self._port_clash(node):
            return "host port in use"
        for volume in self._volumes:
            if volume is None:
                return VOLUME_UNKNOWN
            if not _reaches(volume, node):
                return VOLUME_ZONE
        return self.peers.refusal(node)

    def peer_topics(self) -> list[Topic]:
        by_namespace = [topics.about("peers", namespace) for namespace in self.peers.namespaces]
        return [topics.ANY_NODE_CHANGE, topics.ANY_NAMESPACE, *by_namespace]

    def volume_topics(self) -> list[Topic]:
        return (
            [topics.VOLUMES, topics.about("claims", self._pod.namespace)] if self._pod.template.claims else []
        )

    def _port_clash(self, node: Node) -> bool:
        return any(
            ours.clashes(theirs)
            for other in self._store.pods_on(node.name)
            for theirs in other.template.needs.ports
            if not other.status.finished and other.uid != self._pod.uid
            for ours in self._needs.ports
        )

    @cached_property
    def _volumes(self) -> list[Volume | None]:
        store = self._store
        if not store.unavailable.isdisjoint(("PersistentVolumeClaim", "PersistentVolume")):
            return []
        claims = [store.claims.get((self._pod.namespace, name)) for name in self._pod.template.claims]
        return [
            store.volumes.get(claim.volume) if claim else None
            for claim in claims
            if not claim or claim.volume
        ]


def _reaches(volume: Volume, node: Node) -> bool:
    if volume.terms is not None and not any(term.matches(node) for term in volume.terms):
        return False
    labels = node.labels
    if not volume.zones or not any(key in labels for key in ZONE_LABELS):
        return True
    return all(zone.holds(labels.get(zone.key, labels.get(ZONE_LABELS[zone.key]))) for zone in volume.zones)
