"""settle, for and passingTaints: what must last before it counts."""

import pytest

from reconciler.model.durations import show_time
from reconciler.sandbox.objects import node
from reconciler.testing.objects import START, policy, replicas, running
from tests.guards.scene import DUPLICATES, TAINTS, arrive, guards_holding, loner, run_to, scene, seconds
from tests.support.simulation import Simulation

PRESSURE = "node.kubernetes.io/disk-pressure"


def crowded(*pods):
    return Simulation(node("a"), node("b"), *(pods or replicas("web", "a", "a")))


@pytest.mark.parametrize(
    ("args", "guards", "guard", "at"),
    [
        ({}, {}, "settle", 30),
        ({}, {"settle": "2m"}, "settle", 120),
        ({"for": "10s"}, {}, "for", 10),
        ({"for": "0s"}, {}, None, 0),
        ({}, {"settle": False}, None, 0),
    ],
)
def test_imbalance_must_last(args, guards, guard, at):
    sim = crowded().start(policy({DUPLICATES: args}, guards=guards))
    assert guards_holding(sim) == {guard} - {None}
    assert seconds(sim.run(at)) == pytest.approx([at], abs=1)


def test_imbalance_that_ends_starts_afresh():
    sim = crowded().start(policy(DUPLICATES)).run(20)
    sim.delete("Pod", "web-1")
    assert sim.run().held == {}
    began = sim.now
    assert seconds(arrive(sim, "new", "a").run(60), began) == pytest.approx([30], abs=1.5)


def test_balancing_waits_until_a_rollout_has_paused_for_settle():
    sim = crowded(*replicas("web-old", "a", "a", labels={"pod-template-hash": "old"})).start(
        policy(DUPLICATES)
    )
    for index in range(4):
        last = sim.run(20).now
        [new] = replicas("web-new", f"n{index}", age=START - last, labels={"pod-template-hash": "new"})
        new["metadata"]["name"] = f"new-{index}"
        sim.put(node(f"n{index}"), new)
    assert (sim.run(25).evicted, guards_holding(sim)) == ([], {"settle"})
    assert seconds(sim.run(10), last) == pytest.approx([30], abs=2)


def test_violation_must_last_without_a_break():
    sim = scene(loner()).start(policy({TAINTS: {"for": "1m"}}))
    assert run_to(sim, START + 50).held == {"victim": "for"}
    sim.taint("bad")
    run_to(sim, START + 55).taint("bad", "broken")
    assert seconds(sim.run(100)) == pytest.approx([115], abs=0.5)


@pytest.mark.parametrize(("args", "at"), [({}, 300), ({"for": "20s"}, 20)])
def test_lifetime_by_state_waits_five_minutes_unless_told_otherwise(args, at):
    waiting = [{"name": "app", "state": {"waiting": {"reason": "ImagePullBackOff"}}}]
    stuck = running(loner(on="a"), ready=False, phase="Pending", containerStatuses=waiting)
    rule = {"maxPodLifeTimeSeconds": 60, "states": ["ImagePullBackOff"], **args}
    sim = scene(stuck).start(policy({"PodLifeTime": rule}))
    assert sim.held == {"victim": "for"}
    assert seconds(sim.run(400)) == pytest.approx([at], abs=0.5)


@pytest.mark.parametrize(
    ("taints", "passing", "at"),
    [
        ([PRESSURE], {}, 300),
        (["node.kubernetes.io/unschedulable"], {}, 300),
        (["node.cilium.io/agent-not-ready"], {}, 300),
        (["dedicated"], {}, 0),
        ([PRESSURE, "dedicated"], {}, 0),
        ([PRESSURE], {"for": "1m"}, 60),
        ([PRESSURE], False, 0),
        ([PRESSURE], {"keys": ["example.com/*"]}, 0),
        (["example.com/reboot"], {"keys": ["example.com/*"]}, 300),
    ],
)
def test_taint_that_may_pass_must_last(taints, passing, at):
    sim = scene(node("c", taints=taints), loner(on="c"))
    sim.start(policy(TAINTS, guards={"passingTaints": passing}))
    assert sim.held == ({"victim": "passingTaints"} if at else {})
    assert seconds(sim.run(400)) == pytest.approx([at], abs=0.5)


def test_flapping_taint_never_adds_up():
    sim = scene(loner(on="a")).start(policy(TAINTS))
    for _ in range(5):
        sim.taint("a", PRESSURE)
        sim.run(290).taint("a")
        sim.run(5)
    assert (sim.run(600).evicted, sim.held) == ([], {})


def test_taints_own_time_counts():
    pressed = node("c", taints=[PRESSURE])
    pressed["spec"]["taints"][0]["timeAdded"] = show_time(START - 200)
    sim = scene(pressed, loner(on="c")).start(policy(TAINTS))
    assert seconds(sim.run(400)) == pytest.approx([100], abs=0.5)


@pytest.mark.parametrize("key", ["node.kubernetes.io/unreachable", "node.cilium.io/agent-not-ready"])
@pytest.mark.parametrize("clears", [True, False])
def test_taint_left_from_an_outage_is_timed_from_the_recovery(key, clears):
    sim = scene(node("c", taints=[key], ready=False), loner(on="c")).start(policy(TAINTS))
    back = node("c", taints=[key])
    back["status"]["conditions"][0]["lastTransitionTime"] = show_time(START + 900)
    run_to(sim, START + 900).put(back)
    assert sim.run(5).held == {"victim": "passingTaints"}
    if clears:
        sim.taint("c")
    assert seconds(sim.run(600)) == pytest.approx([] if clears else [1200], abs=0.5)


@pytest.mark.parametrize(
    "rule", [{"PodLifeTime": {}}, {"RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 5}}]
)
@pytest.mark.parametrize(("wait", "at"), [("10m", [600]), ("5m", [300]), ("4m", [])])
def test_crash_loops_retries_do_not_restart_a_long_for(rule, wait, at):
    def enter(state):
        statuses = [{"name": "app", "restartCount": 9, "state": state}]
        sim.put(running(sim.get("Pod", "victim"), ready=False, containerStatuses=statuses))

    [(name, args)] = rule.items()
    sim = scene(loner(on="a")).start(policy({name: {"states": ["CrashLoopBackOff"], "for": wait, **args}}))
    began = sim.now
    while not sim.evicted and sim.now < began + 1000:
        enter({"waiting": {"reason": "CrashLoopBackOff"}})
        if not sim.run(160).evicted:
            enter({"running": {}})
            sim.run(5)
    assert seconds(sim, began) == pytest.approx(at, abs=1)


def test_one_pass_counts_every_wait_as_served():
    sim = scene(node("c", taints=[PRESSURE]), loner(on="c"), *replicas("web", "a", "a"))
    assert sim.plan(policy({TAINTS: {"for": "1h"}}, DUPLICATES)) == (["victim", "web-0"], {})
