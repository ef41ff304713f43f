"""The rule that two pods on a node cannot take the same host port."""

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import Node
from reconciler.model.pods import Booking, Pod, Template
from reconciler.model.schedulers import PORTS
from reconciler.placement.filters.base import SpecFilter
from reconciler.placement.room import Room


class HostPorts(SpecFilter):
    """No unfinished pod or booking on the node may have one of the pod's host ports."""

    plugins = (PORTS,)

    @staticmethod
    def applies_to(cluster: ClusterView, pod: Pod) -> bool:
        return bool(pod.template.needs.ports)

    def refusal(self, node: Node, room: Room | None) -> str | None:
        pods = (pod for pod in self.cluster.pods_on(node.name) if not pod.status.finished)
        present: list[Pod | Booking] = [*pods, *self.cluster.bookings_on(node.name)]
        others = [each.template for each in present if self.incoming.overlap or each.uid != self.pod.uid]
        return "host port in use" if self.refuses_beside(others, node) else None

    def wakes(self) -> tuple[()]:
        return ()  # A pod that gives up a port also frees room, which NodeWithRoom waits for.

    def refuses_beside(self, arrivals: list[Template], node: Node) -> bool:
        ports = self.pod.template.needs.ports
        return any(ours.clashes(theirs) for each in arrivals for theirs in each.needs.ports for ours in ports)
