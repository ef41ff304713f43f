"""Counts the gangs of one service as its replicas."""

from typing import NamedTuple

from reconciler.cluster.wakeups import PeersChanged, Until, Wake, Wakes, WorkloadChanged, WorkloadWatchChanged
from reconciler.guards.context import GuardContext
from reconciler.guards.replicas import inferred_size
from reconciler.guards.roles import named_gang, templates_of
from reconciler.guards.state import GangTally
from reconciler.model.roles import Gang


class OtherGangs(NamedTuple):
    """The state of a service's gangs, as one of them sees the others."""

    total: int  # With the one gang.
    ready: int
    down: int
    wakes: Wakes


def other_gangs(context: GuardContext, gang: Gang) -> OtherGangs:
    """The service of a gang is all that the workloads of its members run."""
    cluster, state = context.cluster, context.state
    workloads = frozenset(each.workload for each in templates_of(cluster, context.settings, gang)) - {""}
    # A dry run ends a move without changing the view, and time alone ends the wait for a lost pod.
    awaited = [until for each in workloads for until in cluster.awaited_pods(each)]
    basis = cluster.version, len(awaited), sum(len(state.unreplaced[each]) for each in workloads)
    if workloads not in state.gang_tallies or state.gang_tallies[workloads][0] != basis:
        state.gang_tallies[workloads] = basis, _tally(context, workloads)
    whole, broken, missing = state.gang_tallies[workloads][1]
    wakes: list[Wake] = [WorkloadWatchChanged(), *map(WorkloadChanged, workloads), *map(Until, awaited)]
    # We cannot tell which gang a missing pod belongs to, so each is taken to break one more of the others.
    return OtherGangs(
        total=len(whole) + len(broken),
        ready=max(0, len(whole) - (gang in whole) - missing),
        down=len(broken) - (gang in broken) + missing,
        wakes=(PeersChanged(gang.namespace), *wakes),
    )


def _tally(context: GuardContext, workloads: frozenset[str]) -> GangTally:
    cluster, settings = context.cluster, context.settings
    templates = [each for workload in workloads for each in cluster.templates.by_workload[workload]]
    gangs = {gang for each in templates if (gang := named_gang(settings, each))}
    whole, broken, explained = set(), set(), 0
    for gang in gangs:
        if not (members := list(cluster.replicas_of(templates_of(cluster, settings, gang)))):
            continue
        lacking = max(0, max(pod.template.role.gang_size for pod in members) - len(members))
        if lacking or not all(pod.status.ready and not pod.leaving for pod in members):
            broken.add(gang)
        else:
            whole.add(gang)
        explained += lacking
    missing = sum(_missing(context, workload) for workload in workloads)
    return GangTally(whole, broken, max(0, missing - explained))


def _missing(context: GuardContext, workload: str) -> int:
    """How many pods the workload should have, and has not."""
    declared, replicas = context.cluster.declared_size(workload), context.cluster.replicas(workload)
    size = inferred_size(context, workload) if declared is None else declared
    return max(0, size - (replicas.total if replicas else 0))
