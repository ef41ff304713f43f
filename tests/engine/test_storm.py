"""Whatever happens while reviews are paused and requests are open, the engine's promises hold."""

import os
import re
from dataclasses import replace
from functools import cache

import pytest

from reconciler.cluster.wakeups import NodePredicate, WakeOn
from reconciler.disruption.command import Command
from reconciler.disruption.instance import ScopeKey
from reconciler.disruption.moves import Move
from reconciler.disruption.reservation import Reservation
from reconciler.engine.findings import Finding
from reconciler.guards.limits import Charge
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod, Template
from reconciler.testing.chaos import APPS
from reconciler.testing.objects import policy
from reconciler.testing.triggers import NO_WAITS
from tests.engine.storm import WINDOW, Storm
from tests.engine.test_incremental import PROVIDERS, TRIALS, instances_of
from tests.support.memory import reachable
from tests.support.simulation import loaded

SEEDS = int(os.environ.get("STORM_SEEDS", "12"))  # Raise it for a longer hunt.
LEFTOVERS = Pod, Node, Template, Command, Reservation, Move, Charge, Finding, ScopeKey, WakeOn, NodePredicate
NAMES = re.compile(r"[np][0-9]+(/[0-9]+)?|\w+/ReplicaSet/\w+")  # Of nodes, pods, UIDs and workloads.
SETTINGS = [
    {"guards": NO_WAITS},
    {"guards": NO_WAITS, "maxNoOfPodsToEvictTotal": 3},
    {"guards": NO_WAITS | {"placement": False}, "maxNoOfPodsToEvictPerNode": 1},
    {"guards": {"settle": "2s", "rate": {"perSecond": 1, "burst": 2}}, "maxNoOfPodsToEvictPerNamespace": 4},
]


@cache
def policies_of(name):
    """The strategy's instances and one that competes with them, under each of the settings."""
    rival = replace(instances_of("RemovePodsViolatingNodeTaints").instances[0], id="rival")
    instances = (*instances_of(name).instances, rival)
    bare = (loaded(policy("RemoveDuplicates", metricsProviders=PROVIDERS, **each)) for each in SETTINGS)
    return [replace(each, instances=instances) for each in bare]


def check_limits(storm):
    for at, settings, pod in storm.taken:
        recent = [other for then, _, other in storm.taken if at - WINDOW < then < at or other is pod]
        for limit, counted in (
            (settings.max_total, recent),
            (settings.max_per_node, [other for other in recent if other.node == pod.node]),
            (settings.max_per_namespace, [other for other in recent if other.namespace == pod.namespace]),
        ):
            assert limit is None or len(counted) <= limit, f"{pod} was over a limit of {limit}"


def check_nothing_was_missed(storm):
    """With the clock still, a review of everything admits nobody and holds the same pods."""

    def held():
        return {(each.instance.id, each.pod.name): each.hold.guard for each in storm.engine.findings}

    storm.calm(6)
    before = held()
    storm.engine.start("check")
    while storm.engine.step():
        pass
    missed = {(each.owner.id, each.eviction.pod.name) for each in storm.tracker.outbox}
    assert not missed, {each: before.get(each) for each in missed}
    assert held().keys() == before.keys(), held().items() ^ before.items()


def check_nothing_is_left(storm):
    """Once the cluster is empty, the engine keeps no record, command or finding alive."""
    for kind, name in sorted(storm.objects, reverse=True):
        storm.delete(kind, name)
    storm.store.usage.put("", None)
    storm.calm(2 * 86400)
    storm.engine.prune()
    strategies = [each.strategy.inner for each in storm.engine.instances]  # Their caches are bounded.
    alive = list(reachable(storm.engine, stop_at=[storm, storm.journal, *strategies]))
    assert {type(each).__name__ for each in alive if isinstance(each, LEFTOVERS)} == set()
    assert {each for each in alive if isinstance(each, str) and NAMES.fullmatch(each)} == set()


@pytest.mark.parametrize("name", TRIALS)
def test_a_storm_breaks_no_promise(name):
    evictions = 0
    for seed in range(SEEDS):
        policies = policies_of(name)
        first = seed % len(policies)
        storm = Storm(seed, policies[first:] + policies[:first], TRIALS[name][0] * 3 + APPS)
        try:
            for _ in range(8):
                for _ in range(storm.pick([20, 150])):
                    storm.blow()
                check_nothing_was_missed(storm)
            check_limits(storm)
            check_nothing_is_left(storm)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        evictions += len(storm.taken)
    assert evictions > SEEDS
