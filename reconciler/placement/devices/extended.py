"""Extended resources that a DeviceClass serves, on the nodes where no device plugin does."""

from dataclasses import replace

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import Node
from reconciler.model.pods import Template
from reconciler.model.versions import Feature


def is_served_by_class(cluster: ClusterView, resource: str) -> bool:
    is_possible = "/" in resource and cluster.has(Feature.CLASSES_SERVE_EXTENDED_RESOURCES)
    return is_possible and cluster.devices.classes.serving(resource) is not None


def may_be_claimed(cluster: ClusterView, resource: str, node: Node) -> bool:
    """Whether the scheduler may meet a request for the resource with a claim on the node's devices."""
    if node.allocatable.get(resource) or not is_served_by_class(cluster, resource):
        return False
    return bool(cluster.devices.slices.reaching(node))


def as_claimed_on(cluster: ClusterView, template: Template, node: Node) -> Template:
    """The template as the scheduler reads it for this node, with a claim in place of such requests."""
    needs = template.needs
    claimed = {name: each for name, each in needs.requests.items() if may_be_claimed(cluster, name, node)}
    if not claimed:
        return template
    requests = {name: each for name, each in needs.requests.items() if name not in claimed}
    return replace(
        template, needs=replace(needs, requests=requests, claimed=(*needs.claimed, *claimed.items()))
    )
