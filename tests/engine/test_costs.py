"""Counts that keep large clusters affordable. The benchmarks measure what they buy."""

import gc
import tracemalloc

import orjson
import pytest

from reconciler.cluster.store import Store
from reconciler.guards import chain, max_unavailable
from reconciler.placement.fit import Fit
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import PODS
from tests.benchmarks import templates
from tests.benchmarks.turnover import returned, round_of, turnover_policy
from tests.benchmarks.world import SLOTS, World, node_name, policy
from tests.support import objects
from tests.support.memory import reachable, shared_parts
from tests.support.simulation import Simulation, replicas, running


def at_rest(size, **changes):
    sim = Simulation(*World(size).everything()).start(policy(**changes)).run(60)
    assert not sim.evicted and not sim.held
    sim.journal.reviews.clear()
    return sim


@pytest.fixture
def examined(monkeypatch):
    """The nodes that the scheduler's filters have been run on."""
    nodes, refusal = [], Fit.refusal
    monkeypatch.setattr(Fit, "refusal", lambda fit, node: nodes.append(node) or refusal(fit, node))
    return nodes


def test_bytes_a_pod():
    wires = [orjson.dumps(each) for each in World(100).everything() if each["kind"] == "Pod"]
    intake = Intake(Store(lambda: 0), PODS)
    gc.collect()
    tracemalloc.start()
    try:
        for text in wires:
            intake.put(orjson.loads(text))
        used = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(intake.table) == 100 * SLOTS
    assert used / len(wires) < 850


@pytest.mark.parametrize("size", [100, 200])
def test_emptying_a_node_costs_the_same_in_any_cluster(size, examined):
    sim = at_rest(size, evictor={"nodeFit": True})
    sim.taint(node_name(0), "drain")
    assert len(sim.run().evicted) == SLOTS
    assert len(sim.journal.reviews) <= 45
    assert len(examined) <= 2 * SLOTS


def test_a_full_cluster_refuses_without_examining_nodes_and_wakes_when_room_appears(examined):
    world, sim = World(100), at_rest(100, evictor={"nodeFit": True})
    for number in range(world.size):
        node = world.node(number)
        node["status"]["allocatable"]["pods"] = str(SLOTS)
        node["spec"]["taints"] = [objects.taint("drain")] * (number < 5)
        sim.put(node)
    assert set(sim.run().held.values()) == {"nodeFit"} and len(sim.held) == 5 * SLOTS
    assert len(examined) == 0

    sim.journal.reviews.clear()
    sim.put(templates.touched(world.pod(50, 0), 1))
    assert sim.run().journal.reviews == []
    sim.delete("Pod", world.pod(50, 9)["metadata"]["name"])
    assert len(sim.run().evicted) == 1
    assert len(examined) <= 5 * len(sim.held)


def entries(root):
    """How many objects and entries the root keeps alive."""
    return sum(1 + (len(each) if isinstance(each, dict | set | list) else 0) for each in reachable(root))


def test_turnover_leaves_nothing_behind():
    sim = Simulation(objects.node("a"), objects.node("b")).start(turnover_policy())
    sizes, guards = [], set()
    for number in range(30):
        namespace, nodes, pods = round_of(number, workloads=12)
        sim.put(namespace, *nodes, *pods)
        evicted = set(sim.run().evicted)
        guards |= set(sim.held.values())
        sim.put(*[returned(pod) for pod in pods if pod["metadata"]["name"] in evicted][:2])
        guards |= set(sim.run().held.values())
        for kind, name in [key for key in sim.objects if key[1].startswith("round-")]:
            sim.delete(kind, name)
        if number % 10 == 9:
            sim.run(600).engine.prune()
            sim.evicted_at.clear()
            sim.journal.__init__()
            gc.collect()
            sizes.append((entries(sim.engine), shared_parts()))
    assert {"mark", "backoff", "maxNoOfPodsToEvictPerNode"} <= guards
    assert sizes[-1][0] < sizes[0][0] + 20  # Fewer than one entry a round.
    assert sizes[-1][1] <= sizes[0][1]


@pytest.mark.parametrize(
    ("kind", "counted"), [("ReplicaSet", "max_unavailable_hold"), ("DaemonSet", "will_be_replaced")]
)
def test_a_large_workload_past_its_lifetime_costs_a_few_checks_a_pod(monkeypatch, kind, counted):
    module = chain if kind == "ReplicaSet" else max_unavailable
    real, calls = getattr(module, counted), []
    monkeypatch.setattr(module, counted, lambda *args, **more: calls.append(1) or real(*args, **more))
    names = [f"n{number}" for number in range(200)]
    owner = objects.replica_set("web", 200) | {"kind": kind, "status": {"desiredNumberScheduled": 200}}
    sim = Simulation(owner, *map(objects.node, names), *replicas("web", *names, owner_kind=kind))
    lifetime, guards = {"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}, {"maxUnavailable": 1}
    sim.start(objects.policy(lifetime, evictor={"evictDaemonSetPods": True}, guards=guards))
    new = objects.pod("new", "n0", owner="web", owner_kind=kind, labels={"app": "web"})
    sim.put(running(new, age=0))
    assert len(sim.run().evicted) == 2
    assert len(calls) < 25 * len(names)  # One check for each pair would be 100 a pod.
