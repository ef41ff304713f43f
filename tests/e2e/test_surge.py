"""A replacement that starts before its pod goes, under the real Deployment and disruption controllers."""

import pytest

from reconciler.sandbox import path_of
from reconciler.sandbox.objects import deployment
from reconciler.testing.objects import pdb, policy
from tests.support.gauges import wait_holds, wait_metric
from tests.support.moves import (
    MOVES,
    ReadyCounts,
    drawn_to,
    names,
    slow_starter,
    wait_clean,
    wait_replacement,
    written,
)
from tests.support.objects import kubelet
from tests.support.wait import wait_until

TAINTS = "RemovePodsViolatingNodeTaints"
SURGING = policy(TAINTS, moves={"surge": True})
WEB = path_of(deployment("web"))


def test_single_replicas_leave_a_tainted_node_and_are_never_down(cluster, controller):
    cluster.add_nodes("old")
    slow = {"annotations": kubelet(ready_after=0.5)}
    old = names(cluster.deploy(deployment("open", **slow), deployment("guarded", **slow)))
    cluster.create(pdb("guarded", minAvailable=1))
    cluster.add_nodes("new")
    process = controller(SURGING)
    with ReadyCounts(cluster) as ready:
        cluster.taint("old", "repair")
        cluster.recorder.wait_for(*old)
        assert [wait_clean(cluster, app, 1) for app in ("open", "guarded")] == [["new"], ["new"]]
        assert wait_until(lambda: len(ready.lowest) == 2 and ready.lowest) == {"open": 1, "guarded": 1}
    wait_metric(process, MOVES, 2, strategy=TAINTS, outcome="helped")
    assert [line["steps"] for line in process.logs("Evicted pod")] == [["surge", "evict"]] * 2
    assert process.logs("Eviction failed") == []

    events = wait_until(lambda: len(found := cluster.events("PodEvicted")) == 2 and found)
    [told] = (each for each in events if each["regarding"]["name"] == "open")
    owner = cluster.api.get(path_of(deployment("open")))
    assert (told["regarding"]["kind"], told["regarding"]["uid"]) == ("Deployment", owner["metadata"]["uid"])
    assert old[0] in told["note"] and "repair" in told["note"]
    assert all("repair" in each["note"] for each in wait_until(lambda: cluster.events(TAINTS)))


def test_lone_replica_that_is_drawn_to_its_node_is_steered_and_surged(cluster, controller):
    cluster.add_nodes("a")
    drawn_to(cluster, "a", "web", 1, cpu="2500m")
    drawn_to(cluster, "a", "other", 1, cpu="2500m")
    cluster.add_nodes("b")
    low = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}
    with ReadyCounts(cluster) as ready:
        process = controller(policy(low, guards={"settle": "0s"}, moves={"steer": True, "surge": True}))
        assert process.wait_log("Evicted pod")["steps"] == ["steer", "surge", "evict"]
        assert sorted(wait_clean(cluster, "web", 1) + wait_clean(cluster, "other", 1)) == ["a", "b"]
        assert list(wait_until(lambda: ready.lowest).values()) == [1]


@pytest.fixture
def surging(cluster, controller):
    """Starts a surge whose replacement is bound and not ready. Gives the controller, the old and the new."""

    def start(policy=SURGING):
        cluster.add_nodes("old")
        old = slow_starter(cluster)
        cluster.add_nodes("new")
        process = controller(policy)
        cluster.taint("old", "repair")
        process.wait_log("Replacement landed", pod=old)
        assert written(cluster) == [old]
        return process, old, wait_replacement(cluster, old)

    return start


def test_rollout_in_mid_move(cluster, surging):
    process, _, _ = surging()
    cluster.api.patch(WEB, {"spec": {"template": {"metadata": {"annotations": kubelet(ready_after=0)}}}})
    assert process.wait_log("Calling off a move")["why"] == "its Deployment is paused or rolling out"
    assert wait_clean(cluster, "web", 1) == ["new"]
    assert cluster.recorder.names == []


def test_scale_to_zero_in_mid_move(cluster, surging):
    process, _, _ = surging()
    cluster.api.patch(WEB, {"spec": {"replicas": 0}})
    process.wait_log("Put pod back")
    assert (wait_clean(cluster, "web", 0), cluster.recorder.names) == ([], [])


def test_replacement_that_never_turns_ready(cluster, surging):
    with ReadyCounts(cluster) as ready:
        process, old, _ = surging(policy(TAINTS, moves={"surge": True, "timeout": "3s"}))
        assert (
            process.wait_log("Calling off a move")["why"]
            == "it waited 3s for its replacement to be available"
        )
        assert (wait_clean(cluster, "web", 1), names(cluster.pods())) == (["old"], [old])
    assert ready.lowest == {}
    wait_metric(process, MOVES, 1, strategy=TAINTS, outcome="undone")
    assert process.wait_log("Backing off")
    [event] = wait_until(lambda: cluster.events("MoveUndone"))
    assert event["regarding"]["name"] == "web"


def test_clean_stop_puts_the_pod_back(cluster, surging):
    process, _, _ = surging()
    assert (process.stop(), written(cluster)) == (0, [])
    assert wait_clean(cluster, "web", 1) == ["old"]


def test_pod_that_cannot_be_put_back_is_reported_as_stuck_until_it_can(proxy, cluster, controller):
    cluster.add_nodes("old")
    old = slow_starter(cluster)
    cluster.add_nodes("new")
    process = controller(SURGING, kubeconfig=proxy.kubeconfig)
    proxy.lose_reply(method="PATCH")
    cluster.taint("old", "repair")
    process.wait_log("Replacement landed", pod=old)
    with proxy.fail(403, method="PATCH", times=None):
        cluster.taint("old")
        assert "reconciler clean-up" in process.wait_log("Cannot undo a move")["error"]
        wait_metric(process, "descheduler_stuck_moves", 1)
    assert wait_clean(cluster, "web", 1) == ["old"]
    wait_metric(process, "descheduler_stuck_moves", 0)
    wait_holds(process)
