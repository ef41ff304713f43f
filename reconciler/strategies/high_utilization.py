"""Empties underused nodes onto the others, so that an autoscaler can remove them."""

from collections.abc import Iterator
from typing import Literal

from reconciler.guards.holds import Proposal
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.placement.search import Goal
from reconciler.strategies.base import Review
from reconciler.strategies.usage_sources import RequestedUsage
from reconciler.strategies.utilization import Round, Utilization, UtilizationArgs, show, within


class HighUtilizationArgs(UtilizationArgs):
    eviction_modes: list[Literal["OnlyThresholdingResources"]] = []


class HighNodeUtilization(Utilization[HighUtilizationArgs]):
    name = "HighNodeUtilization"
    Args = HighUtilizationArgs

    def passes_over(self, pod: Pod) -> str | None:
        if self.args.eviction_modes and self.args.thresholds.keys().isdisjoint(
            pod.template.needs.requested_names
        ):
            return "it requests none of the resources in thresholds"
        return super().passes_over(pod)

    def sort_nodes(self, now: float) -> Round:
        round = Round(RequestedUsage(self.store), self.args.thresholds, {}, [], {})
        nodes = [node for node in self.store.nodes.values() if self.in_pool(node)]
        for node in nodes:
            # A node that the nodeSelector leaves out is never drained, so it may receive however empty.
            if self.is_source(node) and self._underused(node, round):
                round.sources.append(node)
            elif not node.cordoned:
                round.destinations[node.name] = node
        round.idle_because = self.idle_because(len(round.sources), len(nodes))
        if not round.idle_because and not round.destinations:
            round.idle_because = "every other node is cordoned"
        tracked = sorted(round.tracked)
        round.sources.sort(key=lambda node: (sum(round.shares(node, tracked).values()), node.name))
        return round

    def goal(self, round: Round) -> Goal:
        def score(pod: Pod, node: Node) -> float | None:
            # It may have emptied since the round began.
            return None if self.is_source(node) and self._underused(node, round) else round.score(pod, node)

        return Goal("underused too", score, nodes=round.destinations)

    def drain(self, node: Node, round: Round, review: Review) -> Iterator[Proposal]:
        reason = f"its node is at {show(round.shares(node, round.low))}, under {show(round.low)}"
        for pod in self.victims(node):
            if not self._underused(node, round):
                return
            yield self.proposal(pod, reason)

    def _underused(self, node: Node, round: Round) -> bool:
        return within(round.usage.settled(node), node.allocatable, round.low)
