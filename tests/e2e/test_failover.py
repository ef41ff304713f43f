"""Two replicas on one Lease. How long a takeover needs is measured in tests/benchmarks/failover.py."""

import json
import signal

from tests.support import failover
from tests.support.failover import lease_flags
from tests.support.installed import LEASE, LEDGER
from tests.support.scene import TAINTS, Scene, lingering_pod


def holder(cluster):
    return cluster.api.get(LEASE)["spec"].get("holderIdentity")


def leads(replica):
    return replica.metrics().value("descheduler_leader") == 1


def evicted_by(replica):
    return [line["pod"] for line in replica.logs("Evicted pod")]


def test_a_clean_stop_hands_over_without_waiting_out_the_lease(cluster, controller):
    scene = Scene(cluster, "before", "after")
    leader, standby = controller(TAINTS), controller(TAINTS)  # The chart's Lease lasts 137 s.
    scene.condemn("before")
    scene.audit(leader, standby)
    assert (leads(leader), leads(standby), standby.get("/readyz")[0]) == (True, False, 200)

    assert leader.stop() == 0
    scene.condemn("after")
    scene.audit(leader, standby)
    assert (evicted_by(leader), evicted_by(standby)) == (["before"], ["after"])
    assert holder(cluster) == standby.wait_log("Became leader")["identity"]


def test_a_kill_hands_over_with_the_limits_use(cluster, controller):
    scene = Scene(cluster, "first", "second", "third")
    limited = TAINTS | {"maxNoOfPodsToEvictTotal": 2}
    leader, standby = controller(limited, *lease_flags(3)), controller(limited, *lease_flags(3))
    scene.condemn("first")
    leader.wait_log("Evicted pod")
    leader.signal(signal.SIGKILL)
    scene.condemn("second")

    assert standby.wait_log("Evicted pod", pod="second")["trigger"] == "became leader"
    cluster.taint("third", "broken")
    standby.wait_log("Holding pod", pod="third", heldBy="maxNoOfPodsToEvictTotal")
    scene.audit(leader, standby)


def test_a_leader_frozen_past_its_lease_evicts_nothing_and_becomes_a_standby(proxy, cluster, controller):
    scene = Scene(cluster, "later", "last")
    cluster.add_nodes("tainted", taints=["broken"])
    sleeper = controller(TAINTS, *lease_flags(3), kubeconfig=proxy.kubeconfig)
    heir = controller(TAINTS, *lease_flags(3))
    # It has decided on a newly bound pod, and wakes to the node's confirmation.
    with proxy.hold(path="/api/v1/nodes/tainted") as confirmation:
        cluster.create(lingering_pod("decided", "tainted"))
        scene.condemned.append("decided")
        confirmation.wait()
        sleeper.signal(signal.SIGSTOP)
    scene.false_alarm()
    heir.wait_log("Evicted pod", pod="decided")
    sleeper.signal(signal.SIGCONT)

    sleeper.wait_log("Lost leadership")
    scene.condemn("later")
    scene.audit(sleeper, heir)
    assert (leads(sleeper), sleeper.get("/healthz")[0]) == (False, 200)
    assert proxy.seen(resource="eviction") == []

    assert heir.stop() == 0
    scene.condemn("last")
    scene.audit(sleeper, heir)
    assert evicted_by(sleeper) == ["last"]


def test_sigterm_finishes_requests_saves_the_ledger_and_releases_the_lease(proxy, cluster, controller):
    scene = Scene(cluster, "under-way", "too-late")
    running = controller(TAINTS, kubeconfig=proxy.kubeconfig)
    with proxy.hold(resource="eviction") as slow:
        scene.condemn("under-way")
        slow.wait()
        running.signal(signal.SIGTERM)
        running.wait_log("Stopping", signal="SIGTERM")
        cluster.taint("too-late", "broken")
        assert running.get("/healthz")[0] == 200
        assert holder(cluster)

    assert running.wait() == 0
    assert evicted_by(running) == ["under-way"]
    assert [each.status for each in proxy.seen(resource="eviction")] == [201]
    [charge] = json.loads(cluster.api.get(LEDGER)["data"]["ledger.json"])["charges"]
    assert (charge["uid"], charge["at"] is not None) == (cluster.pod("under-way")["metadata"]["uid"], True)
    assert not holder(cluster)
    assert len(cluster.events("RemovePodsViolatingNodeTaints")) == 1


def test_sigterm_during_the_first_list_exits_zero_and_takes_no_lease(proxy, controller):
    slow = proxy.hold(resource="pods")
    running = controller(TAINTS, kubeconfig=proxy.kubeconfig, wait=False)
    slow.wait()
    assert running.stop() == 0
    assert proxy.seen(resource="leases") == []


def test_forced_failovers_under_churn_keep_one_leader_and_the_limit(cluster, controller):
    requests = failover.force_failovers(cluster, controller, len(failover.BLOWS))

    assert failover.evictions_without_the_lease(requests) == []
    times = failover.eviction_times(requests)
    assert len(times) > failover.LIMIT
    assert failover.most_in_a_window(times) <= failover.LIMIT
