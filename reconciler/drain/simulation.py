"""Simulates a drain: what becomes of each pod, and what would keep the drain from ending well."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from reconciler.cluster.view import ClusterView
from reconciler.disruption.instance import StrategyInstance
from reconciler.drain.holds import broken_replica, ends_by_itself, moved_by_another, remedy, why_terminating
from reconciler.drain.landings import find_landings
from reconciler.drain.plan import Action, DrainPlan, Fate, Problem, Refusal
from reconciler.drain.request import DrainRequest
from reconciler.drain.strategy import HAS_DATA, NOT_REPLACED, Drain, is_left_to_finish
from reconciler.guards import pdbs, replacement
from reconciler.guards.chain import FORESEE, GuardChain
from reconciler.guards.context import GuardContext, Request
from reconciler.guards.holds import Hold, Route
from reconciler.guards.last_replica import is_last_replica
from reconciler.guards.replicas import why_broken
from reconciler.guards.roles import gang_of, leads
from reconciler.guards.surge import never_surged, surge_need
from reconciler.model.marks import DAEMON_POD, EVICT
from reconciler.model.pods import TERMINATING, Pod
from reconciler.model.workloads import occupies_node


def plan_drain(
    instance: StrategyInstance, nodes: Collection[str], refused: Mapping[str, Refusal], now: float
) -> DrainPlan:
    """Simulate the drain of these nodes. `refused` has what the API server has said, by UID."""
    strategy, cluster = instance.strategy.inner, instance.accounting.cluster
    assert isinstance(strategy, Drain)
    request = strategy.args.request
    pods = sorted((pod for node in nodes for pod in cluster.pods_on(node)), key=str)
    daemons = [pod for pod in pods if pod.template.is_daemon and not pod.status.finished]
    covered = {pod: _not_moved(cluster, pod, request) for pod in pods if request.covers(pod)}
    with cluster.draft() as simulator:
        for node in nodes:
            simulator.cordon(node)
        to_move = [pod for pod, fate in covered.items() if not fate]
        judge = _Judge(instance.guards, strategy, now)
        landings = find_landings(instance.guards.context, strategy, to_move, now)
        moved = [judge.fate(pod, route, refused.get(pod.uid)) for pod, route in landings]
    fates = [*_with_stranded_siblings(cluster, moved), *filter(None, covered.values())]
    if not request.ignore_daemonsets:
        fates += [_blocked(pod, _why_daemon(pod), "--ignore-daemonsets") for pod in daemons]
    return DrainPlan(sorted(nodes), fates, len(daemons), sum(map(occupies_node, pods)) - len(covered))


def _why_daemon(pod: Pod) -> str:
    return "a DaemonSet owns it" if pod.template.system.per_node else f"it is marked {DAEMON_POD}"


def _blocked(pod: Pod, why: str, lifted_by: str = "") -> Fate:
    return Fate(pod, Action.NONE, "", Problem.BLOCKED, why, lifted_by)


def _not_moved(cluster: ClusterView, pod: Pod, request: DrainRequest) -> Fate | None:
    if pod.presence is TERMINATING:
        return Fate(pod, Action.WAIT, waits_for=why_terminating(cluster, pod))
    if pod.leaving:
        return Fate(pod, Action.WAIT, waits_for=moved_by_another(pod))
    if not is_left_to_finish(pod, request.force):
        return None
    if pod.status.phase == "Pending" and (why := why_broken(cluster, pod)):
        return _blocked(pod, f"it runs to completion, but {why}", f'deleting it, or {EVICT}: "true"')
    return Fate(pod, Action.WAIT, waits_for="it runs to completion")


class _Judge:
    """Gives each pod that is to move its fate, from the guards' holds and its landing."""

    def __init__(self, guards: GuardChain, strategy: Drain, now: float) -> None:
        self._guards, self._context, self._strategy, self._now = guards, guards.context, strategy, now

    def fate(self, pod: Pod, route: Route | Hold, refusal: Refusal | None) -> Fate:
        holds, is_alone = self._holds(pod), _is_alone(self._context, pod)
        lasting = [each for each in holds if not ends_by_itself(each)]
        if isinstance(route, Hold) and route.guard == pdbs.GUARD:
            lasting.append(route)
        if lasting:
            return _blocked(pod, lasting[0].why, remedy(lasting[0]))
        if refusal and not refusal.for_now:
            return _blocked(pod, refusal.why)
        if fate := self._behind_a_broken_replica(pod, holds):
            return fate
        if not pod.template.controlled:
            return Fate(pod, Action.EVICT, "", Problem.LOST, NOT_REPLACED.why, "--force")
        if isinstance(route, Hold):
            return Fate(pod, Action.EVICT, "", Problem.STRANDED, route.why, remedy(route), is_alone)
        waits_for = refusal.why if refusal else holds[0].why if holds else ""
        fate = Fate(
            pod, Action.SURGE if route.surge else Action.EVICT, route.destination or "", waits_for=waits_for
        )
        return self._going_down(fate, route) if is_alone and not route.surge else fate

    def _holds(self, pod: Pod) -> list[Hold]:
        proposal = self._strategy.proposal(pod, force=False)
        holds = list(self._guards.holds(Request(proposal, self._now), FORESEE))
        need, owner = surge_need(self._context, pod, self._now), self._context.cluster.owner_of(pod.template)
        if need and need.obstacle and need.obstacle.transient:
            settles = not (owner and owner.paused)
            why = f"it needs a surge, and {need.obstacle.why if settles else 'its Deployment is paused'}"
            holds.append(need.obstacle._replace(why=why, lifted_by="resuming it", transient=settles))
        return [proposal.obstacle, *holds] if proposal.obstacle is HAS_DATA else holds

    def _behind_a_broken_replica(self, pod: Pod, holds: list[Hold]) -> Fate | None:
        """The fate of a pod that would wait for another which shows no sign of turning ready."""
        waits = [each for each in holds if each.awaits_workload and each.until is None]
        broken = waits and broken_replica(self._context.cluster, pod, self._strategy.args.nodes)
        if not broken:
            return None
        hard = next((each for each in waits if each.guard in (pdbs.GUARD, replacement.GUARD)), None)
        hold = hard or waits[0]
        why = hold.why if hold.stalled else f"{hold.why}, and {broken}"
        if hard:
            return _blocked(
                pod, why, remedy(hard) if hard.stalled else f"mending that pod, or {remedy(hard)}"
            )
        is_last = is_last_replica(self._context, pod)
        return Fate(pod, Action.EVICT, "", Problem.DOWN, why, "mending that pod, or --force", is_last)

    def _going_down(self, fate: Fate, route: Route) -> Fate:
        """Downtime that no drain could avoid is only announced."""
        context, pod = self._context, fate.pod
        never, refusal = never_surged(context, pod), context.state.refused_surges.of(pod.uid, self._now)
        is_avoidable = refusal and not (never and context.cluster.owner_of(pod.template))
        cause = refusal.why if refusal and is_avoidable else never or route.unsurged
        fate = fate._replace(
            why=f"no other pod stands in for it, and it cannot be surged: {cause}", goes_down=True
        )
        return (
            fate._replace(problem=Problem.DOWN, remedy="a change to that, or --force")
            if is_avoidable
            else fate
        )


def _is_alone(context: GuardContext, pod: Pod) -> bool:
    """Whether its workload is down without it, even once all its other pods are ready."""
    cluster, template = context.cluster, pod.template
    if not template.controlled or not is_last_replica(context, pod):
        return False
    size, is_leader = cluster.declared_size_of(template) or 0, leads(context.settings, template)
    if size == 1 or gang_of(cluster, context.settings, template):
        return True
    others = [
        each
        for each in cluster.replicas_of(cluster.templates.by_workload[template.workload])
        if each.uid != pod.uid
    ]
    has_peer = any(
        not each.leaving and leads(context.settings, each.template) == is_leader for each in others
    )
    return not has_peer and (is_leader or len(others) + 1 >= size)


def _with_stranded_siblings(cluster: ClusterView, fates: list[Fate]) -> Iterator[Fate]:
    """Count the replicas that would stay Pending together, against their workload and their budget."""
    used = Counter[tuple[str, str]]()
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
            yield _blocked(fate.pod, why, fate.remedy)
        else:
            is_all = not budgets and replicas is not None and lost[template.workload] >= replicas.ready
            yield fate._replace(goes_down=fate.goes_down or is_all)
