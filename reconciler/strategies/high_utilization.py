"""Empties underused nodes onto the others, so that an autoscaler can remove them."""

from collections.abc import Iterator
from typing import Literal

from reconciler.guards.holds import Proposal
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.model.quantities import Resources
from reconciler.placement.search import Goal
from reconciler.strategies.base import Review
from reconciler.strategies.usage_sources import RequestedUsage
from reconciler.strategies.utilization import NodeClassification, Utilization, UtilizationArgs, show, within


class HighUtilizationArgs(UtilizationArgs):
    """The arguments of HighNodeUtilization."""

    eviction_modes: list[Literal["OnlyThresholdingResources"]] = []


class HighNodeUtilization(Utilization[HighUtilizationArgs]):
    """The strategy whose sources are the underused nodes."""

    name = "HighNodeUtilization"
    Args = HighUtilizationArgs

    def exclusion_reason(self, pod: Pod) -> str | None:
        if self.args.eviction_modes and self.args.thresholds.keys().isdisjoint(
            pod.template.needs.requested_names
        ):
            return "it requests none of the resources in thresholds"
        return super().exclusion_reason(pod)

    def classify_nodes(self, now: float) -> NodeClassification:
        classified = NodeClassification(RequestedUsage(self.cluster), self.args.thresholds, {}, [], {})
        nodes = [node for node in self.cluster.nodes.values() if self.reach.in_pool(node)]
        for node in nodes:
            # A node that the nodeSelector leaves out is never emptied, so it may receive however empty.
            if self.reach.is_source(node) and self._underused(node, classified):
                classified.sources.append(node)
            elif not node.cordoned:
                classified.destinations[node.name] = node
        classified.idle_because = self.idle_because(len(classified.sources), len(nodes))
        if not classified.idle_because and not classified.destinations:
            classified.idle_because = "every other node is cordoned"
        tracked = sorted(classified.tracked)
        classified.sources.sort(key=lambda node: (sum(classified.shares(node, tracked).values()), node.name))
        return classified

    def goal(self, classified: NodeClassification, size: Resources) -> Goal:
        def score(node: Node) -> float | None:
            # It may have emptied since it was classified.
            return (
                None
                if self.reach.is_source(node) and self._underused(node, classified)
                else classified.score(size, node)
            )

        return Goal("underused too", score, nodes=classified.destinations)

    def victims_of(self, node: Node, classified: NodeClassification, review: Review) -> Iterator[Proposal]:
        reason = (
            f"its node is at {show(classified.shares(node, classified.low))}, under {show(classified.low)}"
        )
        for pod in self.pods_in_order(node):
            if not self._underused(node, classified):
                return
            yield self.proposal(pod, reason)

    def _underused(self, node: Node, classified: NodeClassification) -> bool:
        return within(classified.usage.settled(node), node.allocatable, classified.low)
