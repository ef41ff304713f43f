"""Pods whose owner's template sets nodeName, so that their replacements skip the scheduler."""

import pytest

from reconciler.engine.plan import PlanRun
from reconciler.sandbox.objects import deployment
from reconciler.testing.objects import policy, replica_set, replicas
from reconciler.testing.simulation import loaded
from tests.guards.scene import DUPLICATES, TAINTS, change, enforcing, hold_of, loner, scene
from tests.planners.test_consolidation import consolidating, pool
from tests.planners.test_make_room import STEER, fragmented, making_room
from tests.support.simulation import deployed, replica

LIFETIME = {"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}


def owner(kind, **template):
    return deployment("victim", **template) | {"kind": kind}


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet", "Job"])
def test_pod_that_would_return_is_held_until_the_template_changes(kind):
    victim = replica("victim", "bad", "victim") if kind == "Deployment" else loner(owner_kind=kind)
    sim = enforcing(owner(kind, nodeName="bad"), victim)
    hold = hold_of(sim, "victim")
    assert hold.guard == "replacement" and not hold.transient
    assert hold.why.endswith("sets nodeName, so its replacement would skip the scheduler and return to bad")
    sim.put(owner(kind))
    assert sim.run().evicted == ["victim"]


def created_with_node(victim, generated):
    written = {"f:spec": {"f:nodeName": {}}, "f:metadata": {"f:generateName": {}} if generated else {}}
    victim["metadata"]["managedFields"] = [{"fieldsV1": {"f:status": {}}}, {"fieldsV1": written}]
    return victim


@pytest.mark.parametrize(
    ("api_version", "kind", "generated", "evicted"),
    [
        ("example.com/v1", "Engine", False, []),
        ("v1", "ReplicationController", True, []),
        ("v1", "ReplicationController", False, ["victim"]),  # It has adopted the pod.
    ],
)
def test_pod_itself_decides_where_its_owners_template_is_not_read(api_version, kind, generated, evicted):
    victim = created_with_node(loner(owner_kind=kind), generated)
    victim["metadata"]["ownerReferences"][0]["apiVersion"] = api_version
    assert enforcing(victim).evicted == evicted


def test_template_that_no_longer_names_a_node_outweighs_the_pod():
    assert enforcing(owner("ReplicaSet"), created_with_node(loner(), generated=True)).evicted == ["victim"]


def test_daemon_set_does_not_bring_a_pod_back_to_a_tainted_node():
    objs = owner("DaemonSet", nodeName="bad"), loner(owner_kind="DaemonSet")
    assert enforcing(*objs, evictor={"evictDaemonSetPods": True}).evicted == ["victim"]


@pytest.mark.parametrize(("old", "new", "evicted"), [("bad", "", []), ("", "bad", ["web-0"])])
def test_pods_own_replica_set_decides_while_its_deployment_is_paused(old, new, evicted):
    paused, pod = deployed("web", "bad", nodeName=new)
    paused["spec"]["paused"], pod["spec"]["nodeName"] = True, "bad"
    own = replica_set("web-5d9f8b7c6", labels=pod["metadata"]["labels"], nodeName=old)
    own["metadata"]["ownerReferences"] = [{"kind": "Deployment", "name": "web", "controller": True}]
    assert enforcing(paused, own, pod).evicted == evicted


def test_duplicates_stay_until_the_template_changes():
    sim = scene(replica_set("web", 2, nodeName="a"), *replicas("web", "a", "a"))
    assert sim.start(policy(DUPLICATES, guards={"settle": False})).evicted == []
    sim.put(replica_set("web", 2))
    assert len(sim.run().evicted) == 1


def test_planners_leave_the_pod_and_its_neighbours():
    draining = pool(replica_set("two", nodeName="light")).start(consolidating()).run(60)
    assert (draining.evicted, draining.writes) == ([], [])
    assert "sets nodeName" in draining.forecasts["light"].why
    assert fragmented(replica_set("x", nodeName="a")).start(making_room(**STEER)).run(60).evicted == []


@pytest.mark.parametrize("on", ["a", "bad"])
@pytest.mark.parametrize(("size", "wanted"), [(1, {"own"}), (2, {"own", None})])
def test_old_pod_is_restarted_in_place_with_no_surge(on, size, wanted):
    sim = scene(*deployed("web", *[on] * size, nodeName=on))
    made = PlanRun(sim.store, loaded(policy(LIFETIME, moves={"surge": True})), True).run()
    [eviction] = [each.eviction for each in made.evictions]
    assert ("own" if eviction.destination == on else eviction.destination) in wanted
    assert not eviction.route.surge


def test_last_replica_is_not_restarted_onto_a_node_that_is_gone():
    sim = scene(owner("ReplicaSet", nodeName="gone"), loner(on="a")).start(policy(LIFETIME))
    assert sim.held == {"victim": "lastReplica"}
    template = owner("ReplicaSet", nodeName="a")["spec"]["template"]
    assert change(sim, "ReplicaSet", "victim", spec={"template": template}).evicted == ["victim"]


def test_guard_can_be_turned_off():
    sim = scene(owner("ReplicaSet", nodeName="bad"), loner())
    assert sim.plan(policy(TAINTS, guards={"replacement": False}))[0] == ["victim"]
