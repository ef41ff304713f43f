"""PodDisruptionBudgets as the API server reads them, maxUnavailable and maxUnreadyNodes."""

import pytest

from reconciler.model.marks import REQUEST_EVICT_ONLY
from reconciler.sandbox.objects import node
from reconciler.testing.objects import budget, namespace, policy, replicas, running
from tests.guards.scene import TAINTS, arrive, enforcing, guards_holding, hold_of, loner, scene
from tests.support.simulation import Simulation

ALWAYS = {"unhealthyPodEvictionPolicy": "AlwaysAllow"}


def web(count, on="bad", **keywords):
    return replicas("web", *[on] * count, **keywords)


def behind(pdb):
    pdb["metadata"]["generation"], pdb["status"]["observedGeneration"] = 2, 1
    return pdb


@pytest.mark.parametrize(
    ("status", "budgets", "why"),
    [
        ({}, [budget("web", 1)], None),
        ({}, [budget("web", 0)], "no more disruptions"),
        ({}, [budget("web", -1)], "no more disruptions"),
        ({}, [budget("web", 0, **ALWAYS)], "no more disruptions"),
        ({}, [behind(budget("web", 5))], "behind its spec"),
        ({}, [budget("web", 5), budget("web", 5, name="twin")], "more than one"),
        ({}, [budget("db", 0)], None),
        ({}, [budget("web", 0, namespace="shop")], None),
        ({}, [budget("all", 0, selector={})], "no more disruptions"),
        ({}, [budget("none", 0, selector=None)], None),
        ({"phase": "Pending", "ready": False}, [budget("web", 0, 0, 2), budget("web", 0, name="twin")], None),
        ({"ready": False}, [budget("web", 0, healthy=2, desired=2)], None),
        ({"ready": False}, [budget("web", 0, healthy=1, desired=2)], "no more disruptions"),
        ({"ready": False}, [budget("web", 0, healthy=0, desired=0)], "no more disruptions"),
        ({"ready": False}, [budget("web", 0, healthy=1, desired=2, **ALWAYS)], None),
        ({"ready": False}, [budget("web", 5, **ALWAYS), budget("web", 5, name="twin")], "more than one"),
    ],
)
def test_pod_is_held_if_the_api_server_would_refuse_it(status, budgets, why):
    sim = enforcing(namespace("shop"), running(web(1)[0], **status), *budgets)
    assert (sim.evicted, sim.held) == (([], {"web-0": "pdb"}) if why else (["web-0"], {}))
    assert not why or why in hold_of(sim, "web-0").why


def test_failed_and_request_only_pods_skip_budgets():
    failed = running(web(1, "a")[0], ready=False, phase="Failed")
    asking = loner("asking", labels={"app": "web"}, annotations={REQUEST_EVICT_ONLY: ""})
    sim = scene(failed, asking, budget("web", 0, 0, 2)).start(policy(TAINTS, "RemoveFailedPods"))
    assert sorted(sim.evicted) == ["asking", "web-0"]


def test_our_evictions_count_until_the_budget_shows_them():
    sim = enforcing(*web(5), budget("web", 2))
    assert (sim.evicted, guards_holding(sim)) == (["web-0", "web-1"], {"pdb"})

    def shows(allowed, *names):
        pdb = sim.get("PodDisruptionBudget", "web")
        pdb["status"] |= {"disruptionsAllowed": allowed, "disruptedPods": dict.fromkeys(names, "")}
        sim.put(pdb)
        return len(sim.run(1).evicted)

    assert shows(1, "web-0") == 2
    assert shows(0, "web-0", "web-1") == 2
    assert shows(1) == 3


def test_deleting_an_overlapping_budget_wakes_the_pod():
    sim = enforcing(*web(1), budget("web", 1), budget("web", 1, name="twin"))
    assert sim.run(3600).evicted == []
    sim.delete("PodDisruptionBudget", "twin")
    assert sim.run().evicted == ["web-0"]


@pytest.mark.parametrize(
    ("size", "share", "gone"),
    [
        (1, None, 1),
        (4, None, 1),
        (5, None, 2),
        (8, None, 2),
        (8, "50%", 4),
        (8, 3, 3),
        (8, 0, 0),
        (8, False, 8),
    ],
)
def test_workload_loses_its_share_rounded_up_and_no_more_however_long_it_waits(size, share, gone):
    sim = enforcing(*web(size), guards={} if share is None else {"maxUnavailable": share})
    assert list(sim.held.values()) == ["maxUnavailable"] * (size - gone)
    assert len(sim.run(86400).evicted) == gone


def test_replacement_frees_a_place_only_once_it_is_ready():
    sim = enforcing(*web(4))
    assert len(arrive(sim, "new", None, ready=False, status={"phase": "Pending"}).evicted) == 1
    assert len(arrive(sim, "new", "a", ready=False).evicted) == 1
    assert len(arrive(sim, "new", "a").evicted) == 2


def test_unready_pod_uses_up_the_share_but_may_itself_go():
    pods = web(4)
    running(pods[3], ready=False)
    sim = enforcing(*pods)
    assert (sim.evicted, guards_holding(sim)) == (["web-3"], {"maxUnavailable"})


def test_replicasets_of_one_deployment_share_one_allowance():
    def revision(digest):
        return replicas(f"web-{digest}", "bad", "bad", labels={"pod-template-hash": digest})

    assert len(enforcing(*revision("abc"), *revision("def")).evicted) == 1


def test_budget_takes_the_place_of_the_share():
    sim = enforcing(*web(4))
    sim.put(budget("web", 3))
    assert len(sim.run().evicted) == 4


def with_unready(unready, total, **guards):
    others = [node(f"n{index}", ready=index >= unready) for index in range(total - 1)]
    return Simulation(node("bad", taints=["broken"]), *others, loner()).start(policy(TAINTS, guards=guards))


@pytest.mark.parametrize(
    ("unready", "total", "guards", "guard"),
    [
        (3, 5, {}, None),
        (4, 8, {}, "maxUnreadyNodes"),
        (9, 20, {}, None),
        (10, 20, {}, "maxUnreadyNodes"),
        (10, 20, {"maxUnreadyNodes": False}, None),
        (5, 20, {"maxUnreadyNodes": 5}, None),
        (6, 20, {"maxUnreadyNodes": 5}, "maxUnreadyNodes"),
        (1, 2, {"maxUnreadyNodes": False}, "tooFewNodes"),
    ],
)
def test_too_many_unready_nodes_hold_everything_until_one_recovers(unready, total, guards, guard):
    sim = with_unready(unready, total, **guards)
    assert (sim.evicted, sim.held.get("victim")) == ([] if guard else ["victim"], guard)
    sim.put(node("n0"))
    assert sim.run().evicted == ["victim"]


@pytest.mark.parametrize("change", [lambda sim: sim.delete("Node", "n0"), lambda sim: sim.put(node("new"))])
def test_node_that_leaves_or_joins_can_lift_the_hold(change):
    sim = with_unready(4, 8)
    assert sim.evicted == []
    change(sim)
    assert sim.run().evicted == ["victim"]
