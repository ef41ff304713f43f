"""A workload's last ready pod goes only if its replacement has a node."""

import pytest

from reconciler.sandbox.objects import node
from reconciler.testing.objects import policy, replica_set, replicas
from tests.guards.scene import TAINTS, arrive, change, enforcing, hold_of, loner, scene
from tests.support.objects import job

WIDE = {"cpu": "20"}


def test_held_until_a_node_takes_its_replacement():
    sim = enforcing(loner(**WIDE))
    assert sim.held == {"victim": "lastReplica"}
    assert "guards.lastReplica: false" in hold_of(sim, "victim").lifted_by
    sim.put(node("large", cpu="32"))
    assert sim.run().evicted == ["victim"]


def test_held_until_a_sibling_is_ready():
    assert arrive(enforcing(*replicas("web", "bad", **WIDE)), "second", "a").evicted == ["web-0"]


def test_only_the_last_is_held():
    sim = enforcing(*replicas("web", "bad", "bad", "worse", **WIDE), guards={"maxUnavailable": False})
    assert (len(sim.evicted), list(sim.held.values())) == (2, ["lastReplica"])


@pytest.mark.parametrize(
    ("objects", "guards"),
    [
        ([loner(**WIDE)], {"lastReplica": False}),
        ([loner(owner_kind="Job", **WIDE), job("victim")], {}),
        ([loner(owner_kind="DaemonSet", **WIDE)], {}),
        ([loner(**WIDE), replica_set("victim", 0)], {}),
        (replicas("web", "bad", ready=False, **WIDE), {}),
    ],
)
def test_exemptions(objects, guards):
    assert len(enforcing(*objects, guards=guards, evictor={"evictDaemonSetPods": True}).evicted) == 1


def test_its_own_node_will_do_for_a_restart():
    sim = scene(node("large", cpu="20", unschedulable=True), loner(on="large", **WIDE))
    assert sim.start(policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 60}})).held == {"victim": "lastReplica"}
    assert change(sim, "Node", "large", spec={"unschedulable": False}).evicted == ["victim"]


def test_two_do_not_count_on_the_same_room():
    sim = scene(node("large", cpu="32"), loner("one", **WIDE), loner("two", **WIDE))
    assert sim.plan(policy(TAINTS)) == (["one"], {"two": "lastReplica"})


def test_replica_with_nowhere_to_go_does_not_race_it_for_its_room():
    sim = enforcing(node("large", cpu="32"), loner("one", **WIDE), *replicas("web", "worse", "a", **WIDE))
    assert (sim.evicted, sim.held) == (["one"], {"web-0": "lastReplica"})
    assert arrive(sim, "one-again", "large", app="one", **WIDE).evicted == ["one", "web-0"]


def test_new_room_goes_first_to_a_replacement_that_is_waiting():
    sim = enforcing(loner("one", **WIDE), *replicas("web", "worse", "a", **WIDE))
    arrive(sim, "new", None, ready=False, status={"phase": "Pending"}, **WIDE).put(node("large", cpu="32"))
    assert (sim.run().evicted, sim.held) == (["web-0"], {"one": "lastReplica"})
