"""Whatever happens while reviews are paused and requests are open, the engine's promises hold."""

import json
import os
import re
from dataclasses import replace
from datetime import datetime
from functools import cache
from itertools import product

import pytest

from reconciler.cluster.wakeups import NodePredicate, WakeOn
from reconciler.disruption.command import Command
from reconciler.disruption.instance import ScopeKey
from reconciler.disruption.leftovers import GRACE
from reconciler.disruption.moves import Move
from reconciler.disruption.reservation import Reservation
from reconciler.engine.findings import Finding
from reconciler.guards.limits import Charge
from reconciler.model.marks import AVOID, MOVE
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod, Template
from reconciler.planners.room.plan import STUCK_AFTER
from reconciler.strategies.forecast import ForecastKind
from reconciler.testing.chaos import APPS, NAMESPACES, OPT_OUT
from reconciler.testing.objects import namespace, policy
from reconciler.testing.simulation import loaded
from reconciler.testing.triggers import NO_WAITS
from tests.engine.replica_sets import is_active, is_released
from tests.engine.storm import WINDOW, Storm
from tests.engine.test_incremental import PROVIDERS, TRIALS, instances_of
from tests.support.memory import reachable

SEEDS = int(os.environ.get("STORM_SEEDS", "12"))  # Raise it for a longer hunt.
LEFTOVERS = Pod, Node, Template, Command, Reservation, Move, Charge, Finding, ScopeKey, WakeOn, NodePredicate
# This matches the names of nodes, pods, UIDs and workloads.
NAMES = re.compile(r"[np][0-9]+(/[0-9]+)?|\w+/(ReplicaSet|Deployment)/[\w-]+")
TIMEOUT = 15
MOVES = {"steer": True, "surge": True, "timeout": f"{TIMEOUT}s"}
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
    common = {"metricsProviders": PROVIDERS, "moves": MOVES}
    bare = [loaded(policy("RemoveDuplicates", **common, **each)) for each in SETTINGS]
    moves = bare[0].instances[0].profile.moves
    instances = tuple(
        replace(each, profile=replace(each.profile, moves=moves))
        for each in (*instances_of(name).instances, rival)
    )
    return [replace(each, instances=instances) for each in bare]


def check_nothing_raised(storm):
    """A strategy that raises is switched off, and a guard that raises holds its pod. Neither fails a test."""
    if storm.journal.errors:
        raise storm.journal.errors[0]
    storm.raise_errors(storm.engine)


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
        """A balancing review ends at a hold on all pods, so which others it has tried depends on history."""
        found = list(storm.engine.findings)
        ended = {
            each.instance
            for each in found
            if each.hold.applies_to_all_pods and each.instance.spec.strategy.balancing
        }
        return {
            (each.instance.id, "any" if each.instance in ended else each.pod.name): each.hold.guard
            for each in found
        }

    storm.calm(6)
    before = held()
    if any(each.kind is ForecastKind.EMPTYING for _, each in storm.engine.findings.forecasts()):
        return  # A review of everything forgets which node is being drained, and may choose another.
    storm.engine.start("check")
    while storm.engine.step():
        pass
    missed = {(each.owner.id, each.eviction.pod.name) for each in storm.tracker.outbox}
    assert not missed, {each: before.get(each) for each in missed}
    if sum(each.name == "ConsolidateNodes" for each in storm.engine.instances) > 1:
        return  # Which of two instances gets a node depends on history.
    assert held().keys() == before.keys(), held().items() ^ before.items()


def written(storm):
    """The nodes that have our taint and the running pods that are released, by name."""
    return {
        name: each
        for (kind, name), each in storm.objects.items()
        if (kind == "Node" and any(taint["key"] == AVOID for taint in each["spec"]["taints"]))
        or (kind == "Pod" and is_released(each) and is_active(each))
    }


def check_no_write_is_left(storm):
    """Each write is undone in time. At rest, only the empty nodes of ConsolidateNodes keep our taint."""
    storm.calm(TIMEOUT + GRACE)
    for name, each in written(storm).items():
        if record := each["metadata"]["annotations"].get(MOVE):  # The storm also wipes annotations.
            until = datetime.fromisoformat(json.loads(record)["until"]).timestamp()
            assert until > storm.now, f"the write to {name} is overdue"
    storm.put(*(namespace(name, annotations=OPT_OUT) for name in NAMESPACES))  # No further move can begin.
    storm.calm(TIMEOUT + 10)
    if any(each.name == "MakeRoomForPendingPods" for each in storm.engine.instances):
        storm.calm(STUCK_AFTER)  # It keeps a room while its pods exit, and in a calm none does.
    may_stay = set()
    if any(each.name == "ConsolidateNodes" for each in storm.engine.instances):
        pods = filter(is_active, (storm.objects["Pod", name] for name in storm.names("Pod")))
        may_stay = set(storm.names("Node")) - {each["spec"].get("nodeName") for each in pods}
    assert written(storm).keys() <= may_stay


def check_nothing_is_left(storm):
    """Once the cluster is empty, the engine and its strategies keep no record, command or finding alive."""
    for kind, name in sorted(storm.objects, reverse=True):
        storm.delete(kind, name)
    storm.store.usage.put("", None)
    storm.calm(2 * 86400)
    storm.engine.prune()
    storm.engine.accounting.state.drains.take_removed()  # The controller does this as it counts the savings.
    # The pods in these would keep entries in the store's weak dictionaries.
    storm.sent.clear()
    storm.taken.clear()
    alive = list(reachable(storm.engine, stop_at=[storm, storm.journal]))
    assert {type(each).__name__ for each in alive if isinstance(each, LEFTOVERS)} == set()
    assert {each for each in alive if isinstance(each, str) and NAMES.fullmatch(each)} == set()


def blow_through(name, seed):
    """Run one storm to its end, with every check. Returns it, and how many pods it has evicted."""
    policies = policies_of(name)
    first = seed % len(policies)
    storm = Storm(seed, policies[first:] + policies[:first], TRIALS[name][0] * 3 + APPS)
    try:
        for _ in range(8):
            for _ in range(storm.pick([20, 150])):
                storm.blow()
            check_nothing_raised(storm)
            check_nothing_was_missed(storm)
        check_no_write_is_left(storm)
        check_limits(storm)
        evictions = len(storm.taken)
        check_nothing_is_left(storm)
        check_nothing_raised(storm)
    except Exception as error:
        error.add_note(f"seed {seed}")
        raise
    return storm, evictions


@pytest.mark.parametrize("name", TRIALS)
def test_a_storm_breaks_no_promise(name, sampled, few_seeds):
    evictions = sum(blow_through(name, seed)[1] for seed in sampled(range(SEEDS)))
    assert evictions > SEEDS or few_seeds


def test_the_storms_surge_and_steer():
    """The checks on writes would prove nothing if these did not happen."""
    seen = set()
    for seed, name in product(range(SEEDS), ["RemovePodsViolatingNodeTaints", "ConsolidateNodes"]):
        storm, _ = blow_through(name, seed)
        seen.update(each.rstrip("0123456789") for each in storm.writes)
        if storm.surged:
            seen.add("evict")
        if seen == {"surge p", "evict", "undo p", "steer n", "undo n"}:
            return
    pytest.fail(f"only these happened: {seen}")
