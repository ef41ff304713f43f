"""Pods with resource claims, under the real scheduler and the real controller of claims."""

import pytest

from reconciler.sandbox.objects import deployment
from reconciler.testing.objects import policy
from tests.support.devices import (
    claim_template,
    device_class,
    from_template,
    resource_claim,
    resource_slice,
    sharing,
)
from tests.support.gauges import wait_holds, wait_metric
from tests.support.moves import MOVES

TAINTS = policy("RemovePodsViolatingNodeTaints")
QUICK = {"settle": "0s"}


@pytest.fixture(autouse=True)
def gpu_class(needs_devices, cluster):
    cluster.create(device_class(), claim_template())


def add_gpu_node(cluster, name, gpus=1):
    cluster.add_nodes(name)
    cluster.create(resource_slice(name, gpus))


def model(name="model", replicas=1):
    return deployment(name, replicas, resourceClaims=from_template())


def nodes_of(cluster, app, count=1):
    """The nodes of the app's pods, once they all run."""
    return sorted(pod["spec"]["nodeName"] for pod in cluster.wait_ready(app, count))


@pytest.mark.parametrize("claims", [from_template(), sharing("named")], ids=["template", "named"])
def test_an_only_replica_is_held_until_another_node_has_a_gpu(cluster, controller, claims):
    add_gpu_node(cluster, "old")
    cluster.add_nodes("plain", "new")
    cluster.create(resource_claim("named"))
    cluster.deploy(deployment("model", resourceClaims=claims))
    cluster.taint("old", "broken")
    process = controller(TAINTS)
    assert "2 too few free devices" in process.wait_log("Holding pod", heldBy="lastReplica")["why"]
    assert cluster.recorder.names == []

    cluster.create(resource_slice("new"))
    cluster.recorder.wait()
    assert nodes_of(cluster, "model") == ["new"]
    wait_holds(process)
    assert len(cluster.recorder.names) == 1


def test_one_free_gpu_lets_only_one_of_two_go(cluster, controller):
    add_gpu_node(cluster, "old", 2)
    cluster.deploy(model("first"), model("second"))
    add_gpu_node(cluster, "new")
    cluster.taint("old", "broken")
    process = controller(TAINTS)
    process.wait_log("Replacement landed")
    wait_holds(process, lastReplica=1)
    assert sorted(nodes_of(cluster, "first") + nodes_of(cluster, "second")) == ["new", "old"]
    assert len(cluster.recorder.names) == 1


def test_duplicates_are_spread_over_the_nodes_that_have_gpus(cluster, controller):
    add_gpu_node(cluster, "old", 2)
    cluster.deploy(model(replicas=2))
    cluster.add_nodes("plain", cpu="64", memory="256Gi")
    add_gpu_node(cluster, "new", 2)
    process = controller(policy("RemoveDuplicates", guards=QUICK))
    wait_metric(process, MOVES, 1, outcome="helped")
    assert nodes_of(cluster, "model", 2) == ["new", "old"]
    assert len(cluster.recorder.names) == 1


def test_consolidation_empties_only_the_node_whose_pods_find_gpus(cluster, controller):
    """By CPU, one node could hold every pod. The six pods need the GPUs of two."""
    for name in "abc":
        add_gpu_node(cluster, name, 3)
        cluster.deploy(model(f"{name}-0"), model(f"{name}-1"))
        cluster.taint(name, "closed")
    for name in "abc":
        cluster.taint(name)
    process = controller(
        policy({"ConsolidateNodes": {"minNodes": 1, "minNodeAge": "0s"}}, guards=QUICK, moves={"steer": True})
    )
    cluster.recorder.wait(2, timeout=120)
    wait_metric(process, MOVES, 2, outcome="helped")
    wait_holds(process)
    [emptied] = {each.node for each in cluster.recorder.evictions}
    places = [node for name in "abc" for index in (0, 1) for node in nodes_of(cluster, f"{name}-{index}")]
    assert sorted(places) == sorted(3 * list({*"abc"} - {emptied}))
    assert len(cluster.recorder.names) == 2
