"""Counts the gangs of one service as its replicas."""

from collections.abc import Iterable, Set
from typing import NamedTuple

from reconciler.cluster.wakeups import GangChanged, Until, Wake, Wakes, WorkloadChanged, WorkloadWatchChanged
from reconciler.guards.context import GuardContext
from reconciler.guards.replicas import inferred_size
from reconciler.guards.roles import named_gang, templates_of
from reconciler.guards.stalls import FaultChanged, Stall, stalls_of
from reconciler.model.roles import Gang


class OtherGangs(NamedTuple):
    """The state of a service's gangs, as one of them sees the others."""

    total: int  # It includes the one gang.
    ready: int
    down: int
    why_down: str
    wakes: Wakes


class _Service(NamedTuple):
    """The gangs that share a workload with one gang, and the workloads of all their members."""

    whole: Set[Gang]  # Every member is there and ready, and is to stay.
    broken: Set[Gang]
    lacking: int  # This many members are missing, by the sizes that the gangs state.
    workloads: Set[str]


def other_gangs(context: GuardContext, gang: Gang) -> OtherGangs:
    cluster = context.cluster
    own = cluster.cached(("workloads", gang), lambda: _workloads_of(context, [gang]))
    whole, broken, lacking, workloads = cluster.cached(("service", own), lambda: _service_of(context, own))
    wakes: list[Wake] = [GangChanged((each.namespace, each.keys, each.name)) for each in {gang, *broken}]
    wakes += [FaultChanged(gang.namespace), *map(WorkloadChanged, workloads)]
    wakes += (Until(until) for each in workloads for until in cluster.awaited_pods(each).values())
    # We cannot tell which gang any other missing pod belongs to, so each is taken to break one more.
    missing = max(0, sum(_missing(context, each) for each in workloads) - lacking)
    down = sorted(each.name for each in broken if each != gang)
    why_down = f"its service lacks {missing} of its pods"
    if down:
        more = f", nor are {len(down) - 1} more" if len(down) > 1 else ""
        why_down = f"the gang {down[0][:128]} is not fully ready{more}"
    return OtherGangs(
        total=len(whole) + len(broken),
        ready=max(0, len(whole) - (1 if gang in whole else 0) - missing),
        down=len(down) + missing,
        why_down=why_down,
        wakes=(WorkloadWatchChanged(), *wakes),
    )


def stalled_gangs(context: GuardContext, gang: Gang, now: float) -> list[Stall]:
    """One stall for each other gang of the service that has any."""
    cluster = context.cluster
    own = cluster.cached(("workloads", gang), lambda: _workloads_of(context, [gang]))
    workloads = cluster.cached(("service", own), lambda: _service_of(context, own)).workloads
    found: dict[Gang | None, Stall] = {}
    for stall in stalls_of(cluster, sorted(workloads), now):
        if stall.pod:
            found.setdefault(named_gang(context.settings, stall.pod.template), stall._replace(down=1))
    return [stall for other, stall in found.items() if other and other != gang]


def _workloads_of(context: GuardContext, gangs: Iterable[Gang]) -> frozenset[str]:
    templates = (each for gang in gangs for each in templates_of(context.cluster, context.settings, gang))
    return frozenset(each.workload for each in templates if each.workload)


def _service_of(context: GuardContext, workloads: Set[str]) -> _Service:
    cluster, settings = context.cluster, context.settings
    templates = (each for workload in workloads for each in cluster.templates.by_workload[workload])
    gangs = {gang for each in templates if (gang := named_gang(settings, each))}
    whole, broken, all_lacking = set(), set(), 0
    for gang in gangs:
        if not (members := list(cluster.replicas_of(templates_of(cluster, settings, gang)))):
            continue
        lacking = max(0, max(pod.template.role.gang_size for pod in members) - len(members))
        if lacking or not all(pod.status.ready and not pod.leaving for pod in members):
            broken.add(gang)
        else:
            whole.add(gang)
        all_lacking += lacking
    return _Service(whole, broken, all_lacking, _workloads_of(context, gangs))


def _missing(context: GuardContext, workload: str) -> int:
    """How many pods the workload should have, and has not."""
    cluster, replicas = context.cluster, context.cluster.replicas(workload)
    present = replicas.total if replicas else 0
    if (declared := cluster.declared_size(workload)) is not None:
        return max(0, declared - present)
    # A terminating pod can be present and yet outside the inferred size, and must not hide one that has gone.
    victims = map(cluster.pod, context.state.unreplaced[workload])
    gone = sum(not pod or pod.status.finished for pod in victims)
    return max(gone, inferred_size(context, workload) - present)
