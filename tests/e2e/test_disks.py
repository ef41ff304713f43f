"""Disks and templates that keep a pod from going elsewhere, on the real scheduler."""

from reconciler.sandbox.objects import deployment
from reconciler.testing.objects import pod, policy
from tests.deploy.rendered import upstream_kubeconfig
from tests.support.storage import DRIVER, claim, csi_node, disk, mounting, storage_class
from tests.support.wait import wait_until

TAINTS = "RemovePodsViolatingNodeTaints"


def refusal_of(cluster, name):
    [condition] = wait_until(lambda: cluster.pod(name)["status"].get("conditions"), "the scheduler's verdict")
    return condition.get("message", "")


def test_database_waits_until_its_only_other_node_can_attach_its_disk(cluster, controller):
    cluster.create(*disk("data"), *disk("theirs"), csi_node("other", {DRIVER: 1}))
    cluster.add_nodes("source")
    cluster.deploy(deployment("db", volumes=mounting("data")))
    cluster.add_nodes("other")
    cluster.deploy(pod("tenant", "other", volumes=mounting("theirs")))
    cluster.taint("source", "broken")
    process = controller(policy(TAINTS, evictor={"nodeFit": True}))
    assert "1 at its attach limit" in process.wait_log("Holding pod", heldBy="nodeFit")["why"]
    assert cluster.recorder.names == []

    cluster.api.delete("/api/v1/namespaces/default/pods/tenant")
    assert process.wait_log("Evicted pod")["destination"] == "other"
    assert process.wait_log("Replacement landed")["landed"] == "other"


def test_pod_whose_template_names_its_node_is_held_for_that(cluster, controller):
    cluster.add_nodes("source", "other")
    [pinned] = cluster.deploy(deployment("web", nodeName="source"))
    cluster.taint("source", "broken")
    process = controller(policy(TAINTS))
    hold = process.wait_log("Holding pod", pod=pinned["metadata"]["name"], heldBy="replacement")
    assert hold["why"].endswith("would skip the scheduler and return to source")
    assert cluster.recorder.names == []

    process.write_policy(policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 0}}, maxNoOfPodsToEvictTotal=1))
    assert process.wait_log("Evicted pod")["destination"] == "source"
    assert process.wait_log("Replacement landed")["landed"] == "source"


def test_pod_created_with_its_node_is_held_where_the_template_cannot_be_read(cluster, controller):
    cluster.add_nodes("source")
    [pinned] = cluster.deploy(deployment("pinned", nodeName="source"))
    [scheduled] = cluster.deploy(deployment("scheduled"))
    operator = {"apiVersion": "example.com/v1", "kind": "Engine", "name": "e", "uid": "e", "controller": True}
    for name, node in ("operated-pinned", "source"), ("operated-scheduled", None):
        made = pod(name, node)
        made["metadata"]["ownerReferences"] = [operator | {"name": name, "uid": name}]
        cluster.deploy(made)
    cluster.add_nodes("other")
    cluster.taint("source", "broken")
    process = controller(policy(TAINTS), kubeconfig=upstream_kubeconfig(cluster))
    for name in pinned["metadata"]["name"], "operated-pinned":
        hold = process.wait_log("Holding pod", pod=name, heldBy="replacement")
        assert hold["why"].startswith("its owner created it with nodeName")
    free = {scheduled["metadata"]["name"], "operated-scheduled"}
    wait_until(lambda: free <= set(cluster.recorder.names), "the scheduled pods' evictions")
    assert set(cluster.recorder.names) == free


def test_no_room_is_made_for_a_pod_until_its_immediate_claim_is_bound(cluster, controller):
    cluster.create(storage_class("at-once", waits=False), claim("data", "at-once"))
    cluster.add_nodes("large", cpu="4")
    [app] = cluster.deploy(deployment("app", cpu="2"))
    cluster.add_nodes("small", cpu="2")
    cluster.create(pod("big", cpu="3", volumes=mounting("data")))
    assert "unbound immediate" in refusal_of(cluster, "big")
    rules = policy({"MakeRoomForPendingPods": {"for": "0s"}}, guards={"settle": False}, moves={"steer": True})
    assert controller(rules, "--once").wait() == 0
    assert cluster.recorder.names == []

    volume, bound = disk("data")
    cluster.create(volume)
    cluster.api.patch("/api/v1/namespaces/default/persistentvolumeclaims/data", bound)
    assert controller(rules, "--once").wait() == 0
    assert [each.name for each in cluster.recorder.wait()] == [app["metadata"]["name"]]
    wait_until(lambda: cluster.pod("big")["spec"].get("nodeName") == "large", "the pending pod's landing")
