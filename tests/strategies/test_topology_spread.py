"""A spread constraint that only some of the pods which it counts carry."""

import pytest

from reconciler.sandbox.objects import node
from reconciler.testing.objects import pod, policy, replicas, running, spread
from tests.guards.scene import arrive
from tests.support.simulation import Simulation

SPREAD, TAINTS = "RemovePodsViolatingTopologySpreadConstraint", "RemovePodsViolatingNodeTaints"
RULE = {"topologySpreadConstraints": [spread("web")]}


def lopsided(size, carrier_on="east", **carrier):
    """`web-0` alone carries the constraint, and the west zone is empty."""
    pods = replicas("web", carrier_on, **RULE, **carrier) + replicas("web", *["east"] * size)[1:]
    nodes = node("east", zone="east"), node("west", zone="west"), node("bad", zone="east", taints=["broken"])
    return Simulation(*nodes, *pods)


@pytest.mark.parametrize("guards", [True, False])
@pytest.mark.parametrize(("size", "moves"), [(2, 1), (4, 2), (7, 3)])
def test_evicting_its_only_carrier_does_not_end_a_constraint(size, moves, guards):
    evicted, _ = lopsided(size).plan(policy(SPREAD, guards={"maxUnavailable": False}), guards)
    assert evicted == [f"web-{index}" for index in range(moves)]


def test_nor_does_another_strategy_evicting_that_carrier():
    evicted, _ = lopsided(6, carrier_on="bad").plan(policy(TAINTS, SPREAD), guards=False)
    assert evicted == ["web-0", "web-1", "web-2"]


def test_the_imbalance_keeps_its_age_while_the_carrier_is_replaced():
    sim = lopsided(4).start(policy(SPREAD)).run(35)
    assert (sim.evicted, set(sim.held.values())) == (["web-0"], {"maxUnavailable"})
    assert arrive(sim, "new", "west", **RULE).evicted == ["web-0", "web-1"]


def test_a_constraint_ends_with_a_carrier_that_never_comes_back():
    sim = lopsided(4).start(policy(SPREAD)).run(200)
    assert (sim.evicted, sim.held) == (["web-0"], {})


@pytest.mark.parametrize("successor", ["web-v2", "another"], ids=["a rollout", "its workload is deleted"])
def test_or_with_one_whose_replacement_will_not_carry_it(successor):
    def replica(name, on, owner, **template):
        labels = {"app": "web", "pod-template-hash": owner.rpartition("-")[2]}
        return running(pod(name, on, owner=owner, labels=labels, **template))

    nodes = node("east", zone="east"), node("west", zone="west"), node("bad", zone="west", taints=["broken"])
    plain = (replica(f"new-{index}", "east", successor) for index in range(8))
    sim = Simulation(*nodes, replica("old", "bad", "web-v1", **RULE), *plain)
    assert sim.start(policy(TAINTS, SPREAD)).run(600).evicted == ["old"]
