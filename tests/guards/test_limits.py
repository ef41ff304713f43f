"""Limits as sliding windows, and the rate."""

import random

import pytest

from reconciler.sandbox.objects import node
from reconciler.testing.objects import START, namespace, policy
from reconciler.testing.simulation import loaded
from tests.guards.scene import TAINTS, enforcing, guards_holding, loner, loners, run_to, scene, seconds
from tests.support.simulation import Simulation


def test_each_eviction_leaves_the_window_at_its_own_time():
    sim = enforcing(loner("first"), window=100, maxNoOfPodsToEvictTotal=2)
    run_to(sim, START + 60).put(*loners(4))
    assert guards_holding(run_to(sim, START + 99)) == {"maxNoOfPodsToEvictTotal"}

    assert seconds(sim.run(500)) == pytest.approx([0, 60, 100, 160, 200], abs=0.5)
    assert sim.held == {}


def test_node_limit_counts_each_node_apart():
    sim = enforcing(*loners(3), *loners(1, "worse"), window=100, maxNoOfPodsToEvictPerNode=2)
    assert sim.held == {"bad-2": "maxNoOfPodsToEvictPerNode"}
    assert seconds(sim.run(200)) == [0, 0, 0, 100]


def test_namespace_limit_holds_no_other_namespace():
    pods = *loners(2), loner("other", namespace="shop")
    sim = enforcing(namespace("shop"), *pods, window=100, maxNoOfPodsToEvictPerNamespace=1)
    assert sim.held == {"bad-1": "maxNoOfPodsToEvictPerNamespace"}
    assert seconds(sim.run(200)) == [0, 0, 100]


def test_strategy_limit_slides_too():
    args = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}, "evictionLimits": {"node": 1}}
    sim = Simulation(node("a"), node("b"), node("c"), *loners(7, "a", cpu="1"))
    sim.start(policy({"LowNodeUtilization": args}, guards={"settle": False}), window=50)
    assert guards_holding(sim) == {"evictionLimits"}
    assert seconds(sim.run(60)) == pytest.approx([0, 50], abs=0.5)


@pytest.mark.parametrize("limit", ["Total", "PerNode", "PerNamespace"])
def test_limit_of_zero_holds_until_it_is_raised(limit):
    setting = f"maxNoOfPodsToEvict{limit}"
    sim = enforcing(loner(), **{setting: 0}).run(3600)
    assert (sim.evicted, sim.held) == ([], {"victim": setting})

    sim.engine.set_policy(loaded(policy(TAINTS, **{setting: 1})))
    assert sim.run().evicted == ["victim"]


def test_limit_added_later_counts_earlier_evictions():
    sim = enforcing(*loners(2), window=100)
    sim.engine.set_policy(loaded(policy(TAINTS, maxNoOfPodsToEvictTotal=2)))
    sim.put(loner("late"))
    assert seconds(sim.run(200)) == [0, 0, 100]


@pytest.mark.parametrize(
    "settings", [{"maxNoOfPodsToEvictTotal": 1}, {"guards": {"rate": {"perSecond": 0.001, "burst": 1}}}]
)
def test_refused_request_gives_its_place_to_another_pod_at_once(settings):
    sim = scene(loner("refused"), loner("waiting", "worse"))
    sim.accepting = False
    tracker = sim.start(policy(TAINTS, **settings)).engine.tracker
    assert sim.waiting == ["refused"]

    tracker.refused(tracker.outbox.pop(), "a webhook said no", False, 60)
    sim.accepting = True
    assert sim.run().evicted == ["waiting"]


def test_request_with_a_lost_reply_keeps_its_place():
    sim = scene(loner("unsure"), loner("waiting", "worse"))
    sim.accepting = False
    tracker = sim.start(policy(TAINTS, maxNoOfPodsToEvictPerNamespace=1), window=100).engine.tracker
    tracker.unsure(tracker.outbox.pop(), "timeout")
    sim.run(10)
    assert sim.held["waiting"] == "maxNoOfPodsToEvictPerNamespace"


@pytest.mark.parametrize("seed", range(10))
def test_no_span_of_one_window_passes_a_limit_and_every_pod_goes_in_the_end(seed):
    chance, pods = random.Random(seed), {}
    total, per_node, per_namespace = (chance.randint(1, 5) for _ in range(3))
    limits = {"Total": total, "PerNode": per_node, "PerNamespace": per_namespace}
    sim = enforcing(namespace("shop"), window=60, **{f"maxNoOfPodsToEvict{k}": v for k, v in limits.items()})
    for index in range(25):
        on, space = pods[f"p{index}"] = chance.choice(["bad", "worse"]), chance.choice(["default", "shop"])
        sim.put(loner(f"p{index}", on, namespace=space))
        sim.run(chance.expovariate(0.2))
    assert sim.run(25 * 61).evicted_at.keys() == pods.keys()

    groups = {
        None: total,
        "bad": per_node,
        "worse": per_node,
        "default": per_namespace,
        "shop": per_namespace,
    }
    for group, limit in groups.items():
        times = [at for name, at in sim.evicted_at.items() if group in (None, *pods[name])]
        assert all(later - earlier >= 60 for earlier, later in zip(times, times[limit:], strict=False))


def test_rate_allows_a_burst_and_then_a_steady_pace():
    sim = enforcing(*loners(3), *loners(3, "worse"), guards={"rate": {"perSecond": 0.5, "burst": 3}})
    assert guards_holding(sim) == {"rate"}
    assert seconds(sim.run(10)) == [0, 0, 0, 2, 4, 6]


def test_idle_time_saves_up_no_more_than_the_burst():
    sim = enforcing(guards={"rate": {"perSecond": 0.1, "burst": 2}}).run(86400)
    sim.put(*loners(5))
    assert len(sim.run().evicted) == 2


def test_default_rate_is_110_at_once_and_ten_a_second():
    pods = [*loners(65), *loners(65, "worse")]
    times = seconds(enforcing(*pods).run(5))
    assert (times.count(0), times[-1]) == (110, 2)
    assert seconds(enforcing(*pods, guards={"rate": False})) == [0] * 130
