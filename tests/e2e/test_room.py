"""MakeRoomForPendingPods on nodes with eight GPUs, under the real scheduler with its default profile."""

import time
from collections import Counter
from itertools import pairwise

import pytest

from reconciler.sandbox import path_of
from reconciler.sandbox.objects import deployment, node
from reconciler.testing.objects import autoscaler_status, pdb, policy
from tests.support import fleets
from tests.support.commands import json_of, policy_flag, text_of
from tests.support.controller import run_after
from tests.support.fleets import GPU, Queued, pod_spec
from tests.support.moves import written
from tests.support.objects import kubelet
from tests.support.wait import wait_until
from tests.support.webhook import eviction_webhook

A, B, C = fleets.NODES[:3]


def making_room(top_level=None, **args):
    strategy = {"MakeRoomForPendingPods": {"for": "0s", **args}}
    return policy(strategy, moves={"steer": True}, **top_level or {})


def add_nodes(cluster, *names, by_claim=False):
    nodes = (each for each in fleets.nodes(by_claim) if each["metadata"]["name"] in names)
    cluster.create(*(fleets.claim_templates() if by_claim else ()), *nodes)


def add_priorities(cluster):
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    values = {"serving": 1000, "training": 10}
    cluster.create(*(kind | {"metadata": {"name": name}, "value": value} for name, value in values.items()))


def deploy_on(cluster, app, *nodes, by_claim=False, **template):
    """Deploy a replica with one GPU on each of these nodes. Cordons place them, so they are free to move."""

    def cordon(but):
        for each in cluster.api.list("/api/v1/nodes"):
            is_barred = bool(but) and each["metadata"]["name"] != but
            cluster.api.patch(path_of(each), {"spec": {"unschedulable": is_barred}})

    owner, size = cluster.create(deployment(app, 0, **pod_spec(1, by_claim), **template)), 0
    for name, count in Counter(nodes).items():
        cordon(but=name)
        size += count
        cluster.api.patch(path_of(owner), {"spec": {"replicas": size}})
        cluster.wait_ready(app, size)
    cordon(but=None)
    wait_until(lambda: not any(each["spec"].get("taints") for each in cluster.api.list("/api/v1/nodes")))


def submit(cluster, members=1, by_claim=False, **spec):
    """Create a Job whose pods need eight GPUs each, and wait until the scheduler has turned them away."""
    job = fleets.queued_job(Queued("job", members), by_claim)
    job["spec"]["template"]["spec"] |= spec
    cluster.create(job)

    def turned_away():
        conditions = (each for pod in cluster.pods("job") for each in pod["status"].get("conditions", ()))
        return sum(each.get("reason") == "Unschedulable" for each in conditions) == members

    wait_until(turned_away, "the job to be unschedulable")


def runs_on(cluster, members=1):
    """The job's nodes, once it runs and our writes are undone."""
    nodes = sorted(pod["spec"]["nodeName"] for pod in cluster.wait_ready("job", members))
    wait_until(lambda: not written(cluster), "our taints to go")
    return nodes


def outcomes(cluster, count):
    def judged():
        found = [
            each["outcome"] for each in json_of("history", f"--kubeconfig={cluster.kubeconfig}")["moves"]
        ]
        return len(found) == count and "pending" not in found and found

    return wait_until(judged, "the history to have the outcomes", interval=0.3)


def gaps(cluster):
    times = [each.at for each in cluster.recorder.evictions]
    return [later - earlier for earlier, later in pairwise(times)]


@pytest.mark.parametrize("by_claim", [False, True], ids=["by resource", "by claim"])
def test_three_of_six_replicas_move_in_waves(request, cluster, controller, by_claim):
    if by_claim:
        request.getfixturevalue("needs_devices")
    add_nodes(cluster, A, B, by_claim=by_claim)
    deploy_on(cluster, "model", A, A, A, B, B, B, by_claim=by_claim, annotations=kubelet(ready_after=1))
    submit(cluster, by_claim=by_claim)
    controller(making_room())
    assert runs_on(cluster) == [A] and len(cluster.recorder.names) == 3
    assert sum(gaps(cluster)) >= 1  # The third has waited for the first one's replacement.


def test_replicas_under_a_budget_move_one_after_the_other_in_a_single_pass(cluster, controller):
    add_nodes(cluster, A, B)
    deploy_on(cluster, "model", A, A, B, B, annotations=kubelet(ready_after=1))
    budget = cluster.create(pdb("model", maxUnavailable=1))
    wait_until(lambda: cluster.api.get(path_of(budget))["status"]["disruptionsAllowed"])
    submit(cluster)
    process = controller(making_room({"guards": {"maxUnavailable": "100%"}}), "--once", wait=False)
    assert process.wait(60) == 0 and not process.logs("Eviction failed")
    [gap] = gaps(cluster)
    assert runs_on(cluster) == [A] and gap >= 1


def test_plan_and_the_controller_wait_until_the_autoscalers_scale_up_has_ended(cluster, controller, tmp_path):
    add_nodes(cluster, A, B)
    deploy_on(cluster, "model", A, B)
    submit(cluster)
    status = cluster.create(autoscaler_status({"gpu": (0, 0)}, growing={"gpu": time.time()}))
    plan = json_of("plan", policy_flag(tmp_path, making_room()), f"--kubeconfig={cluster.kubeconfig}")
    assert not plan["evictions"] and "adding to the node group gpu" in plan["pending"][0]["why"]
    quick = run_after("import reconciler.controller.autoscaler as polls; polls.POLL_SECONDS = 0.2")
    process = controller(making_room(), program=quick)
    assert "adding to the node group gpu" in process.wait_log("No room is made for pod")["why"]
    assert not cluster.recorder.names and not written(cluster)
    cluster.api.patch(path_of(status), {"data": autoscaler_status({"gpu": (0, 0)})["data"]})
    assert runs_on(cluster) == [A]


def test_the_room_is_kept_from_other_pods_until_the_job_is_bound(cluster, controller):
    add_nodes(cluster, A, B)
    deploy_on(cluster, "slow", A, annotations=kubelet(stop_after="never"))
    deploy_on(cluster, "other", B, B)
    submit(cluster)
    controller(making_room())
    [victim] = cluster.recorder.wait()
    cluster.wait_ready("slow", 1)
    cluster.api.patch("/apis/apps/v1/namespaces/default/deployments/other", {"spec": {"replicas": 3}})
    assert {pod["spec"]["nodeName"] for pod in cluster.wait_ready("other", 3)} == {B}
    cluster.api.delete(path_of(cluster.pod(victim.name)), {"gracePeriodSeconds": 0})
    assert runs_on(cluster) == [A] and outcomes(cluster, 1) == ["helped"]


def test_a_webhook_that_refuses_the_second_victim_spares_the_first(cluster, controller):
    add_nodes(cluster, A, B)
    deploy_on(cluster, "first", A)
    deploy_on(cluster, "second", A)
    deploy_on(cluster, "other", B, B, B)
    submit(cluster)
    with eviction_webhook(cluster, lambda name: (403, "not now") if name.startswith("second") else None):
        controller(making_room())
        assert runs_on(cluster) == [B]
    assert {each.labels["app"] for each in cluster.recorder.evictions} == {"other"}


def test_serving_that_outranks_training_moves_only_if_asked(cluster, controller, tmp_path):
    add_nodes(cluster, A, B)
    add_priorities(cluster)
    deploy_on(cluster, "model", A, B, priorityClassName="serving")
    submit(cluster)
    flags = policy_flag(tmp_path, making_room()), f"--kubeconfig={cluster.kubeconfig}"
    plan = json_of("plan", *flags)
    assert plan["evictions"] == [] and "includingHigherPriorityPods: true" in plan["pending"][0]["why"]
    assert GPU in text_of("plan", *flags)
    controller(making_room(includingHigherPriorityPods=True))
    assert runs_on(cluster) == [A] and len(cluster.recorder.names) == 1


def test_no_move_lets_the_scheduler_preempt(cluster, controller):
    add_nodes(cluster, A, B)
    add_priorities(cluster)
    deploy_on(cluster, "high", A, B, B, B, B, priorityClassName="serving")
    deploy_on(cluster, "low", A, A)
    submit(cluster, priorityClassName="training")
    controller(making_room(includingHigherPriorityPods=True))
    assert runs_on(cluster) == [A] and not cluster.events("Preempted")
    assert [each.labels["app"] for each in cluster.recorder.evictions] == ["low", "low", "high"]


def test_it_waits_for_a_node_that_is_starting(cluster, controller):
    add_nodes(cluster, A, B)
    deploy_on(cluster, "one", A)
    deploy_on(cluster, "two", B)
    new = cluster.create(
        node(C, cpu="96", memory="768Gi", ready=False, taints=["node.kubernetes.io/not-ready"])
    )
    submit(cluster)
    process = controller(making_room())
    assert f"waits for the new node {C}" in process.wait_log("No room is made for pod")["why"]
    gpus = {"capacity": {GPU: "8"}, "allocatable": {GPU: "8"}}
    cluster.api.patch(f"{path_of(new)}/status", {"status": gpus})
    cluster.set_ready(C, True)
    cluster.taint(C)
    assert runs_on(cluster) == [C] and cluster.recorder.names == []


def test_a_gang_gets_two_nodes(cluster, controller):
    add_nodes(cluster, A, B, C)
    deploy_on(cluster, "model", A, B, C, C)
    submit(cluster, members=2)
    controller(making_room())
    assert runs_on(cluster, 2) == [A, B] and len(cluster.recorder.names) == 2


def test_a_fragmented_fleet_gains_a_spare_node_and_keeps_it(cluster, controller):
    add_nodes(cluster, A, B)
    deploy_on(cluster, "lone", B)
    deploy_on(cluster, "model", A, A, B, annotations=kubelet(ready_after=0.5))
    process = controller(making_room({"spareCapacity": [{"name": "training", "requests": {GPU: 8}}]}))
    assert outcomes(cluster, 2) == ["helped"] * 2 and gaps(cluster)[0] >= 0.5
    assert process.wait_log("Spare capacity is free")["node"] == A
    cluster.deploy(deployment("later", **pod_spec(1, False)))
    assert cluster.pods(node=A) == [] and len(cluster.recorder.names) == 2
