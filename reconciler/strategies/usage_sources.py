"""Ways to measure how full a node is: by requests, by metrics-server, or by a Prometheus query."""

from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import Until
from reconciler.guards.holds import Hold
from reconciler.model.nodes import Node
from reconciler.model.objects import Usage
from reconciler.model.pods import Pod
from reconciler.model.quantities import Resources, add_to

METRIC_RESOURCE = "MetricResource"
STALE_AFTER = 120.0


def source_cooldown_hold(until: float) -> Hold:
    why = "its node has been a source in this interval"
    return Hold("usage", why, "time", (Until(until),), applies_to_all_pods=True)


class RequestedUsage:
    """Usage as the sum of requests, from running totals that already show our own moves."""

    def __init__(self, cluster: ClusterView) -> None:
        self.cluster = cluster

    def measures(self, node: Node) -> bool:
        return True

    def capacity(self, node: Node) -> Resources:
        return node.allocatable

    def as_source(self, node: Node) -> Resources:
        """Without what is leaving or only predicted."""
        return self.cluster.load(node.name).staying

    def as_destination(self, node: Node) -> Resources:
        """With what is leaving or predicted."""
        return self.cluster.load(node.name).taken

    def settled(self, node: Node) -> Resources:
        """Once the moves under way are done."""
        return self.cluster.load(node.name).settled

    def size(self, pod: Pod) -> Resources | None:
        return pod.template.needs.requests

    def moved(self, pod: Pod, destination: str | None) -> None:
        pass


class SampledUsage(RequestedUsage):
    """Usage from metrics-server's samples, corrected for the moves that they cannot show yet."""

    def __init__(self, cluster: ClusterView, usage: Usage | None, now: float) -> None:
        super().__init__(cluster)
        self.usage = usage or Usage({}, {})
        self.now = now
        self._left: dict[str, dict[str, int]] = {}
        self._filled: dict[str, dict[str, int]] = {}

    def measures(self, node: Node) -> bool:
        sample = self.usage.nodes.get(node.name)
        return sample is not None and self.now < sample.at + STALE_AFTER

    def as_source(self, node: Node) -> dict[str, int]:
        if node.name not in self._left:
            slots = self.cluster.load(node.name).staying.get("pods", 0)
            self._left[node.name] = {**self.usage.nodes[node.name].used, "pods": slots}
        return self._left[node.name]

    def as_destination(self, node: Node) -> dict[str, int]:
        if node.name not in self._filled:
            sample = self.usage.nodes[node.name]
            total = self._filled[node.name] = dict(sample.used)
            for pod in self.cluster.pods_on(node.name):
                if not pod.status.finished and pod.created > sample.at:
                    add_to(total, pod.template.needs.requests)
            add_to(total, self.cluster.load(node.name).booked)
            total["pods"] = self.cluster.load(node.name).taken.get("pods", 0)
        return self._filled[node.name]

    def settled(self, node: Node) -> Resources:
        return self.as_source(node)

    def size(self, pod: Pod) -> Resources | None:
        used = self.usage.pods.get((pod.namespace, pod.name))
        return None if used is None else {**used, "pods": 1}

    def moved(self, pod: Pod, destination: str | None) -> None:
        size = self.size(pod) or {}
        add_to(self._left[pod.node], size, -1)
        if destination in self._filled:
            add_to(self._filled[destination], size)


class QueriedUsage(SampledUsage):
    """Usage from a query, as a share of each node out of 100. What one pod adds to it is not known."""

    def capacity(self, node: Node) -> Resources:
        return {**node.allocatable, METRIC_RESOURCE: 100}

    def size(self, pod: Pod) -> Resources | None:
        return {"pods": 1}
