"""Single races between a paused review, an open request and the cluster."""

import random

import pytest

from reconciler.disruption import ledger
from reconciler.disruption.command import Cause
from reconciler.disruption.instance import ScopeKey
from reconciler.engine.engine import SLICE
from reconciler.engine.review import Work
from reconciler.model.objects import Sample, Usage
from reconciler.model.selectors import parse_selector
from reconciler.sandbox import objects
from reconciler.testing.objects import anti_affinity, policy, replicas
from reconciler.testing.simulation import loaded
from tests.support.simulation import Simulation

TAINTS = "RemovePodsViolatingNodeTaints"
GUARDS = {"maxUnavailable": False, "settle": "0s"}


def started(*pods, strategy=TAINTS, **settings):
    """Nothing answers its requests."""
    sim = Simulation(*(objects.node(name) for name in "abc"), *pods)
    sim.accepting = False
    return sim.start(policy(strategy, guards=GUARDS, **settings))


def key_of(sim, scope):
    return ScopeKey(next(iter(sim.engine.instances)), scope)


def suspended(sim, scope):
    review = sim.engine.begin(Work(key_of(sim, scope), Cause("test", sim.now), fresh=True, has_turn=True))
    assert not sim.engine.advance(review, -1)
    sim.engine.scheduler.suspend(review, sim.now)


def slow_down(sim, is_slow):
    """Let a proposal take longer than a review may run, whenever `is_slow()`."""

    def proposed(*_):
        sim.now += SLICE * 1.1 * is_slow()

    sim.journal.proposed = proposed


@pytest.mark.parametrize("second_try", ["withdrawn", "gone"])
def test_a_slow_request_keeps_its_charge_when_the_second_try_is_refunded(second_try):
    sim = started(*replicas("web", "a", "b"), maxNoOfPodsToEvictTotal=1)
    tracker = sim.engine.tracker
    sim.taint("a", "bad")
    tracker.unsure(sim.run().engine.tracker.outbox.popleft(), "no reply")
    second = sim.run(5).engine.tracker.outbox.popleft()
    sim.delete("Pod", "web-0")  # The first request has landed after all.
    sim.answer(second, second_try)
    sim.taint("b", "bad")
    assert sim.run(250).waiting == []
    assert sim.run(50).waiting == ["web-1"]


def test_another_leaders_open_request_outdates_our_charge_for_the_same_pod():
    ours, theirs = (started(*replicas("web", "a", "b"), maxNoOfPodsToEvictTotal=1) for _ in range(2))
    ours.taint("a", "bad")
    ours.engine.tracker.unsure(ours.run().engine.tracker.outbox.popleft(), "no reply")
    ours.engine.stop()
    ours.run(280).delete("Pod", "web-0")
    theirs.run(280).taint("a", "bad")
    assert theirs.run().waiting == ["web-0"]
    ledger.restore(
        ours.engine.accounting, ledger.read(ledger.encode(theirs.engine.accounting, theirs.now)), ours.now
    )
    ours.engine.start()
    ours.taint("b", "bad")
    assert ours.run(250).waiting == []


def test_a_refund_wakes_a_review_that_was_held_by_the_limit_and_then_suspended():
    sim = started(*replicas("one", "a"), *replicas("two", "b"), maxNoOfPodsToEvictTotal=1)
    sim.taint("a", "bad")
    first = sim.run().engine.tracker.outbox.popleft()
    sim.taint("b", "bad")
    suspended(sim, "b")
    sim.taint("a")
    sim.engine.tracker.cancelled(first)
    assert sim.run().waiting == ["two-0"]


def test_a_refusal_during_a_suspended_review_does_not_restart_the_wait():
    sim = started(*replicas("web", "a"), strategy={TAINTS: {"for": "1m"}})
    sim.taint("a", "bad")
    sim.run().now += 60
    suspended(sim, "a")
    sim.engine.tracker.refused(sim.engine.tracker.outbox.popleft(), "no", False, None)
    assert sim.run().waiting == ["web-0"]


def test_a_review_that_was_suspended_for_long_starts_again():
    low = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}
    sim = started(
        *replicas("web", "a", "a"),
        strategy={"LowNodeUtilization": low | {"metricsUtilization": {"source": "KubernetesMetrics"}}},
        metricsProviders=[{"source": "KubernetesMetrics"}],
    )
    full = sim.store.nodes["a"].allocatable["cpu"]
    nodes = {name: Sample(sim.now, {"cpu": full if name == "a" else 0, "memory": 1}) for name in "abc"}
    sim.store.usage.put("", Usage(nodes, {("default", f"web-{i}"): {"cpu": full // 4} for i in range(2)}))
    suspended(sim, "pool")
    sim.now += 600  # Blind, and the samples are long stale.
    assert sim.run().waiting == []


def test_a_decision_that_waited_is_dropped_if_its_peer_has_left():
    shy = replicas("shy", "a", "a", affinity=anti_affinity("shy"))
    sim = started(*shy, strategy="RemovePodsViolatingInterPodAntiAffinity")
    (eviction,) = sim.engine.tracker.outbox
    assert eviction.eviction.pod.name == "shy-0" and sim.engine.tracker.still_wanted(eviction)
    sim.delete("Pod", "shy-1")
    assert not sim.engine.tracker.still_wanted(eviction)


def by_priority(**priorities):
    """One pod for each priority listed under a node's name."""
    pods = [
        pod
        for node, values in priorities.items()
        for value in values
        for pod in replicas(f"p{value}", node, priority=value)
    ]
    return Simulation(*(objects.node(name) for name in "abc"), *pods)


def test_a_scope_that_waits_out_its_debounce_keeps_its_rank_in_a_full_review():
    rule = {TAINTS: {"for": "10s"}}
    sim = by_priority(a=[0], b=[1000]).start(policy(rule, maxNoOfPodsToEvictTotal=0))
    sim.taint("b", "bad")
    sim.run(12).taint("a", "bad")
    sim.run(9).now += 2
    sim.engine.set_policy(loaded(policy(rule, maxNoOfPodsToEvictTotal=1)))
    assert sim.run().evicted == ["p0-0"]


@pytest.mark.parametrize("idle_nodes", range(4))
def test_an_overdue_ranked_queue_does_not_overtake_the_suspended_review_that_has_the_turn(idle_nodes):
    """Each idle node takes one step, which shifts where the step for overdue work falls."""
    sim = by_priority(a=range(4), b=[1000, 1001])
    sim.put(*(objects.node(f"idle-{number}") for number in range(idle_nodes)))
    sim.taint("a", "bad")
    sim.taint("b", "bad")
    rate = {"rate": {"perSecond": 0.5, "burst": 2}}
    sim.start(policy(TAINTS, guards=rate, maxNoOfPodsToEvictTotal=4))
    sim.now += 5
    slow_down(sim, lambda: True)
    assert sim.run(30).evicted == ["p0-0", "p1-0", "p2-0", "p3-0"]


def test_victim_order_holds_across_nodes_wherever_reviews_pause(sampled):
    for seed in sampled(range(500)):
        chance = random.Random(seed)
        priorities, limit = chance.sample(range(100), 6), chance.randint(2, 5)
        homes = {value: chance.choice("ab") for value in priorities}
        sim = by_priority(**{node: [value for value in homes if homes[value] == node] for node in "ab"})
        sim.taint("a", "bad")
        sim.taint("b", "bad")
        slow_down(sim, lambda chance=chance: chance.random() < 0.3)
        rate = {"rate": {"perSecond": chance.choice([0.5, 10]), "burst": chance.randint(1, 3)}}
        sim.start(policy(TAINTS, guards=rate, maxNoOfPodsToEvictTotal=limit))
        assert sim.run(60).evicted == [f"p{value}-0" for value in sorted(priorities)[:limit]], seed


def test_label_keys_that_nothing_carries_are_not_indexed_for_ever():
    sim = started(*replicas("web", "a"))
    store = sim.store
    for key in (f"run-{number}" for number in range(50)):
        assert not store.nodes.index.with_label(key, "x")
        assert not list(store.templates.selected("default", parse_selector(f"{key}=x")))
    assert list(store.templates.selected("default", parse_selector("app=web")))
    sim.engine.prune()
    assert not store.nodes.index._by_label
    assert list(store.templates._by_label["default"]) == ["app"]
