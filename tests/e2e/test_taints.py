"""The soft taints of ConsolidateNodes on the real API server: two installations, a webhook, and restarts."""

import time

import pytest

from reconciler.model.marks import AVOID, MOVE, UndoRecord
from reconciler.sandbox.objects import deployment
from reconciler.testing.objects import policy, profile
from reconciler.wire.marks import write_undo_record
from reconciler.wire.objects import read_node
from tests.support.commands import text_of
from tests.support.moves import written
from tests.support.wait import wait_until
from tests.support.webhook import denial, node_webhook

CONSOLIDATE = {"ConsolidateNodes": {"minNodeAge": "0s", "minNodes": 1}}
SETTINGS = {"guards": {"settle": False, "lastReplica": False}, "moves": {"steer": True}}


def fill(cluster, *names, pool="web"):
    """Add nodes with one pod each. That of the first is the largest, and may not be moved."""
    for name in names:
        cluster.add_nodes(name, labels={"pool": pool})
        stays = {"descheduler.alpha.kubernetes.io/evict": "false"} if name == names[0] else {}
        cpu = "2" if stays else "1"
        [pod] = cluster.deploy(
            deployment(f"app-{name}", cpu=cpu, annotations=stays, nodeSelector={"pool": pool})
        )
        assert pod["spec"]["nodeName"] == name


def records(cluster):
    nodes = map(read_node, cluster.api.list("/api/v1/nodes"))
    return {node.name: node.move for node in nodes if node.steered}


def wait_empty(cluster, *names):
    wait_until(lambda: not any(cluster.pods(node=name) for name in names), f"{names} to be empty")


def test_two_installations_each_empty_their_own_pool(cluster, controller):
    fill(cluster, "web-a", "web-b")
    fill(cluster, "batch-a", "batch-b", pool="batch")
    controller(policy(CONSOLIDATE, nodeSelector="pool=web", **SETTINGS))
    wait_empty(cluster, "web-b")
    first = records(cluster)["web-b"]
    batch = policy(CONSOLIDATE, nodeSelector="pool=batch", **SETTINGS)
    assert controller(batch, "--once", "--leader-elect-resource-name=batch", wait=False).wait(60) == 0
    wait_empty(cluster, "batch-b")
    found = records(cluster)
    assert (found["web-b"], found["batch-b"].by) == (first, "kube-system/batch")


def test_a_node_whose_taint_a_webhook_refuses_is_the_only_one_to_stay(cluster, controller):
    fill(cluster, "a", "b", "c")
    refused = []

    def answer(node):
        if node["metadata"]["name"] == "b" and AVOID in str(node["spec"]):
            refused.append(node)
            return denial("b is not to be tainted")

    with node_webhook(cluster, answer):
        assert controller(policy(CONSOLIDATE, **SETTINGS), "--once", wait=False).wait(60) == 0
    assert [each.labels["app"] for each in cluster.recorder.evictions] == ["app-c"]
    assert (written(cluster), len(refused)) == (["c"], 1)


@pytest.mark.parametrize("removal", ["arrives late", "fails"])
def test_no_eviction_counts_on_a_taint_that_is_being_removed(proxy, cluster, controller, removal):
    fill(cluster, "a", "b")
    left = write_undo_record(UndoRecord("kube-system/descheduler", "ConsolidateNodes", time.time() + 3000))
    spec = {"taints": [{"key": AVOID, "effect": "PreferNoSchedule"}]}
    cluster.api.patch("/api/v1/nodes/b", {"metadata": {"annotations": {MOVE: left}}, "spec": spec})
    waiting = {"ConsolidateNodes": CONSOLIDATE["ConsolidateNodes"] | {"for": "2s"}}
    patches = {"method": "PATCH", "resource": "nodes"}
    with proxy.hold(**patches) if removal == "arrives late" else proxy.fail(500, times=None, **patches):
        process = controller(policy(waiting, **SETTINGS), kubeconfig=proxy.kubeconfig)
        process.wait_log("Holding pod", heldBy="steer")
        assert cluster.recorder.names == []
    process.wait_log("Replacement landed", landed="a")
    assert records(cluster).keys() == {"b"} and len(cluster.recorder.names) == 1


def test_an_empty_node_stays_empty_between_passes_and_leaders_until_clean_up(cluster, controller):
    fill(cluster, "a", "b")
    both = policy(profiles=[profile("RemoveDuplicates", name="first"), profile(CONSOLIDATE)], **SETTINGS)
    leader = controller(both)
    wait_empty(cluster, "b")
    assert leader.stop() == 0 and written(cluster) == ["b"]

    assert {pod["spec"]["nodeName"] for pod in cluster.deploy(deployment("new", 2, cpu="100m"))} == {"a"}
    a_day_ago = UndoRecord(*records(cluster)["b"][:2], records(cluster)["b"].until - 86400)
    cluster.api.patch("/api/v1/nodes/b", {"metadata": {"annotations": {MOVE: write_undo_record(a_day_ago)}}})
    one_pass = controller(both, "--once", wait=False)
    assert one_pass.wait(60) == 0 and not one_pass.logs("Removed our soft taint")
    assert len(cluster.recorder.names) == 1 and records(cluster)["b"].until >= a_day_ago.until + 86400

    text_of("clean-up", f"--kubeconfig={cluster.kubeconfig}", f"--installation={a_day_ago.by}")
    assert written(cluster) == []
