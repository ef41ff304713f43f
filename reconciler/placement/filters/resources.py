"""The rule that a node must have room for a pod's requests."""

from reconciler.model.nodes import Node
from reconciler.model.pods import Template
from reconciler.model.schedulers import RESOURCES
from reconciler.placement.devices.extended import may_be_claimed
from reconciler.placement.filters.base import SpecFilter, cannot_be_judged
from reconciler.placement.room import Room


def too_little(resource: str) -> str:
    return "too many pods" if resource == "pods" else f"too little {resource}"


class EnoughRoom(SpecFilter):
    """The node must have enough left of each resource that the pod requests."""

    plugins = (RESOURCES,)

    def refusal(self, node: Node, room: Room | None) -> str | None:
        resource = (room or Room.now(self.cluster, node)).lacking(self.pod.template.needs.requests)
        if resource and may_be_claimed(self.cluster, resource, node):
            return cannot_be_judged(f"a DeviceClass serves {resource} there")
        return too_little(resource) if resource else None

    def wakes(self) -> tuple[()]:
        return ()  # NodeWithRoom tries the requests on each node that gains room.

    def refuses_beside(self, arrivals: list[Template], node: Node) -> bool:
        room = Room.now(self.cluster, node)
        for template in arrivals:
            room = room.after_adding(template.needs.requests)
        return self.refusal(node, room) is not None

    def is_booked_out(self, node: Node) -> bool:
        requests, booked = self.pod.template.needs.requests, self.cluster.load(node.name).booked
        rooms = Room.now(self.cluster, node), Room.settled(self.cluster, node)
        return any(
            each.lacking(requests) and not each.after_removing(booked).lacking(requests) for each in rooms
        )
