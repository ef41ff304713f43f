"""Moves pods off overused nodes while underused ones can take them."""

from collections.abc import Iterable, Iterator
from functools import partial
from statistics import fmean
from typing import Literal, Self

import pydantic

from reconciler.cluster.changes import Field
from reconciler.cluster.wakeups import (
    Always,
)
from reconciler.guards.holds import Hold, Proposal
from reconciler.model.nodes import Node
from reconciler.model.objects import Usage
from reconciler.model.pods import Pod
from reconciler.model.quantities import Resources
from reconciler.placement.search import Goal
from reconciler.settings.section import Count, Section
from reconciler.strategies.base import Review, Trigger, on
from reconciler.strategies.usage_sources import (
    METRIC_RESOURCE,
    STALE_AFTER,
    QueriedUsage,
    RequestedUsage,
    SampledUsage,
    source_cooldown_hold,
)
from reconciler.strategies.utilization import (
    NodeClassification,
    Percentages,
    Thresholds,
    Utilization,
    UtilizationArgs,
    is_underused,
    show,
    within,
)


class EvictionLimits(Section):
    """The most pods that one instance takes from a node in an interval."""

    node: Count | None = None


class PrometheusQuery(Section):
    """The query that gives each node's share of use."""

    query: str = pydantic.Field(min_length=1)


class MetricsUtilization(Section):
    """The source of real usage."""

    source: Literal["", "KubernetesMetrics", "Prometheus"] = ""
    metrics_server: bool = False
    prometheus: PrometheusQuery | None = None

    @pydantic.model_validator(mode="after")
    def _one_source(self) -> Self:
        if not self.source and not self.metrics_server:
            raise ValueError("set source to KubernetesMetrics or Prometheus")
        if self.source and self.metrics_server:
            raise ValueError("set only one of source and metricsServer")
        if (self.source == "Prometheus") != (self.prometheus is not None):
            raise ValueError("prometheus.query and source: Prometheus go together")
        return self

    @property
    def query(self) -> str:
        """Empty for metrics-server."""
        return self.prometheus.query if self.prometheus else ""


class LowUtilizationArgs(UtilizationArgs):
    """The arguments of LowNodeUtilization."""

    target_thresholds: Thresholds
    use_deviation_thresholds: bool = False
    eviction_limits: EvictionLimits = EvictionLimits()
    metrics_utilization: MetricsUtilization | None = None

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.thresholds.keys() != self.target_thresholds.keys():
            raise ValueError("thresholds and targetThresholds must name the same resources")
        for name, low in self.thresholds.items():
            if low > self.target_thresholds[name] and not self.use_deviation_thresholds:
                raise ValueError(f"the threshold of {name} is above its target")
        if metrics := self.metrics_utilization:
            known = {METRIC_RESOURCE} if metrics.query else {"cpu", "memory", "pods"}
            if not known.issuperset(self.thresholds):
                raise ValueError(
                    f"with this metrics source, thresholds can name only {', '.join(sorted(known))}"
                )
        return self

    def max_per_node(self) -> int | None:
        return self.eviction_limits.node


class LowNodeUtilization(Utilization[LowUtilizationArgs]):
    """The strategy whose sources are the overused nodes."""

    name = "LowNodeUtilization"
    Args = LowUtilizationArgs

    def triggers(self) -> list[Trigger]:
        return super().triggers() + (
            on(self.whole_pool, Field.USAGE) if self.args.metrics_utilization else []
        )

    @property
    def usage_query(self) -> str | None:
        return self.args.metrics_utilization.query if self.args.metrics_utilization else None

    def nodes_to_measure(self, usage: Usage, now: float) -> Iterable[str]:
        classified = self.classify_nodes(now, usage)
        return () if classified.idle_because else [node.name for node in classified.sources]

    def review(self, scope: str, review: Review) -> Iterator[None]:
        if usage := self._usage():
            expiries = (sample.at + STALE_AFTER for sample in usage.nodes.values())
            review.look_again(min((at for at in expiries if at > review.now), default=float("inf")))
        return super().review(scope, review)

    def classify_nodes(self, now: float, usage: Usage | None = None) -> NodeClassification:
        measured = RequestedUsage(self.cluster)
        if metrics := self.args.metrics_utilization:
            measured = (QueriedUsage if metrics.query else SampledUsage)(
                self.cluster, usage or self._usage(), now
            )
        nodes = [
            node
            for node in self.cluster.nodes.values()
            if self.selector.in_pool(node) and measured.measures(node)
        ]
        classified = NodeClassification(measured, *self._bounds(nodes, measured), [], {})
        for node in nodes:
            capacity = measured.capacity(node)
            if not within(measured.as_source(node), capacity, classified.target):
                if self.selector.is_source(node):
                    classified.sources.append(node)
            elif node.cordoned or node.is_due_for_removal:
                continue
            elif is_underused(measured.as_destination(node), capacity, classified.low):
                classified.destinations[node.name] = node
        classified.idle_because = self.idle_because(len(classified.destinations), len(nodes))
        if not classified.destinations and self.cluster.node_index.due_for_removal:
            classified.idle_because += ", apart from any that are due for removal"
        if not classified.idle_because:
            tracked = sorted(classified.tracked)
            classified.sources.sort(
                key=lambda node: (-sum(classified.shares(node, tracked).values()), node.name)
            )
        return classified

    def goal(self, classified: NodeClassification, size: Resources) -> Goal:
        def harmless(node: Node) -> bool:
            if not self.selector.in_pool(node):
                return True
            return classified.usage.measures(node) and classified.stays_within_target(size, node)

        unmeasured = "without a sample, " if self.args.metrics_utilization else ""
        return Goal(
            f"{unmeasured}not underused, or it would pass its target",
            partial(classified.score, size),
            nodes=classified.destinations,
            harmless=harmless,
        )

    def harm_of_landing(self, pod: Pod, source: str) -> str | None:
        """Only fixed thresholds of requests can tell at once."""
        args, node = self.args, self.cluster.nodes[pod.node]
        if args.metrics_utilization or args.use_deviation_thresholds or not self.selector.in_pool(node):
            return None
        fine = within(self.cluster.load(pod.node).staying, node.allocatable, args.target_thresholds)
        return None if fine else f"took {pod.node} over its target"

    def victims_of(self, node: Node, classified: NodeClassification, review: Review) -> Iterator[Proposal]:
        measured = classified.usage
        cooldown = self._cooldown(node, measured, review)
        ceilings = {name: classified.ceiling(node, name) for name in classified.tracked}
        # A query cannot say what one pod frees, so it takes a fixed number.
        most = (self.args.eviction_limits.node or 1) if isinstance(measured, QueriedUsage) else float("inf")
        slots = measured.as_source(node).get("pods", 0)
        reason = ""
        for pod in self.pods_in_order(node):
            used = measured.as_source(node)
            over = [name for name, ceiling in ceilings.items() if used.get(name, 0) > ceiling]
            if not over or slots - used.get("pods", 0) >= most:
                return
            if not reason:
                shares = classified.shares(node, classified.low)
                reason = f"its node is at {show(shares)}, over {show(classified.target)}"
            proposal = self.proposal(pod, reason, classified)
            proposal.obstacle = cooldown or self._no_gain(pod, over, measured)
            yield proposal

    def _usage(self) -> Usage | None:
        metrics = self.args.metrics_utilization
        return self.cluster.usage.get(metrics.query) if metrics else None

    def _bounds(self, nodes: list[Node], measured: RequestedUsage) -> tuple[Percentages, Percentages]:
        args = self.args
        if not args.use_deviation_thresholds:
            return args.thresholds, args.target_thresholds
        loads = [(measured.settled(node), measured.capacity(node)) for node in nodes]
        low, target = {}, {}
        for name in args.thresholds:
            listed = [(used.get(name, 0), capacity[name]) for used, capacity in loads if capacity.get(name)]
            mean = fmean([used / total * 100 for used, total in listed] or [0])
            low[name] = min(100, max(0, mean - args.thresholds[name]))
            target[name] = min(100, mean + args.target_thresholds[name])
        return low, target

    def _cooldown(self, node: Node, measured: RequestedUsage, review: Review) -> Hold | None:
        """Real usage falls only after a victim exits, so an old sample would take too many."""
        if not isinstance(measured, SampledUsage):
            return None
        if until := review.source_cooldown_ends(node.name):
            return source_cooldown_hold(until)
        sample = measured.usage.nodes[node.name]
        if not sample.is_after(self.cluster.last_exit(node.name)):
            return Hold(
                "usage",
                "its node's sample may predate its last victim's exit",
                "a new value whose whole range comes after that",
                (Always.STRATEGY_TRIGGER,),
                applies_to_all_pods=True,
            )
        return None

    def _no_gain(self, pod: Pod, over: list[str], measured: RequestedUsage) -> Hold | None:
        size = measured.size(pod)
        if size is None:
            return Hold("usage", "it has no usage sample", "a sample", (Always.STRATEGY_TRIGGER,))
        if self.settings.guards.placement and METRIC_RESOURCE not in over and not any(map(size.get, over)):
            why = f"moving it would free none of the {' or '.join(sorted(over))} that its node lacks"
            return Hold("placement", why, "guards.placement: false", (Always.POLICY_CHANGE,))
        return None
