"""Balancing takes replicas before lone pods, and waits for them."""

import pytest

from reconciler.sandbox.objects import node
from reconciler.testing.objects import budget, policy, replica_set, replicas
from tests.guards.scene import arrive, hold_of, loner
from tests.support.simulation import Simulation

ARGS = {"thresholds": {"cpu": 40}, "targetThresholds": {"cpu": 50}}
LOW = policy({"LowNodeUtilization": ARGS}, guards={"settle": False})
ONE = {"cpu": "1"}


def crowded(*more, web=4, **rules):
    """Node `full` must lose two pods. By name, the lone pods would go first."""
    singles = [loner(f"app-{index}", "full", **ONE) for index in range(6 - web)]
    return Simulation(
        node("full"), node("free"), *singles, *replicas("web", *["full"] * web, **ONE, **rules), *more
    )


def pdb(allowed, expected):
    made = budget("web", allowed, healthy=3, desired=3)
    made["status"]["expectedPods"] = expected
    return made


def test_it_waits_for_the_next_replica():
    sim = crowded().start(LOW)
    assert (sim.run(60).evicted, sim.held) == (["web-0"], {"web-1": "maxUnavailable"})
    assert arrive(sim, "new", "free", **ONE).evicted == ["web-0", "web-1"]


def test_without_guards_the_order_is_upstreams():
    assert crowded().plan(LOW, guards=False)[0] == ["app-0", "app-1"]


def test_priority_comes_first():
    assert crowded(priority=1).plan(LOW)[0] == ["app-0", "app-1"]


def test_the_last_ready_pod_of_a_pair_still_comes_before_lone_pods():
    assert crowded(web=2).plan(LOW) == (["web-0"], {"web-1": "maxUnavailable"})


@pytest.mark.parametrize(("expected", "evicted"), [(4, []), (3, ["app-0", "app-1"])])
def test_it_waits_for_a_pdb_that_is_recovering_but_not_for_one_that_never_allows(expected, evicted):
    assert crowded(pdb(0, expected)).plan(LOW)[0] == evicted


def test_it_does_not_wait_for_a_replica_that_could_not_move_anyway():
    sim = crowded(replica_set("web", 6), nodeSelector={"kubernetes.io/hostname": "full"})
    assert sim.plan(LOW)[0] == ["app-0", "app-1"]


def test_after_ten_minutes_other_replicas_go_but_no_lone_pod():
    others = replicas("worker", "full", "free", "full", cpu="100m")
    sim = crowded(replica_set("web", 6), *others).start(LOW)
    assert (sim.run(590).evicted, sim.run(20).evicted) == ([], ["worker-0"])
    assert "does not go in place of default/web-0" in hold_of(sim, "app-0").why


def test_futile_move_of_a_replica_is_not_followed_by_lone_pods():
    sim = arrive(crowded().start(LOW), "back", "full", **ONE).run(200)
    assert (sim.evicted, sim.held["back"], sim.held["app-0"]) == (["web-0"], "backoff", "lastReplica")


@pytest.mark.parametrize(("age", "evicted"), [(60, []), (3600, ["worker-0"])])
def test_one_pass_waits_only_for_a_workload_that_has_lately_gained_a_pod(age, evicted):
    others = replicas("worker", "full", "free", "full", cpu="100m")
    assert crowded(replica_set("web", 6), *others, age=age).plan(LOW)[0] == evicted
