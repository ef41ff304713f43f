"""The new nodes that cannot take pods yet, and whether one of them is on its way for a pending pod."""

import re
from dataclasses import replace

from reconciler.cluster.view import ClusterView
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.placement.devices.usage import is_extended
from reconciler.placement.fit import Fit

BOOTS_WITHIN = 900.0  # The autoscalers give up on a node after about this long.
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
# Kubernetes, the autoscalers and the agents of networks and drivers take such taints off once they are ready.
_STARTUP_TAINT = re.compile(
    r"not-?ready|uninitialized|unregistered|network-unavailable|startup|ignore-taint|^readiness\.k8s\.io/"
)
# The clouds put such a label on a node with GPUs before any driver runs there.
_DEVICE_LABEL = re.compile(r"accelerator|gpu", re.IGNORECASE)


class BootingNodes:
    """The nodes that have joined lately. It is valid until the view changes."""

    def __init__(self, cluster: ClusterView, now: float) -> None:
        self._cluster = cluster
        self.nodes = [
            node
            for node in cluster.nodes.values()
            if now < node.created + BOOTS_WITHIN and not (node.cordoned or node.unreadable)
        ]

    def node_for(self, pod: Pod) -> Node | None:
        """One that would take the pod once it has started. Call it only if no node takes the pod now."""
        for node in filter(lambda each: each.name in self._cluster.nodes, self.nodes):
            taints = tuple(each for each in node.taints if not _STARTUP_TAINT.search(each.key))
            started, asking = (
                node._replace(ready=True, taints=taints),
                self._without_awaited_devices(pod, node),
            )
            if (started != node or asking is not pod) and Fit(self._cluster, asking, {}).may_land(started):
                return node
        return None

    def _without_awaited_devices(self, pod: Pod, node: Node) -> Pod:
        """The pod without the devices that the node has yet to list. We cannot know how many it will."""
        needs = pod.template.needs
        missing = [name for name in needs.requests if is_extended(name) and not node.allocatable.get(name)]
        lacks_slices = needs.has_devices and not self._cluster.devices.slices.attached_to(node.name)
        if not (missing or lacks_slices) or not self._may_get_devices(node, missing):
            return pod
        needs = replace(
            needs, requests={name: each for name, each in needs.requests.items() if name not in missing}
        )
        if lacks_slices:
            needs = replace(needs, resource_claims=(), claimed=())
        return pod._replace(template=replace(pod.template, needs=needs))

    def _may_get_devices(self, node: Node, resources: list[str]) -> bool:
        """Whether the node lists no device yet, and its taints, its labels or its like say that it will."""
        slices, kind = self._cluster.devices.slices, node.labels.get(INSTANCE_TYPE)
        says_so = any(_DEVICE_LABEL.search(key) and value != "false" for key, value in node.labels.items())
        if says_so or any(_DEVICE_LABEL.search(each.key) or each.key in resources for each in node.taints):
            return True
        alike = (each for each in self._cluster.nodes.values() if each.labels.get(INSTANCE_TYPE) == kind)
        return bool(kind or not node.ready) and any(
            all(map(each.allocatable.get, resources)) if resources else slices.attached_to(each.name)
            for each in alike
        )
