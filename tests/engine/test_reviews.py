"""What a change costs, counted in reviews."""

import pytest

from reconciler.disruption.command import Cause
from reconciler.engine.scheduler import OVERDUE, Stage
from reconciler.model.durations import show_time
from reconciler.sandbox import objects
from reconciler.strategies.registry import STRATEGIES
from reconciler.testing import objects as testing_objects
from reconciler.testing.objects import policy, replicas
from tests.support.simulation import Simulation

TAINTS, SPREAD = "RemovePodsViolatingNodeTaints", "RemovePodsViolatingTopologySpreadConstraint"
EVERYTHING = policy(
    TAINTS,
    SPREAD,
    "RemoveDuplicates",
    "RemovePodsViolatingInterPodAntiAffinity",
    "RemoveFailedPods",
    {
        "RemovePodsViolatingNodeAffinity": {
            "nodeAffinityType": ["requiredDuringSchedulingIgnoredDuringExecution"]
        },
        "RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 5},
        "PodLifeTime": {"maxPodLifeTimeSeconds": 86400},
        "LowNodeUtilization": {"thresholds": {"cpu": 1}, "targetThresholds": {"cpu": 90}},
        "HighNodeUtilization": {"thresholds": {"cpu": 1}},
    },
)
NODES = [f"n{number}" for number in range(40)]
TOLERANT = {"tolerations": [{"key": "known", "operator": "Exists"}], "cpu": "500m"}


@pytest.fixture
def sim():
    nodes = [objects.node(name, zone=f"z{place % 2}") for place, name in enumerate(NODES)]
    spread = replicas("spread", *NODES[:2], topologySpreadConstraints=[testing_objects.spread("spread")])
    sim = Simulation(*nodes, *replicas("web", *NODES, **TOLERANT), *spread).start(EVERYTHING)
    assert len(list(sim.engine.instances)) == 10 and sim.journal.reviews
    sim.journal.reviews.clear()
    return sim


def test_a_taint_runs_only_what_taints_trigger_for_that_node(sim):
    sim.taint("n7", "known")
    assert sim.run(600).journal.reviews == [(TAINTS, "n7")]


def test_heartbeats_and_irrelevant_updates_run_nothing(sim):
    for beat in range(1000):
        node, pod = sim.get("Node", NODES[beat % 40]), sim.get("Pod", f"web-{beat % 40}")
        node["status"]["conditions"][0]["lastHeartbeatTime"] = show_time(sim.now)
        node["metadata"]["resourceVersion"] = pod["metadata"]["resourceVersion"] = str(beat)
        pod["status"] |= {"podIP": f"10.0.0.{beat % 250}"}
        pod["status"]["conditions"][0] |= {"status": str(beat % 80 < 40), "lastProbeTime": show_time(sim.now)}
        pod["metadata"]["annotations"] = {"example.com/seen": str(beat)}
        sim.put(node, pod)
        sim.run(1)
    sim.relist("Pod")
    sim.relist("Node")
    assert sim.run().journal.reviews == []


def test_a_lone_change_is_reviewed_within_a_millisecond(sim):
    sim.taint("n7", "unknown")
    assert sim.run(0.001).evicted == ["web-7"]


def test_a_burst_on_one_key_runs_once(sim):
    for number in range(30):
        sim.taint("n7", f"known={number}")
        sim.run(0.0005)
    assert sim.run().journal.reviews == [(TAINTS, "n7")]


def test_a_key_that_is_never_quiet_is_still_served(sim):
    for number in range(120):
        sim.taint("n7", f"unknown={number}")
        sim.run(0.0005)
    assert sim.evicted == ["web-7"]


def test_a_failed_pod_reviews_its_own_node(sim):
    pod = sim.get("Pod", "web-9")
    pod["status"]["phase"] = "Failed"
    sim.put(pod)
    assert [scope for name, scope in sim.run().journal.reviews if name == "RemoveFailedPods"] == ["n9"]


def test_only_a_new_zone_reviews_the_spread_groups(sim):
    sim.put(objects.node("more", zone="z0"))
    assert SPREAD not in dict(sim.run().journal.reviews)
    sim.put(objects.node("new", zone="z2"))
    assert SPREAD in dict(sim.run().journal.reviews)


def test_enforcement_goes_ahead_of_balancing(sim):
    sim.put(objects.node("new", zone="z2"))
    sim.taint("n7", "known")
    sim.now += 1.5
    balancing = [STRATEGIES[name].balancing for name, _ in sim.run().journal.reviews]
    assert balancing == sorted(balancing) and len(set(balancing)) == 2


def with_backlog(sim, instance, count):
    sim.engine.scheduler.add(instance, NODES[-count:], Stage.BULK, Cause("test", sim.now), sim.now)


def test_a_change_goes_ahead_of_a_backlog_which_still_gets_every_fourth_step_once_overdue(sim):
    with_backlog(sim, next(each for each in sim.engine.instances if each.name == TAINTS), 20)
    sim.now += OVERDUE + 1
    for name in NODES[2:14]:
        sim.taint(name, "known")
    sim.now += 0.001
    is_fresh = [scope in NODES[2:14] for _, scope in sim.run().journal.reviews]
    assert is_fresh[:12].count(True) == 9 and len(is_fresh) == 32


def test_a_trials_backlog_does_not_hold_up_live_balancing(sim):
    trial = testing_objects.profile(TAINTS) | {"name": "trial", "dryRun": True}
    sim.start(policy(profiles=[trial, testing_objects.profile(SPREAD)])).journal.reviews.clear()
    with_backlog(sim, next(each for each in sim.engine.instances if each.on_trial), 20)
    sim.put(objects.node("new", zone="z2"))
    sim.now += 0.1
    assert sim.run().journal.reviews[0][0] == SPREAD


def test_balancing_stays_queued_while_only_enforcement_is_served(sim):
    sim.engine.only_enforcing = True
    sim.put(objects.node("new", zone="z2"))
    sim.taint("n7", "unknown")
    assert sim.run(10).evicted == ["web-7"] and sim.engine.due > sim.now
    assert not any(STRATEGIES[name].balancing for name, _ in sim.journal.reviews)
    sim.engine.only_enforcing = False
    assert SPREAD in dict(sim.run().journal.reviews)


@pytest.mark.slow
def test_the_queue_is_bounded_when_events_outrun_decisions(sim):
    for number in range(12_000):
        sim.put(testing_objects.pod("brief", "n1", owner=f"owner-{number}"))
        sim.delete("Pod", "brief")
    sim.taint("n7", "unknown")
    sim.engine.prune()
    assert len(sim.engine.scheduler.queue) == len(sim.engine.instances)
    assert sim.run().evicted == ["web-7"]
