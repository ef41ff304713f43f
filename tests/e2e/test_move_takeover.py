"""The leader is killed at each step of a move, and a standby takes over."""

import signal

import pytest

from reconciler.model.marks import PAUSED
from reconciler.testing.objects import pdb, policy
from tests.support.cluster import ignoring
from tests.support.failover import lease_flags
from tests.support.moves import (
    ReadyCounts,
    drawn_to,
    make_ready,
    names,
    slow_starter,
    wait_clean,
    wait_replacement,
    written,
)
from tests.support.objects import kubelet
from tests.support.wait import wait_until

STEERING = policy("RemoveDuplicates", guards={"settle": "0s"}, moves={"steer": True})
SURGING = policy("RemovePodsViolatingNodeTaints", moves={"surge": True})
TURNED_OFF = policy("RemoveFailedPods", moves={})


@pytest.fixture
def take_over(proxy, cluster, controller):
    """Starts a leader behind the proxy, and a standby. Gives a function that kills the leader."""

    def start(policy, then):
        leader = controller(policy, *lease_flags(3), kubeconfig=proxy.kubeconfig)
        heir = controller(TURNED_OFF if then == "turned off" else policy, *lease_flags(3))

        def kill():
            leader.signal(signal.SIGKILL)
            leader.wait()
            proxy.down()  # A request that is being held never arrives.
            proxy.up()
            if then == "paused":
                cluster.add_namespace("kube-system", annotations={PAUSED: "incident"})
            heir.wait_log("Became leader")

        return leader, kill

    return start


@pytest.mark.parametrize(
    ("step", "then", "nodes"),
    [
        ("tainting", "unchanged", ["a", "b"]),
        ("tainted", "unchanged", ["a", "b"]),
        ("tainted", "turned off", ["a", "a"]),
        ("evicted", "paused", ["a", "b"]),
    ],
)
def test_steered_move(proxy, cluster, take_over, step, then, nodes):
    cluster.add_nodes("a")
    old = drawn_to(cluster, "a")
    _, kill = take_over(STEERING, then)
    held = proxy.hold(method="PATCH") if step == "tainting" else proxy.hold(resource="eviction")
    cluster.add_nodes("b")
    held.wait()
    if step == "evicted":
        untainting = proxy.hold(method="PATCH")
        held.lift()
        untainting.wait()
    assert written(cluster) == ([] if step == "tainting" else ["a"])
    kill()
    if "b" in nodes:
        wait_replacement(cluster, *old)
    assert wait_clean(cluster, "web", 2) == nodes
    assert len(cluster.recorder.names) == nodes.count("b")


@pytest.mark.parametrize(
    ("step", "then", "node"),
    [
        ("releasing", "unchanged", "new"),
        ("released", "unchanged", "new"),
        ("released", "paused", "old"),
        ("replaced", "unchanged", "new"),
        ("replaced", "turned off", None),
        ("evicted", "unchanged", "new"),
    ],
)
def test_surged_move(proxy, cluster, take_over, step, then, node):
    cluster.add_nodes("old")
    cluster.create(pdb("web", minAvailable=1))
    old = slow_starter(cluster)
    cluster.annotate(cluster.pod(old), kubelet(stop_after="never" if step == "evicted" else 0))
    cluster.add_nodes("new")
    leader, kill = take_over(SURGING, then)
    held = proxy.hold(method="PATCH") if step == "releasing" else proxy.hold(resource="eviction")
    with ReadyCounts(cluster) as ready:
        cluster.taint("old", "repair")
        if step in ("replaced", "evicted"):
            make_ready(cluster, wait_replacement(cluster, old))
        leader.wait_log("Replacement landed") if step == "released" else held.wait()
        if step == "evicted":
            held.lift()
            leader.wait_log("Evicted pod")
        assert written(cluster) == ([old] if step in ("released", "replaced") else [])
        kill()

        def moved():
            for each in cluster.pods(node="new"):
                with ignoring(404):
                    make_ready(cluster, each)
            return old not in names(cluster.pods())

        if node == "new":
            wait_until(moved, "the old pod to go", interval=0.1)
        assert wait_clean(cluster, "web", 1) in ([[node]] if node else [["old"], ["new"]])
    assert 0 not in ready.lowest.values()
