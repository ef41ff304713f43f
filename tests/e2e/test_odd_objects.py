"""Objects that the API server accepts, and that must not blind or mislead the controller."""

import orjson

from reconciler.sandbox import path_of
from reconciler.sandbox.objects import node
from reconciler.testing.objects import pod, policy
from tests.e2e.test_guards import TAINTS
from tests.support.commands import json_of, policy_flag
from tests.support.objects import kubelet
from tests.support.wait import wait_until

DEPTH = 1100


def create_with_deep_fields(cluster, obj):
    entry = {"manager": "deep", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    deep = orjson.Fragment('{"f:a":' * DEPTH + "{}" + "}" * DEPTH)
    obj["metadata"]["managedFields"] = [entry | {"fieldsV1": deep}]
    # The client's JSON encoder cannot nest so deeply, but it passes on YAML as it is.
    stored = cluster.api.request("POST", path_of(obj, collection=True), orjson.dumps(obj), "application/yaml")
    assert stored.count(b'"f:a"') == DEPTH


def test_objects_with_deeply_nested_managed_fields_blind_nothing(cluster, controller, tmp_path):
    cluster.add_nodes("a", "b")
    create_with_deep_fields(cluster, pod("listed", "a"))
    process = controller(policy(TAINTS))
    create_with_deep_fields(cluster, node("watched", taints=["broken"]))
    create_with_deep_fields(cluster, pod("watched", "watched"))
    process.wait_log("Evicted pod", pod="watched")
    plan = json_of("plan", policy_flag(tmp_path, policy(TAINTS)), f"--kubeconfig={cluster.kubeconfig}")
    assert plan["held"] == []
    cluster.taint("a", "broken")
    process.wait_log("Evicted pod", pod="listed")
    assert not process.logs("Watch interrupted")


def test_room_that_the_scheduler_keeps_for_a_nominated_pod_is_no_destination(cluster, controller):
    cluster.add_nodes("only", cpu="4")
    cluster.add_nodes("source", taints=["broken"])
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}}
    cluster.create(high | {"value": 10})
    cluster.deploy(pod("preempted", "only", cpu="2", annotations=kubelet(stop_after="never")))
    nominee = cluster.create(pod("nominee", cpu="3", priorityClassName="high"))
    wait_until(lambda: cluster.pod("nominee")["status"].get("nominatedNodeName") == "only")

    # Two cores are free, and the scheduler still refuses a pod that needs one.
    probe = cluster.create(pod("probe", cpu="1"))
    refusal = wait_until(lambda: cluster.pod("probe")["status"].get("conditions"))
    assert refusal[0]["reason"] == "Unschedulable"
    cluster.api.delete(path_of(probe))
    cluster.create(pod("victim", "source", cpu="1", annotations=kubelet(ready_after="never")))
    process = controller(policy(TAINTS, evictor={"nodeFit": True}))
    assert "kept for a nominated pod" in process.wait_log("Holding pod", pod="victim")["why"]

    cluster.api.delete(path_of(nominee))
    assert process.wait_log("Evicted pod", pod="victim")["destination"] == "only"
