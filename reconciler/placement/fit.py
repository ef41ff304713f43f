"""Whether one pod's replacement could land on a node, and if not, which rule refuses."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import (
    AnyNamespaceChanged,
    AnyNodeChanged,
    NodePredicate,
    PeersChanged,
    WakeCondition,
)
from reconciler.model.nodes import (
    Node,
    NodeChoice,
    Taint,
    Tolerations,
    blocking_taint,
    tolerates,
)
from reconciler.model.pods import Booking, Pod, SchedulingSpec
from reconciler.placement.peers import Peers
from reconciler.placement.room import Room, too_little
from reconciler.placement.volumes import ATTACHED_ELSEWHERE, Volumes

NODE_AFFINITY = "node selector or affinity"
NOMINATED = "kept for a nominated pod"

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
class NodeWithRoom(NodePredicate):
    """A node that has room for such a pod, and whose own rules admit it."""

    cluster: ClusterView
    requests: tuple[tuple[str, int], ...]
    rules: NodeRules

    @classmethod
    def of(cls, cluster: ClusterView, needs: SchedulingSpec) -> "NodeWithRoom":
        return cls(cluster, tuple(needs.requests.items()), NodeRules.of(needs))

    def matches(self, node: Node) -> bool:
        return not Room.now(self.cluster, node).lacking(dict(self.requests)) and not self.rules.refusal(node)


class Fit:
    """The scheduler's filters for one pod's replacement.

    It is valid until the view changes. `verdicts` remembers the pod's `NodeRules` by node. With `overlap`,
    the pod still runs when its replacement is scheduled.
    """

    def __init__(
        self, cluster: ClusterView, pod: Pod, verdicts: dict[str, str], overlap: bool = False
    ) -> None:
        self._cluster, self._pod, self._verdicts, self._overlap = cluster, pod, verdicts, overlap
        self._needs = pod.template.needs
        self._rules = NodeRules.of(self._needs)
        self._mounts = bool(pod.template.claims or pod.template.ephemeral_volumes)

    @cached_property
    def volumes(self) -> Volumes:
        return Volumes(self._cluster, self._pod)

    @cached_property
    def peers(self) -> Peers:
        return Peers(self._cluster, self._pod, self._overlap)

    def refusal(self, node: Node, room: Room | None = None) -> str | None:
        """Why the pod cannot land on the node. `room` stands in for the room that the node has now."""
        verdict = self._verdicts.get(node.name)
        if verdict is None:
            verdict = self._verdicts[node.name] = self._rules.refusal(node)
        if verdict:
            return verdict
        if resource := (room or Room.now(self._cluster, node)).lacking(self._needs.requests):
            return too_little(resource)
        if self._needs.ports and self._port_clash(node):
            return "host port in use"
        if (nominated := self._cluster.nominated_to(node.name)) and self._kept_for(nominated, node):
            return NOMINATED
        if not self._mounts:
            return self.peers.refusal(node)
        # The last rule is not the scheduler's, so a node that only it refuses may well be picked.
        return (
            self.volumes.refusal(node)
            or self.peers.refusal(node)
            or (None if self.volumes.attaches_to(node) else ATTACHED_ELSEWHERE)
        )

    def peer_conditions(self) -> list[WakeCondition]:
        by_namespace = [PeersChanged(namespace) for namespace in self.peers.namespaces]
        return [AnyNodeChanged(), AnyNamespaceChanged(), *by_namespace]

    def volume_conditions(self) -> list[WakeCondition]:
        return self.volumes.conditions() if self._mounts else []

    def _kept_for(self, nominated: list[Pod], node: Node) -> bool:
        """Whether it would not fit if the nominated pods of its priority or higher were there already."""
        uid, priority = self._pod.uid, self._pod.template.priority or 0
        ahead = [
            pod.template for pod in nominated if pod.uid != uid and (pod.template.priority or 0) >= priority
        ]
        room = Room.now(self._cluster, node)
        for template in ahead:
            room = room.after_adding(template.needs.requests)
        ports = (port for template in ahead for port in template.needs.ports)
        return bool(
            room.lacking(self._needs.requests)
            or any(ours.clashes(theirs) for theirs in ports for ours in self._needs.ports)
            or self.peers.barred_by(ahead, node)
        )

    def _port_clash(self, node: Node) -> bool:
        pods = (pod for pod in self._cluster.pods_on(node.name) if not pod.status.finished)
        others: list[Pod | Booking] = [*pods, *self._cluster.bookings_on(node.name)]
        return any(
            ours.clashes(theirs)
            for other in others
            for theirs in other.template.needs.ports
            if self._overlap or other.uid != self._pod.uid
            for ours in self._needs.ports
        )
