"""Goes through the pods that wait for room, in the scheduler's order, and finds those that need moves."""

import sys
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

from reconciler.cluster.simulator import Simulator
from reconciler.cluster.view import ClusterView
from reconciler.guards.roles import named_gang, templates_of
from reconciler.model.durations import show_duration
from reconciler.model.pods import Pod, Template
from reconciler.placement.devices.extended import is_served_by_class
from reconciler.placement.devices.usage import is_extended
from reconciler.placement.filters.base import Doubt
from reconciler.placement.pending import is_unschedulable, unschedulable_pods, unschedulable_since
from reconciler.placement.search import Placement
from reconciler.placement.spare import spare_pods
from reconciler.placement.spare_room import why_it_never_fits
from reconciler.planners.room.booting import BOOTS_WITHIN, BootingNodes
from reconciler.planners.room.plan import (
    PendingGroup,
    RoomPlan,
    Target,
    refusal_on,
    stuck_from,
    suppose_bound,
    suppose_exited,
)
from reconciler.planners.room.progress import Progress
from reconciler.planners.room.scale_ups import ScaleUps
from reconciler.strategies.base import Review, Steps, Strategy

MOST_GROUPS = 100  # One review looks at this many pending pods or gangs.
NODES_A_STEP = 50


class Need(NamedTuple):
    """What a group lacks."""

    group: PendingGroup
    lacking: tuple[Pod, ...]  # These fit on no node, even once the leaving pods have gone.
    hold: str  # This says why no room is made for them now. It is empty if room is to be made.


class PendingQueue(NamedTuple):
    """Everything that waits for room, with the room that there is."""

    needs: list[Need]  # Spare capacity comes last.
    without_moves: RoomPlan
    tainted_anyway: frozenset[str] = frozenset()  # These nodes have our taint even while no move is planned.
    room_changes: int = 0  # `ClusterView.room_changes` gave this when the queue was read.

    @property
    def due(self) -> set[str]:
        """The UIDs of the pods for which room is to be made."""
        return {pod.uid for need in self.needs if not need.hold for pod in need.lacking}


def read_queue(
    strategy: Strategy[Any], review: Review, progress: Progress, ours: frozenset[str]
) -> Steps[PendingQueue]:
    """`ours` has the nodes on which we have been making or keeping room."""
    if not (groups := list(_groups(strategy, review))):
        return PendingQueue([], RoomPlan())
    with strategy.cluster.fork() as (view, simulator):
        return (yield from _QueueReader(strategy, review, progress, ours, view, simulator).read(groups))


def _groups(strategy: Strategy[Any], review: Review) -> Iterator[PendingGroup]:
    cluster, settings, seen = strategy.cluster, strategy.settings, set[object]()
    for pod in unschedulable_pods(cluster):
        gang = named_gang(settings, pod.template)
        if (gang or pod.uid) in seen:
            continue
        if len(seen) == MOST_GROUPS:
            return
        seen.add(gang or pod.uid)
        members = cluster.pods_of(templates_of(cluster, settings, gang)) if gang else [pod]
        waiting = [each for each in members if not (each.node or each.leaving or each.status.finished)]
        since = max(map(unschedulable_since, filter(is_unschedulable, waiting)))
        yield PendingGroup(tuple(sorted(waiting, key=lambda each: (each.created, each.name))), since, gang)
    for pod in spare_pods(cluster, settings.spare_capacity):
        yield PendingGroup((pod,), review.now)


class _QueueReader:
    """One review's reading. In its fork the leaving pods have gone, and each pod that fits has its node."""

    def __init__(
        self,
        strategy: Strategy[Any],
        review: Review,
        progress: Progress,
        ours: frozenset[str],
        view: ClusterView,
        simulator: Simulator,
    ) -> None:
        self._strategy, self._review, self._progress, self._ours = strategy, review, progress, ours
        self._view, self._simulator, self._placement = view, simulator, Placement(view)
        self._unsettled = sorted(strategy.placement.room.columns().unsettled)
        self._booting = BootingNodes(view, review.now)
        self._scale_ups = ScaleUps(strategy.cluster, strategy.settings.cluster_autoscaler, review)
        self._fitting: list[Target] = []
        self._fit_nowhere: set[Template] = set()

    def read(self, groups: list[PendingGroup]) -> Steps[PendingQueue]:
        _, room_changes = self._view.room_changes(sys.maxsize)
        suppose_exited(self._view, self._simulator, self._unsettled, self._review.now)
        needs = []
        for group in groups:
            needs.append((yield from self._need(group)))
        # A gang's scheduler binds none of its members until all have room, however long that takes.
        incomplete = [need.group for need in needs if need.lacking]
        real = [each for each in self._fitting if not each.group.is_spare]
        of_gangs = {each.node for each in real if each.group in incomplete}
        awaited = {each.node for each in real if each.group not in incomplete and self._is_awaited(each.node)}
        spare = frozenset((yield from self._last_spare_nodes()))
        without_moves = RoomPlan(tuple(self._fitting), spare | awaited | of_gangs)
        return PendingQueue(needs, without_moves, spare | (awaited & self._ours), room_changes)

    def _need(self, group: PendingGroup) -> Steps[Need]:
        if why := self._unjudgeable(group):
            return Need(group, group.pods, why)
        lacking, why = [], ""
        for pod in group.pods:
            if pod.nominated and pod.nominated not in self._ours:
                continue  # The scheduler keeps that node for it.
            node, doubt = (pod.nominated, None) if pod.nominated else (yield from self._node_for(pod))
            if doubt:
                why = why or f"it may land on {node} with no move ({doubt})"
            elif not node and (booting := self._booting.node_for(pod)):
                node = booting.name
                why = why or f"it waits for the new node {node}, which is starting"
                self._review.look_again(booting.created + BOOTS_WITHIN)
            elif node:
                self._fitting.append(Target(pod, node, group))
                suppose_bound(self._simulator, self._fitting[-1])
                continue
            if node:
                suppose_bound(self._simulator, Target(pod, node, group))
            lacking.append(pod)
        if lacking and group.is_spare:
            group = group._replace(since=self._review.since(group.pods[0].uid))
        return Need(group, tuple(lacking), why or (self._wait(group, lacking) if lacking else ""))

    def _node_for(self, pod: Pod) -> Steps[tuple[str, Doubt | None]]:
        """A node that takes the pod, or else one that may, with the doubt about it. "" stands for none."""
        doubted: tuple[str, Doubt | None] = "", None
        names = iter(() if pod.template in self._fit_nowhere else self._nodes_to_try(pod))
        while some := list(islice(names, NODES_A_STEP)):
            yield
            fit = self._placement.fit(pod)
            for name in some:
                if not (refusal := refusal_on(fit, name)):
                    return name, None
                if isinstance(refusal, Doubt) and not doubted[1]:
                    doubted = name, refusal
        # Pods of one template can differ in their own claims and volumes.
        if not (doubted[1] or pod.template.has_volumes):
            self._fit_nowhere.add(pod.template)
        return doubted

    def _nodes_to_try(self, pod: Pod) -> list[str]:
        """The nodes that may have room for its requests. Ours come first."""
        cluster, requests = self._strategy.cluster, pod.template.needs.requests
        _, by_room, enough = self._strategy.placement.room.scarcest(requests)
        if any(is_served_by_class(cluster, name) for name in requests):
            enough = len(by_room)
        return list(
            dict.fromkeys([*sorted(self._ours), *(name for _, name in by_room[:enough]), *self._unsettled])
        )

    def _unjudgeable(self, group: PendingGroup) -> str:
        settings = self._strategy.settings
        if group.is_spare:
            return self._never_fits(group.pods[0].template)
        for pod in group.pods:
            needs, it = pod.template.needs, "it" if len(group.pods) == 1 else str(pod)
            if needs.gated:
                return f"{it} has a scheduling gate"
            if why := pod.template.unreadable or self._placement.fit(pod).unjudgeable():
                return f"where {it} fits cannot be judged: {why}"
            if needs.other_scheduler and not settings.scheduler(needs.other_scheduler):
                return f"where {it} fits cannot be judged: {needs.other_scheduler} schedules it"
        if group.gang and (size := max(each.template.role.gang_size for each in group.pods)):
            members = self._strategy.cluster.replicas_of(templates_of(self._view, settings, group.gang))
            if (count := sum(not each.leaving for each in members)) < size:
                return f"only {count} of its gang's {size} members exist"
        return ""

    def _never_fits(self, spare: Template) -> str:
        if not (refusals := why_it_never_fits(self._strategy.cluster, spare)):
            return ""
        why = f"no move can help, as it fits no node, even an empty one ({refusals})"
        if self._view.devices.classes and any(map(is_extended, spare.needs.requests)):
            why += "; for claimed devices, request deviceclass.resource.kubernetes.io/CLASS"
        return why

    def _wait(self, group: PendingGroup, lacking: list[Pod]) -> str:
        """Why it is too early for moves. Spare capacity is timed as any imbalance is, by the guards."""
        review, wait = self._review, self._strategy.args.for_ or 0.0
        if not group.is_spare and review.now < group.since + wait:
            review.look_again(group.since + wait)
            return f"it has been unschedulable for under {show_duration(wait)}"
        for pod in group.pods:
            if other := review.planning.other_server_of(pod):
                return f"{other} is making room for it"
            hold = review.planning.backoff_hold(pod)
            if why := self._progress.why_it_rests(pod, review) or (hold.why if hold else ""):
                return why
        if any(map(self._progress.outcomes.has_begun_for, group.pods)):
            return ""  # To stop now would waste the moves that have been made.
        return self._scale_ups.why_it_waits(group, lacking)

    def _is_awaited(self, node: str) -> bool:
        """Whether the scheduler has not yet had a long time to put a pod that fits there on the node."""
        leaving = (pod for pod in self._strategy.cluster.pods_on(node) if pod.leaving)
        if exiting := [at for at in map(stuck_from, leaving) if self._review.now < at]:
            self._review.look_again(min(exiting))
            return True
        until = self._review.since((node, "has room")) + self._strategy.profile.moves.timeout
        if self._review.now < until:
            self._review.look_again(until)
        return self._review.now < until

    def _last_spare_nodes(self) -> Steps[set[str]]:
        """The nodes of each entry that has no room beyond its count. New pods would go there first."""
        nodes: set[str] = set()
        spare = [each for each in self._fitting if each.group.is_spare]
        for _, of_entry in groupby(spare, key=lambda each: each.pod.template):
            targets = list(of_entry)
            one_more, _ = yield from self._node_for(targets[0].pod._replace(uid="one more"))
            if not one_more:
                nodes.update(each.node for each in targets)
        return nodes
