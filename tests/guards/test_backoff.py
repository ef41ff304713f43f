"""Which evictions are futile, and the wait that they earn."""

from itertools import pairwise

import pytest

from reconciler.sandbox.objects import node
from reconciler.testing.objects import START, policy, replicas, running, spread
from reconciler.testing.simulation import loaded
from tests.guards.scene import (
    DUPLICATES,
    TAINTS,
    arrive,
    enforcing,
    hold_of,
    loner,
    resumed,
    run_to,
    scene,
    seconds,
    written,
)
from tests.support.simulation import Simulation

CRASHING = {"containerStatuses": [{"name": "app", "restartCount": 9}]}


def futile(sim, name):
    assert sim.held[name] == "backoff"
    return hold_of(sim, name).why


def keep_returning(sim, times):
    """The wait of each replacement, all of which land on the tainted node."""
    waits = []
    for _ in range(times):
        name, born = f"again-{len(sim.evicted)}", sim.now
        assert futile(arrive(sim, name, "bad"), name).endswith(" bad")
        run_to(sim, hold_of(sim, name).until + 1)
        waits.append(round(sim.evicted_at[name] - born))
    return waits


def test_wait_doubles_from_five_minutes_to_six_hours():
    sim = enforcing(*replicas("web", "bad"))
    assert [wait / 60 for wait in keep_returning(sim, 9)] == [5, 10, 20, 40, 80, 160, 320, 360, 360]


@pytest.mark.parametrize(("stays", "next_wait"), [(290, 1200), (310, 300)])
def test_move_that_lasts_clears_the_record(stays, next_wait):
    sim = enforcing(*replicas("web", "bad"))
    assert keep_returning(sim, 2) == [300, 600]
    arrive(sim, "settled", "a").run(stays).taint("a", "broken")
    assert sim.run().evicted[-1] == "settled"
    assert keep_returning(sim, 1) == [next_wait]


def test_quiet_workload_is_forgotten():
    sim = enforcing(*replicas("web", "bad"))
    arrive(sim, "back", "bad").taint("bad")
    sim.run(300 + 6 * 3600).engine.prune()
    sim.taint("bad", "broken")
    assert keep_returning(sim.run(), 1) == [300]


def test_moves_under_way_together_are_one_mistake():
    sim = enforcing(*replicas("web", *["bad"] * 8))
    born = sim.now
    arrive(arrive(sim, "one", "bad"), "two", "bad")
    assert hold_of(sim, "two").until == born + 300


def test_other_workloads_go_on():
    sim = arrive(enforcing(*replicas("web", "bad")), "back", "bad")
    sim.put(loner("other"))
    assert sim.run().evicted == ["web-0", "other"]


@pytest.mark.parametrize(("backoff", "at"), [(False, 0), ({"initial": "10s", "max": "1m"}, 60)])
def test_policy_change_shortens_a_running_wait(backoff, at):
    sim = enforcing(*replicas("web", "bad"))
    born = sim.now
    arrive(sim, "back", "bad").engine.set_policy(loaded(policy(TAINTS, guards={"backoff": backoff})))
    assert sim.run(100).evicted_at["back"] - born == pytest.approx(at, abs=2)


def test_replacement_that_breaks_the_same_rule_elsewhere():
    sim = arrive(enforcing(*replicas("web", "bad")), "new", "worse")
    assert "broke the same rule on worse" in futile(sim, "new")


def test_replacement_that_never_comes():
    sim = enforcing(*replicas("web", "bad", "a"), guards={"maxUnavailable": False}).run(125)
    sim.taint("a", "broken")
    assert "never came" in futile(sim.run(), "web-1")


def test_one_lost_replacement_does_not_make_later_moves_futile():
    sim = enforcing(*replicas("web", "bad", *["a"] * 11)).run(600)  # A scale-down took its replacement.
    for index in range(3):
        sim.put(node(f"n{index}"))
        moved = sim.get("Pod", f"web-{index + 1}")
        moved["spec"]["nodeName"] = f"n{index}"
        sim.put(moved)
        sim.taint(f"n{index}", "broken")
        assert sim.run().evicted[-1] == f"web-{index + 1}"
        arrive(sim, f"new-{index}", "b").run(200)
    assert sim.run(300).engine.accounting.state.backoffs.workloads == {}
    assert len(sim.engine.accounting.state.unreplaced["default/ReplicaSet/web"]) == 1


@pytest.mark.parametrize("by_a_drain", [False, True])
def test_a_scale_down_excuses_replacements_but_another_disruption_does_not(by_a_drain):
    sim = enforcing(*replicas("web", *["bad"] * 3, *["a"] * 5))
    assert len(sim.evicted) == 2
    for name in ("web-6", "web-7"):
        pod = sim.get("Pod", name)
        pod["status"]["conditions"] += [{"type": "DisruptionTarget", "status": "True"}] * by_a_drain
        sim.put(pod)
        sim.delete("Pod", name)
    assert len(sim.run(100).evicted) == 2
    assert len(sim.run(30).evicted) == (2 if by_a_drain else 3)


def test_lost_replacement_is_held_against_its_workload_once():
    sim = enforcing(*replicas("web", "bad", *["a"] * 7))
    sim.run(7 * 3600).engine.prune()
    assert sim.run(130).engine.accounting.state.backoffs.workloads == {}

    sim.taint("bad")
    arrive(sim, "scaled-up", "bad").taint("a", "broken")
    assert len(sim.run().evicted) == 1 + 2


def test_overdue_move_is_not_judged_again_after_a_restart():
    sim = enforcing(*replicas("web", "bad", "a")).run(125)
    sim = resumed(written(sim), sim.get("Pod", "web-1"), now=sim.now)
    [entry] = sim.run(600).engine.accounting.state.backoffs.workloads.values()
    assert (entry.at, entry.wait) == (START + 120, 300)
    assert len(sim.engine.accounting.state.unreplaced["default/ReplicaSet/web"]) == 1


def test_replacement_that_is_never_scheduled():
    sim = enforcing(*replicas("web", "bad", "bad"))
    arrive(sim, "new", None, ready=False, status={"phase": "Pending"}).run(125)
    assert "not scheduled" in futile(arrive(sim, "new", "a"), "web-1")


def test_replacement_that_fails_in_the_same_way_an_hour_later():
    sim = scene(running(replicas("web", "a")[0], **CRASHING))
    sim.start(policy({"RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 5}}))
    arrive(sim, "new", "b").run(3600)
    assert "failed in the same way" in futile(arrive(sim, "new", "b", status=CRASHING), "new")
    assert sim.evicted == ["web-0"]


def test_replacement_that_returns_to_the_crowded_zone():
    rule = {"topologySpreadConstraints": [spread("web")]}
    nodes = node("e1", zone="east"), node("e2", zone="east"), node("w1", zone="west")
    sim = Simulation(*nodes, *replicas("web", "e1", "e1", **rule))
    sim.start(policy("RemovePodsViolatingTopologySpreadConstraint", guards={"settle": False}))
    arrive(sim, "new", "e2", **rule)
    assert len(sim.evicted) == 1
    assert "returned to topology.kubernetes.io/zone=east" in futile(sim, next(iter(sim.held)))


def test_balancing_move_that_is_not_wanted_where_it_landed():
    sim = Simulation(node("a"), node("b"), node("c"), *replicas("web", "a", "a", "b"))
    sim.start(policy(DUPLICATES, guards={"settle": False}))
    assert "not wanted on b either" in futile(arrive(sim, "new", "b"), next(iter(sim.held)))
    assert len(sim.evicted) == 1


def test_ageing_again_on_the_same_node_is_not_futile():
    sim = scene(*replicas("web", "a")).start(policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}))
    for index in range(3):
        arrive(sim, f"new-{index}", "a").run(61)
    assert len(sim.evicted) == 4
    assert all(later - earlier < 65 for earlier, later in pairwise(seconds(sim)))


def test_new_taint_on_the_new_node_is_not_futile():
    sim = arrive(enforcing(*replicas("web", "bad")), "new", "a")
    sim.taint("a", "broken")
    assert sim.run().evicted_at["new"] < START + 5


def test_futile_balancing_move_does_not_delay_a_taint_even_after_a_restart():
    sim = Simulation(node("a"), node("b"), *replicas("web", "a", "a"))
    arrive(sim.start(policy(DUPLICATES, TAINTS, guards={"settle": False})), "back", "a")
    assert f"after a move by {DUPLICATES}" in futile(sim, "back")
    text = written(sim)
    sim.taint("a", "broken")
    assert len(sim.run().evicted) == 2
    assert resumed(text, *replicas("web", "bad"), now=sim.now).evicted == ["web-0"]


def test_futile_taint_move_is_remembered_after_a_restart():
    sim = arrive(enforcing(*replicas("web", "bad")), "back", "bad")
    assert resumed(written(sim), sim.get("Pod", "back"), now=sim.now).held == {"back": "backoff"}


def test_two_futile_moves_back_their_node_off():
    sim = enforcing(*replicas("web", "bad"), *replicas("api", "bad"))
    arrive(arrive(sim, "web-back", "bad"), "api-back", "bad", app="api")
    later = loner("third"), loner("elsewhere", "worse")
    sim.put(*later)
    assert "two workloads off its node" in futile(sim.run(), "third") and sim.evicted[-1] == "elsewhere"
    assert resumed(written(sim), *later, now=sim.now).held == {"third": "backoff"}
    assert "third" in sim.run(300).evicted


def test_late_replacements_do_not_back_a_tainted_node_off():
    sim = enforcing(*replicas("web", "bad", "a"), *replicas("api", "bad", "a")).run(125)
    sim.put(loner("third"))
    assert len(sim.engine.accounting.state.backoffs.workloads) == 2 and sim.run().evicted[-1] == "third"
