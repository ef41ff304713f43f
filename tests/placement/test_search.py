"""One replica's refusal is reused only for replicas that would get the same."""

import random

import pytest

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.view import ClusterView
from reconciler.model.objects import Sample, Usage
from reconciler.placement.fit import Fit
from reconciler.placement.search import Goal, NoFit, Placement
from reconciler.sandbox.objects import HOSTNAME, ZONE, node
from reconciler.testing.objects import anti_affinity, policy, replicas, spread
from tests.support.simulation import Simulation

LOW = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}
RULES = {
    "zone spread": {"topologySpreadConstraints": [spread("web")]},
    "host spread": {"topologySpreadConstraints": [spread("web", HOSTNAME)]},
    "zone anti-affinity": {"affinity": anti_affinity("web", ZONE)},
    "host anti-affinity": {"affinity": anti_affinity("web")},
    "zone affinity": {"affinity": {"podAffinity": anti_affinity("web", ZONE)["podAntiAffinity"]}},
}


@pytest.mark.parametrize("rule", ["zone spread", "zone anti-affinity"])
def test_a_replica_moves_within_its_zone_though_its_sibling_cannot_leave_its_own(rule):
    nodes = node("a1", zone="a"), node("b1", zone="b"), node("b2", zone="b")
    fillers = replicas("filler", "a1", "b1", cpu="4", priority=2_000_000_000)
    sim = Simulation(*nodes, *fillers, *replicas("web", "a1", "b1", cpu="1", **RULES[rule]))
    assert sim.plan(policy({"LowNodeUtilization": LOW}))[0] == ["web-1"]
    assert sim.start(policy({"LowNodeUtilization": LOW})).run(60).evicted == ["web-1"]


def test_a_replica_that_uses_little_moves_though_its_sibling_uses_too_much():
    sim = Simulation(node("a"), node("b"), *replicas("web", "a", "a"))
    nodes = {name: Sample(sim.now, {"cpu": cpu, "memory": 1}) for name, cpu in (("a", 7000), ("b", 0))}
    sim.store.usage.put(
        "", Usage(nodes, {("default", "web-0"): {"cpu": 6000}, ("default", "web-1"): {"cpu": 1000}})
    )
    low = {"LowNodeUtilization": LOW | {"metricsUtilization": {"source": "KubernetesMetrics"}}}
    assert sim.plan(policy(low, metricsProviders=[{"source": "KubernetesMetrics"}]))[0] == ["web-1"]


@pytest.mark.parametrize("rule", RULES)
def test_a_search_finds_a_node_exactly_when_a_fresh_one_does(rule):
    outcomes = set()
    for seed in range(150):
        chance, names = random.Random(seed), [f"n{index}" for index in range(6)]
        nodes = [
            node(name, zone=chance.choice(["a", "b", "c", None]), taints=["x"] * (chance.random() < 0.2))
            for name in names
        ]
        store = Simulation(*nodes, *replicas("web", *chance.choices(names, k=4), **RULES[rule])).store
        cluster, wanted = ClusterView(Overlay(store)), chance.sample(names, 2)
        goal = chance.choice(
            [None, Goal("unwanted", lambda each, wanted=wanted: 0 if each.name in wanted else None)]
        )
        shared = Placement(cluster)
        for pod in store.pods.values():
            reused, fresh = shared.search(pod, goal), Placement(cluster).search(pod, goal)
            assert reused == fresh or (type(reused), type(fresh)) == (NoFit, NoFit), f"seed {seed}"
            outcomes.add(type(fresh))
    assert outcomes == {str, NoFit}


def test_replicas_in_one_position_share_one_search(monkeypatch):
    names = [f"n{index}" for index in range(50)]
    nodes = *(node(name, zone="full") for name in names), node("other", zone="empty", taints=["x"])
    sim = Simulation(*nodes, *replicas("web", *names, **RULES["zone spread"], **RULES["host anti-affinity"]))
    examined, refusal = [], Fit.refusal
    monkeypatch.setattr(Fit, "refusal", lambda fit, each: examined.append(each.name) or refusal(fit, each))
    evicted, held = sim.plan(policy("RemovePodsViolatingTopologySpreadConstraint"))
    assert (evicted, len(held), examined) == ([], 50, ["other"])
