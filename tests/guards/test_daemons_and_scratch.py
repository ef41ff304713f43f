"""Pods that are marked as daemons for the cluster autoscaler, and the local volumes that it would discard."""

import pytest

from reconciler.model.marks import DAEMON_POD, EVICT, SAFE_TO_EVICT, SAFE_VOLUMES
from reconciler.sandbox.objects import node
from reconciler.testing.objects import policy
from tests.drain.scene import Scene
from tests.guards.scene import change, enforcing, hold_of, loner
from tests.support.commands import input_flags, json_of
from tests.support.simulation import Simulation

DAEMON = {DAEMON_POD: "true"}
HIGH = {"HighNodeUtilization": {"thresholds": {"cpu": 40}}}
CONSOLIDATE = {"ConsolidateNodes": {"minNodes": 1}}
MEMORY = {"name": "shm", "emptyDir": {"medium": "Memory"}}
DISK, HOST = {"name": "tmp", "emptyDir": None}, {"name": "logs", "hostPath": {"path": "/var/log"}}


def two_nodes(*pods):
    return node("idle"), node("busy"), loner("fixed", "busy", cpu="4", owner=None), *pods


def steering(strategy, **keywords):
    return policy(strategy, guards={"settle": False}, moves={"steer": True}, **keywords)


@pytest.mark.parametrize("strategy", [HIGH, CONSOLIDATE], ids=["high", "consolidate"])
def test_marked_daemon_neither_keeps_its_node_nor_moves_even_if_unprotected(strategy):
    agent = loner("agent", "idle", annotations=DAEMON | {EVICT: "true"})
    assert Simulation(*two_nodes(agent, loner("web", "idle"))).plan(steering(strategy)) == (["web"], {})


def test_pod_is_moved_once_it_has_lost_the_mark():
    sim = Simulation(*two_nodes(loner("agent", "idle", annotations=DAEMON))).start(steering(HIGH))
    assert sim.evicted == []
    assert change(sim, "Pod", "agent", metadata={"annotations": {DAEMON_POD: "false"}}).evicted == ["agent"]


def test_marked_daemon_has_the_protection_of_a_daemonsets_pod():
    assert DAEMON_POD in hold_of(enforcing(loner(annotations=DAEMON)), "victim").why
    assert enforcing(loner(annotations=DAEMON), evictor={"evictDaemonSetPods": True}).evicted == ["victim"]


def test_drain_leaves_a_marked_daemon_and_counts_it():
    agent = loner("agent", "old", annotations=DAEMON)
    assert (Scene(agent).planned().daemon_pods, Scene(agent).drain().evicted) == (1, [])
    assert DAEMON_POD in Scene(agent, ignore_daemonsets=False).fates()["agent"].why


@pytest.mark.parametrize(
    ("volumes", "annotations", "moved"),
    [
        ([MEMORY], {}, True),
        ([MEMORY, DISK], {}, False),
        ([MEMORY, DISK, HOST], {SAFE_VOLUMES: "logs,tmp"}, True),
        ([DISK, HOST], {SAFE_VOLUMES: "tmp"}, False),
        ([DISK, HOST], {SAFE_VOLUMES: "tmp, logs"}, False),
        ([DISK, HOST], {SAFE_TO_EVICT: "true"}, True),
        ([DISK], {SAFE_TO_EVICT: "True"}, False),
    ],
)
def test_consolidation_discards_the_volumes_that_the_autoscaler_would(tmp_path, volumes, annotations, moved):
    web, saved = loner("web", "idle", volumes=volumes, annotations=annotations), tmp_path / "saved.json"
    flags = input_flags(tmp_path, steering(CONSOLIDATE), *two_nodes(web))
    plan = json_of("plan", *flags, f"--save-snapshot={saved}")
    assert [each["name"] for each in plan["evictions"]] == ["web"] * moved
    assert json_of("plan", flags[0], f"--snapshot={saved}") == plan
    assert (json_of("explain", "default/web", *flags)["verdict"] == "evict") == moved


def test_that_lifts_no_other_protection_and_serves_no_other_strategy():
    safe = {"volumes": [MEMORY], "annotations": {SAFE_TO_EVICT: "true"}}
    assert Simulation(*two_nodes(loner("web", "idle", **safe))).plan(steering(HIGH))[0] == []
    critical = loner("web", "idle", priority=2_000_000_000, **safe)
    assert Simulation(*two_nodes(critical)).plan(steering(CONSOLIDATE))[0] == []
