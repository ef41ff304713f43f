"""MakeRoomForPendingPods moves the fewest pods that let an unschedulable pod run, or none."""

import random
from itertools import combinations, product

import pytest

from reconciler.engine import engine
from reconciler.model.marks import EVICT
from reconciler.sandbox.objects import node
from reconciler.testing.objects import START, beside, budget, pod, policy, running, unschedulable
from reconciler.testing.simulation import loaded
from tests.guards.scene import change, loner
from tests.support.replacing import Replacing
from tests.support.scheduling import Scheduling
from tests.support.simulation import deployed, replica


def making_room(args=None, **top_level):
    return policy({"MakeRoomForPendingPods": args or {}}, guards={"settle": False}, **top_level)


def fragmented(*objs, victims=None, **big):
    """Three nodes with 1.5 cores free. `big` needs 2.5, so `x` and `y` must leave `a`."""
    nodes = (node(name, cpu="4") for name in "abc")
    fixed = (
        loner(f"fixed-{n}", n, cpu=cpu, owner=None)
        for n, cpu in zip("abc", ("1.5", "2.5", "2.5"), strict=True)
    )
    small = (loner(name, "a", cpu="500m", labels={"app": "small"}, **victims or {}) for name in "xy")
    return Scheduling(*nodes, *fixed, *small, unschedulable(pod("big", **{"cpu": "2500m"} | big)), *objs)


STEER = {"moves": {"steer": True}}


def test_two_moves_make_room_and_no_more_follow():
    sim = fragmented().start(making_room(**STEER)).run(60)
    assert sorted(sim.evicted) == ["x", "y"]
    assert (sim.forecast_kinds["big"], sim.forecasts["big"].node) == ("room", "a")


def test_the_taint_stays_and_the_moves_have_not_helped_until_the_pod_is_bound():
    sim = fragmented().start(making_room(**STEER)).run(60)
    assert (sim.tainted, sim.journal.outcomes) == (["a"], [])
    assert (sim.play(2).tainted, sim.journal.outcomes) == ([], ["helped", "helped"])


def test_room_that_the_scheduler_does_not_use_is_given_back_and_was_futile():
    sim = fragmented().start(making_room(**STEER)).run(1300)
    assert (sim.tainted, sim.journal.outcomes, len(sim.evicted)) == ([], ["futile", "futile"], 2)


def test_moves_for_a_pod_that_runs_elsewhere_were_futile():
    sim = fragmented().start(making_room(**STEER)).run(5)
    sim.put(node("new"))
    change(sim, "Pod", "big", spec={"nodeName": "new"}).run(5)
    assert (sim.tainted, sim.journal.outcomes) == ([], ["futile", "futile"])


def test_a_new_leader_keeps_the_taint_until_the_pod_is_bound():
    sim = fragmented().start(making_room(**STEER)).run(5)
    assert sim.start(making_room(**STEER)).run(60).writes == ["steer a"]
    assert sim.play(2).tainted == []


def test_it_waits_two_minutes_for_an_autoscaler():
    sim = fragmented()
    sim.put(unschedulable(sim.get("Pod", "big"), since=START))
    assert sim.start(making_room(**STEER)).run(115).evicted == []
    assert len(sim.run(10).evicted) == 2


@pytest.mark.parametrize(
    ("sim", "args", "why"),
    [
        (lambda: fragmented(victims={"priority": 10}), {}, "has a higher priority"),
        (lambda: fragmented(victims={"annotations": {EVICT: "false"}}), {}, "holds default/x"),
        (lambda: fragmented(victims={"nodeSelector": {"kubernetes.io/hostname": "a"}}), {}, "nowhere to go"),
        (lambda: fragmented(budget("small", 0, 2, 2)), {}, "pdb holds"),
        (fragmented, {"maxMoves": 1}, "it would take 2 moves off a, and maxMoves allows 1"),
        (fragmented, {"namespaces": {"exclude": ["default"]}}, "is left out"),
        (lambda: fragmented(nodeSelector={"gpu": "yes"}), {}, "more than a lack of room"),
        (lambda: fragmented(cpu="5"), {}, "more than a lack of room"),
        (lambda: fragmented(schedulerName="volcano"), {}, "volcano schedules it"),
    ],
)
def test_nothing_moves_if_not_all_can(sim, args, why):
    sim = sim().start(making_room(args, **STEER)).run(60)
    assert (sim.evicted, sim.writes) == ([], []) and why in sim.forecasts["big"].why


def test_a_limit_lets_all_go_or_none():
    sim = fragmented().start(making_room(maxNoOfPodsToEvictTotal=1, **STEER)).run(1000)
    assert sim.evicted == []


def test_it_acts_once_the_budget_opens():
    sim = fragmented(budget("small", 0)).start(making_room(**STEER))
    assert sim.run(60).writes == []
    assert (
        len(change(sim, "PodDisruptionBudget", "small", status={"disruptionsAllowed": 2}).run(5).evicted) == 2
    )


@pytest.mark.parametrize("status", [{"nominatedNodeName": "b"}, {"conditions": []}])
def test_a_pod_that_is_nominated_or_not_yet_turned_away_is_the_schedulers(status):
    sim = fragmented()
    big = sim.get("Pod", "big")
    sim.put(big | {"status": big["status"] | status})
    assert sim.start(making_room(**STEER)).run(60).evicted == []


def test_it_backs_off_when_something_else_takes_the_room():
    sim = fragmented().start(making_room(**STEER)).run(5)
    sim.put(loner("thief", "a", cpu="500m", owner=None))
    assert "default/thief took the room" in sim.run(5).forecasts["big"].why and sim.tainted == []
    assert (len(sim.run(1000).evicted), sim.journal.outcomes) == (2, ["futile", "futile"])


def test_pods_that_keep_taking_the_room_are_moved_only_within_max_moves():
    sim = fragmented().start(making_room({"maxMoves": 3}, **STEER)).run(5)
    for number in range(4):
        sim.put(loner(f"thief-{number}", "a", cpu="100m"))
        sim.run(5)
    assert sim.evicted[2:] == ["thief-0"]


def test_two_pending_pods_do_not_count_on_the_same_room():
    sim = fragmented(unschedulable(pod("big-too", cpu="2500m"))).start(making_room(**STEER)).run(60)
    assert len(sim.evicted) == 2 and sorted(sim.forecast_kinds.values()) == ["no room", "room"]


def fewest_by_trying_all(sizes, need, capacity):
    def fits(victims, free):
        return any(
            all(
                sum(s for s, to in zip(victims, way, strict=True) if to == i) <= room
                for i, room in enumerate(free)
            )
            for way in product(range(len(free)), repeat=len(victims))
        )

    for count, (place, pods) in product(range(1, 6), enumerate(sizes)):
        free = [capacity - sum(other) for i, other in enumerate(sizes) if i != place]
        if any(
            capacity - sum(pods) + sum(each) >= need and fits(each, free)
            for each in combinations(pods, count)
        ):
            return count
    return 0


def test_it_finds_as_few_moves_as_trying_every_set_does():
    counts = []
    for seed in range(60):
        chance, sizes = random.Random(seed), [[], [], [], []]
        for pods in sizes:
            while sum(pods) < 24:
                pods.append(chance.choice([2, 3, 5, 8]))
        need = 40 - min(map(sum, sizes)) + chance.randint(1, 14)
        sim = Replacing(
            *(node(f"n{i}", cpu="4") for i in range(4)), unschedulable(pod("big", cpu=f"{need}00m"))
        )
        sim.put(
            *(
                loner(f"p{i}-{j}", f"n{i}", cpu=f"{s}00m")
                for i, on in enumerate(sizes)
                for j, s in enumerate(on)
            )
        )
        counts.append(len(sim.plan(making_room(**STEER))[0]))
        assert counts[-1] == fewest_by_trying_all(sizes, need, 40), f"seed {seed}"
    assert {1, 2} <= set(counts)


def test_the_partner_that_the_pending_pod_requires_is_no_victim():
    fixed = (loner(f"fixed-{name}", name, cpu="1500m", owner=None) for name in "abc")
    cache = loner("cache", "a", cpu="1", labels={"app": "cache"})
    big = unschedulable(pod("big", cpu="2", affinity=beside("cache")))
    sim = Replacing(*(node(name, cpu="4") for name in "abc"), *fixed, cache, big)
    assert sim.start(making_room(**STEER)).run(600).moves == []


@pytest.mark.parametrize(
    "event",
    [
        lambda sim: sim.delete("Pod", "big"),
        lambda sim: sim.put(node("new")),
        lambda sim: change(sim, "Pod", "big", spec={"nodeName": "elsewhere"}),
    ],
)
def test_nothing_moves_for_a_pod_that_stopped_needing_room_during_the_search(monkeypatch, event):
    monkeypatch.setattr(engine, "SLICE", -1)
    for steps in range(200):
        sim = fragmented()
        sim.accepting = False
        sim.start(making_room(paused=True, **STEER)).engine.set_policy(loaded(making_room(**STEER)))
        for _ in range(steps):
            sim.send()
            if not sim.engine.step():
                sim.now = max(sim.now, sim.engine.due)
        if sim.waiting:
            break
        event(sim)
        assert sim.run(1).waiting == [], f"after {steps} steps"
    assert 5 < steps < 199


@pytest.mark.parametrize(
    ("meanwhile", "gone"),
    [
        (lambda sim: None, ["x", "y"]),
        (lambda sim: sim.delete("Pod", "big"), ["x"]),
        (lambda sim: sim.put(node("new", cpu="4")), ["x"]),
        (lambda sim: sim.put(loner("thief", "a", owner=None, cpu="1")), ["x"]),
    ],
    ids=["nothing", "the pod is deleted", "a node joins", "the room is taken"],
)
def test_after_a_slow_first_victim_the_second_goes_only_if_that_still_helps(meanwhile, gone):
    sim = fragmented()
    sim.accepting = False
    tracker = sim.start(making_room(**STEER)).engine.tracker
    sim.answer(tracker.outbox.popleft(), "evacuating")
    meanwhile(sim.run(60))
    sim.run().delete("Pod", "x")
    sim.put(loner("x+", "b", cpu="500m", owner="x"))
    sim.accepting = True
    assert sim.run(1).journal.done == gone


def test_a_pending_pod_that_has_bound_meanwhile_is_not_counted_twice():
    sim = fragmented(unschedulable(pod("little", cpu="500m"), START - 7200))
    sim.put(loner("fixed-a", "a", cpu="1", owner=None) | {"metadata": sim.get("Pod", "fixed-a")["metadata"]})
    sim.accepting = False
    [command] = sim.start(making_room(**STEER)).engine.tracker.outbox
    premise, victims = command.requests[0].proposal.premise, [each.pod for each in command.requests]
    sim.engine.tracker.undo(sim.engine.tracker.outbox.popleft())
    bound = sim.get("Pod", "little")
    bound["spec"]["nodeName"] = "a"
    sim.put(running(bound))
    assert premise(victims) is None


@pytest.mark.parametrize("still_pending", [True, False])
def test_after_a_quick_surge_the_second_goes_only_if_the_pod_still_waits(still_pending):
    nodes = node("a", cpu="4"), node("b", cpu="2"), node("c", cpu="2")
    apps = (each for app in "xy" for each in deployed(app, "a", cpu="1500m"))
    sim = Replacing(*nodes, *apps, unschedulable(pod("big", cpu="3500m")))
    sim.after_eviction = lambda eviction, old: None
    [(command, _)] = sim.start(making_room(moves={"steer": True, "surge": True})).engine.tracker.under_way()
    if not still_pending:
        sim.delete("Pod", "big")
    sim.put(replica("new", command.eviction.destination, app="x", cpu="1500m", age=0))
    assert (sim.run().evicted, "surge y-0" in sim.writes) == (["x-0"], still_pending)
