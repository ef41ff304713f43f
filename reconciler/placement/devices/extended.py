"""Extended resources that a DeviceClass serves, on the nodes where no device plugin does."""

from dataclasses import replace

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import Node
from reconciler.model.pods import Template
from reconciler.model.versions import Feature


def may_be_claimed(cluster: ClusterView, resource: str, node: Node) -> bool:
    """Whether the scheduler may meet a request for the resource with a claim on the node's devices."""
    if "/" not in resource or node.allocatable.get(resource):
        return False
    if not cluster.has(Feature.CLASSES_SERVE_EXTENDED_RESOURCES):
        return False
    tables = cluster.devices
    return bool(tables.classes.serving(resource) and tables.slices.reaching(node))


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
