"""With only the image changed, the controller runs under upstream's role."""

from reconciler.testing.objects import pdb, pod
from tests.deploy.rendered import upstream_kubeconfig
from tests.support.scene import TAINTS, Scene
from tests.support.wait import wait_until

CHECKS_OFF = "Some checks are off for lack of permission"


def warnings(replica):
    return [line for line in replica.logs() if line["level"] != "info"]


def test_upstreams_role_is_enough_to_evict_hold_and_hand_over(cluster, controller):
    scene = Scene(cluster, "first", "second", "over")
    cluster.deploy(pod("covered", "first", labels={"app": "covered"}))
    cluster.create(pdb("covered", minAvailable=1))
    kubeconfig, limited = upstream_kubeconfig(cluster), TAINTS | {"maxNoOfPodsToEvictPerNamespace": 1}
    leader = controller(limited, kubeconfig=kubeconfig)
    standby = controller(TAINTS, kubeconfig=kubeconfig)
    # The standby's housekeeping has had its turn at warning.
    wait_until(lambda: standby.metrics().value("descheduler_event_loop_lag_seconds_count") > 20, interval=0.3)

    scene.condemn("first")
    scene.audit(leader, standby)
    leader.wait_log("Holding pod", pod="covered")
    cluster.taint("over", "broken")
    leader.wait_log("Holding pod", pod="over", heldBy="maxNoOfPodsToEvictPerNamespace")
    cluster.taint("over")
    assert leader.stop() == 0
    scene.condemn("second")
    scene.audit(leader, standby)
    wait_until(lambda: len(cluster.events("RemovePodsViolatingNodeTaints")) == 2)

    for replica in (leader, standby):
        [warning] = warnings(replica)
        assert warning["msg"] == CHECKS_OFF
        checks = warning["checks"]
        assert len(checks) == 10
        for kind in ("deployments", "replicasets", "statefulsets", "daemonsets", "jobs", "services"):
            assert f'resources: ["{kind}"]' in " ".join(checks.values())
        assert 'resources: ["persistentvolumes"]' in checks["volume zones in placement"]
        assert 'resources: ["deschedulingpolicies"]' in checks["DeschedulingPolicy resources"]
        assert 'resources: ["configmaps"]' in checks["limits and back-offs that survive a restart"]
        assert (
            '"descheduler-history", "descheduler-history-pending"' in checks["a history that outlasts Events"]
        )


def test_upstreams_role_is_enough_for_one_pass(cluster, controller):
    Scene(cluster, "victim").condemn("victim")
    running = controller(TAINTS, "--once", kubeconfig=upstream_kubeconfig(cluster))
    assert running.wait() == 0
    assert [each.name for each in cluster.recorder.wait()] == ["victim"]
    assert [line["msg"] for line in warnings(running)] == [CHECKS_OFF]


def test_the_charts_role_turns_no_check_off(cluster, controller):
    scene = Scene(cluster, "victim")
    running = controller(TAINTS | {"maxNoOfPodsToEvictTotal": 1})
    scene.condemn("victim")
    scene.audit(running)
    assert running.stop() == 0
    assert [line["msg"] for line in warnings(running)] == ["There is no ledger yet"]
