"""Deadlines, and how the extension spreads them."""

import random
import uuid
from collections import Counter

import pytest

from reconciler.sandbox.objects import node
from reconciler.strategies.lifetime import extension
from reconciler.testing import objects
from reconciler.testing.objects import START, budget, replicas, running
from reconciler.wire.pods import read_pod
from tests.support.simulation import Simulation

_random = random.Random(5)
UIDS = [str(uuid.UUID(int=_random.getrandbits(128))) for _ in range(20_000)]


def shares(values):
    return {value: count / len(UIDS) for value, count in Counter(values).items()}


def test_the_extension_is_uniform_by_default():
    assert shares(extension(uid, 9, None) for uid in UIDS) == pytest.approx(
        dict.fromkeys(range(10), 0.1), abs=0.01
    )


@pytest.mark.parametrize("chance", [0.1, 0.5, 0.9])
def test_a_probability_is_a_coin_tossed_every_five_minutes(chance):
    expected = {300 * toss: chance * (1 - chance) ** toss for toss in range(3)} | {800: (1 - chance) ** 3}
    assert shares(extension(uid, 800, chance) for uid in UIDS) == pytest.approx(expected, abs=0.01)


def test_certain_coins():
    assert {(extension(uid, 800, 1), extension(uid, 800, 0)) for uid in UIDS[:50]} == {(0, 800)}


def test_deadlines_stay_the_same_between_releases():
    assert [extension(uid, 7200, None) for uid in ("a", "b", "c")] == [1890, 4532, 7173]


def test_a_timer_evicts_each_pod_at_its_deadline_across_a_restart():
    policy = objects.policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 60, "extendedPodLifeTimeSeconds": 200}})
    pods = [running(objects.pod(f"p{number}", "a"), age=0) for number in range(30)]
    sim = Simulation(node("a"), node("b"), *pods).start(policy).run(150)
    assert 0 < len(sim.evicted) < 30
    sim.start(policy).run(150)
    due = {pod["metadata"]["name"]: START + 61 + extension(pod["metadata"]["uid"], 200, None) for pod in pods}
    assert sim.evicted_at == pytest.approx(due, abs=0.1)


def test_a_state_must_last_five_minutes_but_may_flicker():
    def waiting(name, reason):
        pod = sim.get("Pod", name)
        pod["status"]["containerStatuses"] = [{"name": "app", "state": {"waiting": {"reason": reason}}}]
        sim.put(pod)

    pods = [running(objects.pod(name, "a"), ready=False) for name in ("stuck", "recovers")]
    sim = Simulation(node("a"), node("b"), *pods)
    sim.start(objects.policy({"PodLifeTime": {"states": ["ImagePullBackOff"]}}))
    waiting("recovers", "ImagePullBackOff")
    for _ in range(4):
        waiting("stuck", "ImagePullBackOff")
        sim.run(60)
        waiting("stuck", "ErrImagePull")
        sim.run(10)
    waiting("recovers", "ContainerCreating")
    waiting("stuck", "ImagePullBackOff")
    assert sim.run(15).evicted == []
    assert sim.run(600).evicted == ["stuck"]


@pytest.mark.parametrize("by_pdb", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_under_a_budget_of_one_the_longest_overdue_goes_next(seed, by_pdb):
    """Each replacement lands where its victim was, so that node is always the first to be reviewed."""
    chance = random.Random(seed)
    pods = replicas("web", *(chance.choice("abc") for _ in range(8)))
    for each in pods:
        running(each, age=chance.randrange(1000, 1100))
    sim = Simulation(*map(node, "abc"), *pods, *[budget("web", 1)] * by_pdb)
    args = {"maxPodLifeTimeSeconds": 5, "extendedPodLifeTimeSeconds": 200}
    sim.start(objects.policy({"PodLifeTime": args}, guards={"maxUnavailable": 1}), seconds=0.5)
    [instance] = sim.engine.instances
    by_name = {each["metadata"]["name"]: read_pod(each) for each in pods}
    for turn in range(7):
        assert len(sim.evicted) == turn + 1
        sim.put(*[budget("web", 0)] * by_pdb)
        sim.run(6)
        new = objects.pod(f"new-{turn}", by_name[sim.evicted[-1]].node, owner="web", labels={"app": "web"})
        sim.put(running(new, START - sim.now), *[budget("web", 1)] * by_pdb)
        sim.run(0.5)
    deadlines = [instance.strategy.deadline(by_name[name]) for name in sim.evicted]
    assert deadlines == sorted(deadlines) and len(deadlines) == 8


def stranded(**args):
    """Old pods: `queued` has no node, and `stuck` and `ran` are on one that is not ready."""
    queued, stuck = (
        running(objects.pod(*each), ready=False, phase="Pending") for each in (["queued"], ["stuck", "x"])
    )
    nodes = node("a"), node("b"), node("x", ready=False)
    sim = Simulation(*nodes, queued, stuck, running(objects.pod("ran", "x")))
    return sim, objects.policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 60} | args})


@pytest.mark.parametrize(
    ("args", "evicted"),
    [
        ({}, []),
        ({"includingUnscheduledPods": True}, ["queued"]),
        ({"includingUnreadyNodes": True}, ["stuck"]),
    ],
)
def test_pods_with_no_node_or_a_dead_one_go_only_when_asked_for(args, evicted):
    sim, rules = stranded(**args)
    assert sim.plan(rules)[0] == sim.start(rules).run(600).evicted == evicted


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [("spec", "schedulingGates", [{"name": "quota"}]), ("status", "nominatedNodeName", "a")],
)
def test_a_gated_or_nominated_pod_is_held_until_that_ends(part, key, value):
    sim, rules = stranded(includingUnscheduledPods=True)
    plain, waiting = sim.get("Pod", "queued"), sim.get("Pod", "queued")
    waiting[part][key] = value
    sim.put(waiting)
    assert (sim.start(rules).run(600).evicted, sim.held) == ([], {"queued": "scheduling"})
    sim.put(plain)
    assert sim.run().evicted == ["queued"]


@pytest.mark.parametrize(("first", "second"), ["ab", "ba"])
def test_nor_is_the_oldest_passed_over_when_a_second_change_puts_off_its_review(first, second):
    old, young, *new = replicas("web", first, second, "c", "c")
    pods = running(old, age=9000), running(young, age=1000), *(running(each, age=0) for each in new)
    sim = Simulation(*map(node, "abc"), *pods, budget("web", 0))
    sim.start(objects.policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 900}}))
    sim.put(budget("web", 1), running(objects.pod("stranger", second), age=0))
    sim.run(0.005).put(budget("web", 1, healthy=10))
    assert sim.run().evicted == ["web-0"]
