"""maxUnavailable and the tracking of replacements, where the owner's size is known."""

import pytest

from reconciler.sandbox.objects import deployment, node
from reconciler.testing.objects import policy, replica_set, replicas
from tests.guards.scene import TAINTS, arrive, change, enforcing, hold_of, scene, terminate
from tests.support.objects import daemonset, statefulset

LIFETIME = {"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}
DAEMONS = {"evictDaemonSetPods": True}


def test_pod_that_is_missing_for_any_reason_is_down():
    sim = enforcing(replica_set("web", 4), *replicas("web", "bad", "a", "a"))
    assert hold_of(sim, "web-0").why.startswith("1 of its workload's 4 pods")
    assert arrive(sim, "fourth", "a").evicted == ["web-0"]


def test_scale_down_lifts_the_hold_and_earns_no_backoff():
    sim = enforcing(replica_set("web", 4), *replicas("web", "bad", "worse", "a", "a"))
    assert sim.evicted == ["web-0"]
    sim.taint("worse")
    change(sim, "ReplicaSet", "web", spec={"replicas": 3}).run(6)
    assert not sim.engine.accounting.cluster.bookings
    sim.run(600).taint("worse", "broken")
    assert sim.run().evicted == ["web-0", "web-1"]


def test_surplus_pods_do_not_all_go_in_one_step():
    sim = scene(replica_set("web", 2), *replicas("web", *["bad"] * 6))
    assert sim.plan(policy(TAINTS))[0] == ["web-0"]


def test_size_is_inferred_while_its_watch_is_broken():
    sim = enforcing(replica_set("web", 4), *replicas("web", "bad", "a", "a"))
    sim.store.workloads["ReplicaSet"].set_available(False)
    assert sim.run().evicted == ["web-0"]


def test_decision_is_withdrawn_if_a_sibling_goes_down_before_it_is_sent():
    sim = scene(replica_set("web", 3), *replicas("web", "bad", "a", "a"))
    sim.accepting = False
    [command] = sim.start(policy(TAINTS)).engine.tracker.outbox
    assert sim.engine.tracker.still_wanted(command)
    assert not terminate(sim, "web-1").engine.tracker.still_wanted(command)


@pytest.mark.parametrize("owner", [[statefulset("db", 3)], []], ids=["known", "inferred"])
def test_statefulset_pod_is_down_from_its_deletion_until_it_is_ready_again(owner):
    sim = scene(*owner, *replicas("db", "a", "b", "b", owner_kind="StatefulSet")).start(policy(TAINTS))
    again = sim.get("Pod", "db-2")
    terminate(sim, "db-2").taint("a", "broken")
    assert sim.run(600).held == {"db-0": "maxUnavailable"}
    sim.delete("Pod", "db-2")
    assert sim.run(5).evicted == []
    del again["metadata"]["uid"]
    sim.put(again)
    assert sim.run().evicted == ["db-0"]


def test_statefulset_pod_that_does_not_return_is_inferred_to_be_scaled_away():
    sim = scene(*replicas("db", "a", "b", "b", owner_kind="StatefulSet")).start(policy(TAINTS))
    sim.delete("Pod", "db-2")
    sim.taint("a", "broken")
    assert (sim.run(295).evicted, sim.run(10).evicted) == ([], ["db-0"])


@pytest.mark.parametrize(("management", "late"), [("OrderedReady", False), ("Parallel", True)])
def test_ordered_statefulset_that_waits_its_turn_is_not_late(management, late):
    owner = statefulset("db", 2)
    owner["spec"]["podManagementPolicy"] = management
    sim = enforcing(owner, *replicas("db", "a", "bad", owner_kind="StatefulSet"))
    assert sim.evicted == ["db-1"]
    change(sim, "Pod", "db-0", status={"conditions": []}).run(600)
    assert bool(sim.engine.accounting.state.backoffs.workloads) == late


def test_daemonset_pods_on_lost_nodes_are_not_counted_as_available():
    owner = daemonset("agent") | {"status": {"desiredNumberScheduled": 2}}
    young = replicas("agent", "a", "b", "bad", "worse", owner_kind="DaemonSet", age=0)[2:]
    sim = scene(owner, *replicas("agent", "a", "b", owner_kind="DaemonSet"), *young)
    sim.start(policy(LIFETIME, evictor=DAEMONS))
    assert (sim.run(30).evicted, sim.held) == (["agent-0"], {"agent-1": "maxUnavailable"})


def test_daemonset_pod_is_freed_when_its_node_is_lost_to_the_daemonset():
    sim = scene(node("c"), *replicas("agent", "a", "b", "c", owner_kind="DaemonSet"))
    assert sim.start(policy(LIFETIME, evictor=DAEMONS)).evicted == ["agent-0"]
    sim.taint("c", "broken")
    assert sim.run().evicted == ["agent-0", "agent-2"]


def test_replica_set_is_named_by_its_owner_not_by_its_name():
    hashed = {"pod-template-hash": "abc"}
    adopted, lookalike = replica_set("legacy"), replica_set("shop-abc", labels=hashed)
    adopted["metadata"]["ownerReferences"] = [{"kind": "Deployment", "name": "web", "controller": True}]
    sim = scene(*replicas("legacy", "a"), *replicas("shop-abc", "a", labels=hashed), deployment("web"))

    def workloads():
        return sorted(pod.template.workload for pod in sim.store.pods.values())

    assert workloads() == ["default/Deployment/shop", "default/ReplicaSet/legacy"]
    sim.put(adopted, lookalike)
    assert workloads() == ["default/Deployment/web", "default/ReplicaSet/shop-abc"]


@pytest.mark.parametrize("start", [0, 3])
def test_statefulset_pods_that_are_scaled_away_are_not_counted_as_available(start):
    owner = statefulset("db", 3)
    owner["spec"]["ordinals"] = {"start": start}
    nodes = ["bad" if start <= index < start + 3 else "a" for index in range(6)]
    assert enforcing(owner, *replicas("db", *nodes, owner_kind="StatefulSet")).evicted == [f"db-{start}"]


def test_statefulset_pod_that_is_scaled_away_waits_for_the_one_that_is_exiting():
    sim = scene(statefulset("db", 1), *replicas("db", "a", "b", "a", owner_kind="StatefulSet"))
    terminate(sim.start(policy(TAINTS)), "db-2").taint("b", "broken")
    assert sim.run().held == {"db-1": "maxUnavailable"}


def test_daemonset_whose_template_has_come_to_tolerate_the_taint_keeps_its_budget():
    owner = daemonset("agent", tolerations=[{"key": "broken"}]) | {"status": {"desiredNumberScheduled": 2}}
    sim = enforcing(owner, *replicas("agent", "bad", "worse", owner_kind="DaemonSet"), evictor=DAEMONS)
    assert len(sim.evicted) == 1
