"""Simulates a drain: what becomes of each pod, and what would keep the drain from ending well."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

from reconciler.cluster.simulator import Simulator
from reconciler.disruption.instance import StrategyInstance
from reconciler.drain.holds import ends_by_itself, remedy
from reconciler.drain.request import DrainRequest
from reconciler.drain.strategy import HAS_DATA, NOT_REPLACED, Drain, DrainArgs, is_left_to_finish
from reconciler.guards import pdbs
from reconciler.guards.chain import FORESEE
from reconciler.guards.context import Request
from reconciler.guards.destination import find_route
from reconciler.guards.holds import Hold, Route
from reconciler.guards.landing import judge_landing
from reconciler.guards.last_replica import is_last_replica
from reconciler.guards.roles import gang_of, leads
from reconciler.guards.surge import SurgeNeed, never_surged, surge_need
from reconciler.model.pods import TERMINATING, Pod

FEW_NODES = 8  # A pod that fits on fewer nodes than this goes before those with more choice.


class Action(StrEnum):
    """What the drain does about a pod."""

    SURGE = "surge"
    EVICT = "evict"
    WAIT = "wait"  # The pod ends by itself.
    NONE = "none"  # The pod cannot be moved.


class Problem(StrEnum):
    """A reason not to begin."""

    STRANDED = "stranded"  # No node would take its replacement.
    LOST = "lost"  # Nothing would replace it.
    DOWN = "down"  # Its workload would go down, though a surge could prevent that.
    BLOCKED = "blocked"  # It could never be moved. `--force` does not help.


class Refusal(NamedTuple):
    """A problem that a dry run on the API server has shown."""

    problem: Problem
    why: str


class Fate(NamedTuple):
    """What the drain is expected to do with one pod."""

    pod: Pod
    action: Action
    destination: str = ""
    problem: Problem | None = None
    why: str = ""  # This explains the problem, or else `goes_down`.
    remedy: str = ""
    goes_down: bool = False
    waits_for: str = ""


@dataclass(frozen=True)
class DrainPlan:
    """The fates of a drain's pods, in the order in which they are to go."""

    nodes: list[str]
    fates: list[Fate]
    daemon_pods: int  # These stay, as do static and finished pods.

    def carried_out_by(self, request: DrainRequest) -> DrainArgs:
        """The arguments with which the strategy follows this plan."""
        return DrainArgs(
            request=request,
            nodes=frozenset(self.nodes),
            order=tuple(each.pod.uid for each in self.fates),
            announced=frozenset(each.pod.template.workload for each in self.fates if each.goes_down),
        )

    def obstacles(self, force: bool) -> list[Fate]:
        """The pods for whose sake the drain must not begin."""
        return [
            each for each in self.fates if each.problem and (not force or each.problem is Problem.BLOCKED)
        ]


def plan_drain(
    instance: StrategyInstance, nodes: Collection[str], refused: Mapping[str, Refusal], now: float
) -> DrainPlan:
    """Simulate the drain of these nodes. `refused` has what the API server has said, by UID."""
    strategy, cluster = instance.strategy.inner, instance.accounting.cluster
    assert isinstance(strategy, Drain)
    request = strategy.args.request
    pods = [pod for node in sorted(nodes) for pod in cluster.pods_on(node)]
    daemons = [pod for pod in pods if pod.template.system.per_node and not pod.status.finished]
    covered = sorted(filter(request.covers, pods), key=str)
    unmoved = [fate for pod in covered if (fate := _not_moved(pod, request))]
    if not request.ignore_daemonsets:
        why, flag = "a DaemonSet owns it", "--ignore-daemonsets"
        unmoved += [Fate(pod, Action.NONE, "", Problem.BLOCKED, why, flag) for pod in daemons]
    with cluster.draft() as simulator:
        for node in nodes:
            simulator.cordon(node)
        simulation = _Simulation(instance, strategy, simulator, refused, now)
        moved = simulation.run([pod for pod in covered if not _not_moved(pod, request)])
    return DrainPlan(sorted(nodes), moved + unmoved, len(daemons))


def _not_moved(pod: Pod, request: DrainRequest) -> Fate | None:
    if pod.presence is TERMINATING:
        return Fate(pod, Action.WAIT, waits_for="it is terminating")
    if pod.leaving:
        return Fate(pod, Action.WAIT, waits_for=moved_by_another(pod))
    if not is_left_to_finish(pod, request.force):
        return None
    return Fate(pod, Action.WAIT, waits_for="it runs to completion")


def moved_by_another(pod: Pod) -> str:
    """The words for a pod that is leaving, though not by our doing."""
    record = pod.template.marks.released
    return f"{record.by or 'a descheduler'} has released it" if record else "its operator is moving it"


class _Simulation:
    """Moves pods one after another in a draft, each to where the scheduler would put it."""

    def __init__(
        self,
        instance: StrategyInstance,
        strategy: Drain,
        simulator: Simulator,
        refused: Mapping[str, Refusal],
        now: float,
    ) -> None:
        self._guards, self._context, self._strategy = instance.guards, instance.guards.context, strategy
        self._simulator, self._refused, self._now = simulator, refused, now

    def run(self, pods: list[Pod]) -> list[Fate]:
        # The guards are asked before anything has moved, since each pod goes once the last is replaced.
        holds = {pod.uid: self._holds(pod) for pod in pods}
        needs = {pod.uid: surge_need(self._context, pod, self._now) for pod in pods}
        alone = {pod.uid for pod in pods if self._is_alone(pod)}
        routes: dict[str, Route | Hold] = {}
        order: list[Pod] = []
        left = sorted(pods, key=self._choice_and_size)
        while left:
            for pod in left:
                routes[pod.uid] = self._move(pod, needs[pod.uid])
            # A pod may fit only once another has moved, such as one that it must run beside.
            if not (placed := [pod for pod in left if isinstance(routes[pod.uid], Route)]):
                break
            order, left = order + placed, [pod for pod in left if isinstance(routes[pod.uid], Hold)]
        fates = [self._fate(pod, holds[pod.uid], routes[pod.uid], pod.uid in alone) for pod in order + left]
        return list(self._with_stranded_siblings(fates))

    def _with_stranded_siblings(self, fates: list[Fate]) -> Iterator[Fate]:
        """Count the replicas that would stay Pending together, against their workload and their budget."""
        cluster, used = self._context.cluster, Counter[tuple[str, str]]()
        stranded = [each for each in fates if each.problem is Problem.STRANDED and each.pod.status.ready]
        lost = Counter(each.pod.template.workload for each in stranded)
        for fate in fates:
            if fate.problem is not Problem.STRANDED or not fate.pod.status.ready:
                yield fate
                continue
            template = fate.pod.template
            budgets, replicas = cluster.pdbs_of(template), cluster.replicas(template.workload)
            used.update(pdb.key for pdb in budgets)
            if pdb := next((pdb for pdb in budgets if used[pdb.key] > pdb.most_down), None):
                why = f"{fate.why}, and PodDisruptionBudget {pdb.name} lets no more pods stay Pending"
                yield fate._replace(action=Action.NONE, problem=Problem.BLOCKED, why=why)
            else:
                is_all = not budgets and replicas is not None and lost[template.workload] >= replicas.ready
                yield fate._replace(goes_down=fate.goes_down or is_all)

    def _choice_and_size(self, pod: Pod) -> tuple[int, int, int]:
        replacement = self._context.replacement(pod)
        requests, fitting = replacement.template.needs.requests, self._context.placement.fitting(replacement)
        return len(list(islice(fitting, FEW_NODES))), -requests.get("cpu", 0), -requests.get("memory", 0)

    def _holds(self, pod: Pod) -> list[Hold]:
        proposal = self._strategy.proposal(pod, force=False)
        holds = list(self._guards.holds(Request(proposal, self._now), FORESEE))
        need, owner = surge_need(self._context, pod, self._now), self._context.cluster.owner_of(pod.template)
        if need and need.obstacle and need.obstacle.transient:
            settles = not (owner and owner.paused)
            why = f"it needs a surge, and {need.obstacle.why if settles else 'its Deployment is paused'}"
            holds.insert(0, need.obstacle._replace(why=why, lifted_by="resuming it", transient=settles))
        return [proposal.obstacle, *holds] if proposal.obstacle is HAS_DATA else holds

    def _is_alone(self, pod: Pod) -> bool:
        """Whether its workload is down without it, even once all its other pods are ready."""
        context, template = self._context, pod.template
        if not template.controlled or not is_last_replica(context, pod):
            return False
        replicas = context.cluster.replicas(template.workload)
        size = context.cluster.declared_size_of(template) or (replicas.total if replicas else 1)
        return (
            size == 1
            or gang_of(context.cluster, context.settings, template) is not None
            or leads(context.settings, template)
        )

    def _move(self, pod: Pod, need: SurgeNeed | None) -> Route | Hold:
        context, proposal = self._context, self._strategy.proposal(pod, force=False)
        if not pod.template.controlled:
            return Route()
        if need and need.obstacle and need.obstacle.transient:
            need = need._replace(obstacle=None)  # The drain waits until its Deployment has settled.
        if isinstance(route := find_route(context, proposal, need), Hold):
            return route
        replacement = context.replacement(pod)
        if not route.scored and isinstance(
            pick := judge_landing(context, proposal, replacement, route.surge), Route
        ):
            route = route._replace(destination=pick.destination)
        self._simulator.place(replacement, route.destination or "")
        self._simulator.replace(pod)
        return route

    def _fate(self, pod: Pod, holds: list[Hold], route: Route | Hold, is_alone: bool) -> Fate:
        lasting = [each for each in holds if not ends_by_itself(each)]
        if isinstance(route, Hold) and route.guard == pdbs.GUARD:
            lasting.append(route)
        if lasting:
            return Fate(pod, Action.NONE, "", Problem.BLOCKED, lasting[0].why, remedy(lasting[0]))
        if refusal := self._refused.get(pod.uid):
            action = Action.NONE if refusal.problem is Problem.BLOCKED else Action.EVICT
            return Fate(pod, action, "", refusal.problem, refusal.why, goes_down=is_alone)
        if not pod.template.controlled:
            return Fate(pod, Action.EVICT, "", Problem.LOST, NOT_REPLACED.why, "--force")
        if isinstance(route, Hold):
            return Fate(pod, Action.EVICT, "", Problem.STRANDED, route.why, remedy(route), is_alone)
        action, waits_for = Action.SURGE if route.surge else Action.EVICT, holds[0].why if holds else ""
        fate = Fate(pod, action, route.destination or "", waits_for=waits_for)
        return self._going_down(fate, route) if is_alone and not route.surge else fate

    def _going_down(self, fate: Fate, route: Route) -> Fate:
        """Downtime that no drain could avoid is only announced."""
        context, pod = self._context, fate.pod
        never, refusal = never_surged(context, pod), context.state.refused_surges.of(pod.uid, self._now)
        is_avoidable = refusal and not (never and context.cluster.owner_of(pod.template))
        cause = refusal.why if refusal and is_avoidable else never or route.unsurged
        why = f"it is its workload's only ready pod, and cannot be surged: {cause}"
        if is_avoidable:
            return fate._replace(
                problem=Problem.DOWN, why=why, remedy="a change to that, or --force", goes_down=True
            )
        return fate._replace(why=why, goes_down=True)
