"""Who goes first, when a limit or the rate lets only some go."""

import random

import pytest

from reconciler.model.pods import PREFERRED, REQUIRED
from reconciler.sandbox import objects
from reconciler.testing.objects import pod, policy, replicas, running, spread
from tests.support.simulation import Simulation

COST = "controller.kubernetes.io/pod-deletion-cost"
POLICY = {"RemovePodsViolatingNodeTaints": {"preferLabelSelector": {"matchLabels": {"env": "test"}}}}
IN_ORDER = {
    "low-priority": {"priority": 1, "cpu": "1"},
    "preferred": {"priority": 5, "labels": {"env": "test"}, "cpu": "1"},
    "best-effort": {"priority": 5, "cpu": None, "memory": None},
    "cheap": {"priority": 5, "annotations": {COST: "-1"}, "cpu": "1"},
    "a-name": {"priority": 5, "cpu": "1"},
    "b-name": {"priority": 5, "cpu": "1"},
    "preferred-but-important": {"priority": 9, "labels": {"env": "test"}},
}


def tainted_cluster(seed):
    shuffled, nodes = random.Random(seed), ["a", "b", "c"]
    names = shuffled.sample(list(IN_ORDER), len(IN_ORDER))
    pods = [running(pod(name, shuffled.choice(nodes), **IN_ORDER[name])) for name in names]
    sim = Simulation(*map(objects.node, [*nodes, "spare"]), *pods)
    for node in nodes:
        sim.taint(node, "bad")
    return sim


def test_a_plan_has_one_order_across_nodes():
    for seed in range(10):
        assert tainted_cluster(seed).plan(policy(POLICY))[0] == list(IN_ORDER)


def test_the_controller_keeps_that_order_under_a_limit():
    for seed in range(10):
        sim = tainted_cluster(seed).start(policy(POLICY, maxNoOfPodsToEvictTotal=2), window=60)
        assert sim.evicted == list(IN_ORDER)[:2]
        assert sim.run(300).evicted == list(IN_ORDER)


@pytest.mark.parametrize("types", [[REQUIRED, PREFERRED], [PREFERRED, REQUIRED]])
def test_node_affinity_takes_its_types_in_the_order_listed(types):
    on_ssd = {"matchExpressions": [{"key": "ssd", "operator": "Exists"}]}
    terms = {REQUIRED: {"nodeSelectorTerms": [on_ssd]}, PREFERRED: [{"weight": 1, "preference": on_ssd}]}
    pods = [
        running(pod(kind, "hdd", priority=-place, affinity={"nodeAffinity": {kind: terms[kind]}}))
        for place, kind in enumerate(types)
    ]
    sim = Simulation(objects.node("hdd"), objects.node("ssd", labels={"ssd": ""}), *pods)
    rule = {"RemovePodsViolatingNodeAffinity": {"nodeAffinityType": types}}
    assert sim.plan(policy(rule, maxNoOfPodsToEvictPerNode=1))[0] == types[:1]


def test_spread_moves_a_pod_that_chooses_no_nodes_before_one_of_lower_priority():
    rule = {"labels": {"app": "web"}, "topologySpreadConstraints": [spread("web")]}
    nodes = (objects.node(zone, zone=zone, labels={"os": "linux"}) for zone in "ab")
    choosy = replicas("choosy", "a", priority=0, nodeSelector={"os": "linux"}, **rule)
    sim = Simulation(*nodes, *choosy, *replicas("free", "a", priority=9, **rule))
    assert sim.plan(policy("RemovePodsViolatingTopologySpreadConstraint"))[0] == ["free-0"]
