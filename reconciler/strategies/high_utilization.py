"""Empties underused nodes onto the others, so that an autoscaler can remove them."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Literal

from reconciler.cluster.changes import Field, PodChange
from reconciler.cluster.wakeups import NodeChanged, PodsOnNodeChanged
from reconciler.guards.holds import Hold
from reconciler.guards.spare import EmptyingGoal
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.model.quantities import Resources, add_to
from reconciler.model.schedulers import PACKING_PROFILE
from reconciler.model.workloads import occupies_node
from reconciler.placement.room import Room
from reconciler.placement.search import Goal
from reconciler.strategies.base import Review, Steps, Trigger, on
from reconciler.strategies.usage_sources import RequestedUsage
from reconciler.strategies.utilization import (
    NodeClassification,
    Utilization,
    UtilizationArgs,
    Victims,
    is_underused,
    show,
)


class HighUtilizationArgs(UtilizationArgs):
    """The arguments of HighNodeUtilization."""

    eviction_modes: list[Literal["OnlyThresholdingResources"]] = []


class _Once:
    """A search for a hold, which a review can run step by step before admission asks for its result."""

    def __init__(self, search: Steps[Hold | None]) -> None:
        self._search, self.is_done = search, False
        self._hold: Hold | None = None

    def steps(self) -> Steps[None]:
        if not self.is_done:
            self._hold = yield from self._search
            self.is_done = True

    def result(self) -> Hold | None:
        for _ in self.steps():  # Only `explain` asks before the steps have been run.
            pass
        return self._hold


class HighNodeUtilization(Utilization[HighUtilizationArgs]):
    """The strategy whose sources are the underused nodes."""

    name = "HighNodeUtilization"
    Args = HighUtilizationArgs
    assumed_scheduler = PACKING_PROFILE

    def triggers(self) -> list[Trigger]:
        return super().triggers() + on(self._if_daemon_mark_changed, Field.POD_MARKS)

    def exclusion_reason(self, pod: Pod) -> str | None:
        if pod.template.marks.daemon:
            return "it is marked as a daemon pod, which does not keep its node from counting as empty"
        if self._left_out_by_mode(pod):
            return "it requests none of the resources in thresholds"
        return super().exclusion_reason(pod)

    def classify_nodes(self, now: float) -> NodeClassification:
        classified = NodeClassification(RequestedUsage(self.cluster), self.args.thresholds, {}, [], {})
        nodes = [node for node in self.cluster.nodes.values() if self.selector.in_pool(node)]
        for node in nodes:
            # A node that the nodeSelector leaves out is never emptied, so it may receive however empty.
            if self.selector.is_source(node) and self._underused(node, classified):
                classified.sources.append(node)
            elif not (node.cordoned or node.is_due_for_removal):
                classified.destinations[node.name] = node
        classified.idle_because = self.idle_because(len(classified.sources), len(nodes))
        if not classified.idle_because and not classified.destinations:
            classified.idle_because = "every other node is cordoned, or due for removal"
        tracked = sorted(classified.tracked)
        classified.sources.sort(key=lambda node: (sum(classified.shares(node, tracked).values()), node.name))
        return classified

    def goal(self, classified: NodeClassification, size: Resources) -> Goal:
        def score(node: Node) -> float | None:
            kept = classified.kept.get(node.name)
            if kept and Room.now(self.cluster, node).after_adding(kept).lacking(size):
                return None
            # It may have emptied since it was classified.
            return (
                None
                if self.selector.is_source(node) and self._underused(node, classified)
                else classified.score(size, node)
            )

        return EmptyingGoal(
            "underused too",
            score,
            nodes=classified.destinations,
            harmless=lambda node: not self.selector.in_pool(node),
            emptied=tuple(node.name for node in classified.sources) if self.settings.spare_capacity else (),
        )

    def harm_of_landing(self, pod: Pod, source: str) -> str | None:
        node = self.cluster.nodes[pod.node]
        underused = is_underused(self.cluster.load(pod.node).settled, node.allocatable, self.args.thresholds)
        return (
            f"landed on {pod.node}, which is underused too"
            if underused and self.selector.is_source(node)
            else None
        )

    def victims_of(self, node: Node, classified: NodeClassification, review: Review) -> Victims:
        reason = (
            f"its node is at {show(classified.shares(node, classified.low))}, under {show(classified.low)}"
        )
        self._keep_room(classified, review)
        obstacle = _Once(self._obstacle(node, classified, review))
        premise = partial(self._objection, node, {pod.uid for pod in self.cluster.pods_on(node.name)})
        for pod in self.pods_in_order(node):
            if not self._underused(node, classified):
                return
            proposal = self.proposal(pod, reason, classified)
            proposal.obstacle = self._unremovable(node)
            if self.settings.guards.placement:
                proposal.last_check, proposal.premise = obstacle.result, premise
                if not obstacle.is_done and review.planning.needs_last_check(proposal):
                    yield from obstacle.steps()
            yield proposal

    def _if_daemon_mark_changed(self, change: PodChange) -> Iterable[str]:
        return self.scopes() if len({pod.template.marks.daemon for pod in change.sides}) > 1 else []

    def _objection(self, node: Node, known: set[str], victims: Sequence[Pod]) -> str | None:
        if self.cluster.nodes.get(node.name) is not node:
            return "its node has changed"
        arrivals = (pod for pod in self.cluster.pods_on(node.name) if pod.uid not in known)
        return "its node has gained a pod" if any(map(self._must_leave, arrivals)) else None

    def _unremovable(self, node: Node) -> Hold | None:
        guards = self.settings.guards
        if not node.keep_mark or not (guards.placement or guards.honor_autoscaler_marks):
            return None
        why = f"its node would not be removed: it is marked {node.keep_mark}"
        return Hold(
            "placement" if guards.placement else "mark", why, "removing that mark", (NodeChanged(node.name),)
        )

    def _obstacle(self, node: Node, classified: NodeClassification, review: Review) -> Steps[Hold | None]:
        """Why the node cannot be emptied."""
        wakes = NodeChanged(node.name), PodsOnNodeChanged(node.name)
        pods = sorted(filter(self._must_leave, self.cluster.pods_on(node.name)), key=self.order)
        for pod in pods:
            if left_out := self.exclusion_reason(pod):
                why = f"its node cannot be emptied: {pod} stays, as {left_out}"
                return Hold("placement", why, "moving that pod yourself, or arguments that cover it", wakes)
        hold, destinations, _ = yield from review.planning.simulate(
            [self.proposal(pod, "", classified) for pod in pods]
        )
        classified.landings[node.name] = [
            (pod, to) for pod, to in zip(pods, destinations, strict=False) if to
        ]
        if not hold:
            return None
        why = f"its node cannot be emptied{' yet' if hold.transient else ''}: {hold.why}"
        named = Hold("placement", why, hold.lifted_by, (*wakes, *hold.wakes))
        return named._replace(transient=hold.transient, stalled=hold.stalled)

    def _keep_room(self, classified: NodeClassification, review: Review) -> None:
        """Keep room for the rest of each node that is partly emptied, so that the next does not take it."""
        while classified.landings:
            source, landings = classified.landings.popitem()
            for pod, destination in landings if review.source_cooldown_ends(source) else ():
                if (present := self.cluster.pod(pod.uid)) and not present.leaving:
                    requests = self.replacement(pod).template.needs.requests
                    add_to(classified.kept.setdefault(destination, {}), requests)

    def _must_leave(self, pod: Pod) -> bool:
        return occupies_node(pod) and not (pod.leaving or self._left_out_by_mode(pod))

    def _left_out_by_mode(self, pod: Pod) -> bool:
        args = self.args
        return bool(args.eviction_modes) and args.thresholds.keys().isdisjoint(
            pod.template.needs.requested_names
        )

    def _underused(self, node: Node, classified: NodeClassification) -> bool:
        return is_underused(classified.usage.settled(node), node.allocatable, classified.low)
