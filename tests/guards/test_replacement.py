"""Replacements that would be refused, ask for more, or could not attach their disk."""

import pytest

from reconciler.sandbox.objects import HOSTNAME, deployment
from reconciler.testing.objects import policy, replica_set, replicas
from tests.guards.scene import DUPLICATES, TAINTS, change, enforcing, hold_of, loner, scene
from tests.support.storage import disk

LIFETIME = {"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}
MOUNT = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


def priority_class(name):
    return {"kind": "PriorityClass", "metadata": {"name": name}, "value": 5}


def bound_claim(mode, **metadata):
    volume, bound = disk("data", mode)
    bound["metadata"] |= metadata
    return volume, bound


@pytest.mark.parametrize("remedy", [priority_class("gone"), replica_set("victim", priorityClassName="other")])
def test_priority_class_that_is_gone_holds_until_it_returns_or_is_not_asked_for(remedy):
    sim = enforcing(priority_class("other"), loner(priorityClassName="gone"))
    assert "PriorityClass gone does not exist" in hold_of(sim, "victim").why
    sim.put(remedy)
    assert sim.run().evicted == ["victim"]


def test_the_templates_priority_class_is_the_one_that_counts():
    sim = enforcing(priority_class("other"), loner(), replica_set("victim", priorityClassName="gone"))
    assert sim.held == {"victim": "replacement"}


def test_no_class_is_missed_where_none_is_known():
    assert enforcing(loner(priorityClassName="gone")).evicted == ["victim"]


@pytest.mark.parametrize(("pod", "template"), [("1", "20"), ("20", "1")])
def test_replacement_asks_for_the_larger_requests(pod, template):
    sim = enforcing(loner(cpu=pod), replica_set("victim", cpu=template), evictor={"nodeFit": True})
    assert "too little cpu" in hold_of(sim, "victim").why
    assert ("template asks for more cpu" in hold_of(sim, "victim").why) == (template == "20")


@pytest.mark.parametrize("paused", [False, True])
def test_template_of_a_paused_deployment_makes_no_pod(paused):
    owner = deployment("web", cpu="20")
    owner["spec"]["paused"] = paused
    assert (
        len(enforcing(owner, loner(owner="web-abc", labels={"pod-template-hash": "abc"})).evicted) == paused
    )


def test_room_is_booked_for_what_the_template_asks_and_a_smaller_template_wakes_the_rest():
    objects = replica_set("web", 3, cpu="5"), *replicas("web", "bad", "bad", "bad")
    sim = enforcing(*objects, evictor={"nodeFit": True}, guards={"maxUnavailable": False})
    assert sim.held == {"web-2": "nodeFit"}
    sim.put(replica_set("web", 3, cpu="1"))
    assert len(sim.run().evicted) == 3


def test_finished_pod_needs_no_destination():
    sim = scene(loner(cpu="20")).start(policy("RemoveFailedPods", evictor={"nodeFit": True}))
    assert change(sim, "Pod", "victim", status={"phase": "Failed"}).evicted == ["victim"]


@pytest.mark.parametrize(
    ("strategy", "on", "mode", "rules", "evictions"),
    [
        (TAINTS, "bad", "ReadWriteOnce", {}, 0),
        (TAINTS, "bad", "ReadWriteMany", {}, 1),
        (DUPLICATES, "a", "ReadWriteOnce", {}, 0),
        (LIFETIME, "a", "ReadWriteOnce", {}, 0),
        (LIFETIME, "a", "ReadWriteOnce", {"nodeSelector": {HOSTNAME: "a"}}, 1),
    ],
)
def test_disk_that_a_sibling_keeps_on_the_node(strategy, on, mode, rules, evictions):
    evicted, _ = scene(*bound_claim(mode), *replicas("web", on, on, **MOUNT, **rules)).plan(policy(strategy))
    assert len(evicted) == evictions


def test_pod_may_go_once_the_other_user_of_its_disk_has():
    stays = loner("other", tolerations=[{"operator": "Exists"}], **MOUNT)
    sim = enforcing(*bound_claim("ReadWriteOnce"), loner(**MOUNT), stays)
    assert "other keeps the ReadWriteOnce claim data" in hold_of(sim, "victim").why
    sim.delete("Pod", "other")
    assert sim.run().evicted == ["victim"]


def test_pod_that_uses_another_pods_ephemeral_volume_stays_with_it():
    ephemeral = {"volumes": [{"name": "data", "ephemeral": {}}]}
    sim = scene(owner := loner("owner", **ephemeral), loner("guest", priority=-1, **MOUNT))
    reference = {"kind": "Pod", "name": "owner", "uid": owner["metadata"]["uid"], "controller": True}
    sim.put(*bound_claim("ReadWriteOnce", ownerReferences=[reference]))
    assert sim.plan(policy(TAINTS, maxNoOfPodsToEvictTotal=0))[1]["guest"] == "replacement"


@pytest.mark.parametrize("mode", ["ReadWriteOnce", "ReadWriteOncePod"])
def test_only_user_of_a_disk_takes_it_along(mode):
    assert enforcing(*bound_claim(mode), loner(**MOUNT), evictor={"nodeFit": True}).evicted == ["victim"]


def test_claim_that_is_being_deleted():
    sim = enforcing(*bound_claim("ReadWriteOnce", deletionTimestamp="2030-01-01T00:00:00Z"), loner(**MOUNT))
    assert sim.held == {"victim": "replacement"}
