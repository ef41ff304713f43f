"""A move for balance is held if the scheduler would pick a node that does harm, or else steered."""

import random
from functools import reduce
from operator import or_

import pytest

from reconciler.model.nodes import NO_NODE
from reconciler.placement.sampling import Samples, sample_size
from reconciler.placement.scores.resources import sensitivity
from reconciler.sandbox.objects import node
from reconciler.testing.objects import policy, replicas
from tests.guards.scene import DUPLICATES, TAINTS, arrive, hold_of, loner, scene
from tests.placement.profiles import OPENSHIFT, PROFILES, model_of
from tests.support.objects import preferring
from tests.support.simulation import Simulation

SHUNNED, QUICK = "shunned:PreferNoSchedule", {"settle": False}
DRAWN = {"affinity": preferring("a")}


def balancing(*objs, steer=False, **settings):
    return Simulation(*objs).start(policy(DUPLICATES, guards=QUICK, moves={"steer": steer}, **settings))


def test_hold_names_the_winner_and_the_cause_and_ends_when_the_scores_change():
    sim = balancing(node("a"), node("b", taints=[SHUNNED]), *replicas("web", "a", "a"))
    hold = hold_of(sim, "web-0")
    assert "would pick a (its present node)" in hold.why and hold.why.endswith("from TaintToleration")
    sim.taint("b")
    assert len(sim.run().evicted) == 1


def test_hold_ends_when_the_pod_that_drew_it_goes():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "cache"}}}
    near = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}]}
    pods = replicas("web", "a", "a", affinity={"podAffinity": near})
    sim = balancing(node("a"), node("b"), *pods, *replicas("cache", "a"))
    assert "InterPodAffinity" in hold_of(sim, "web-0").why
    assert hold_of(sim, "web-0").lifted_by.endswith("or moves.steer")
    sim.delete("Pod", "cache-0")
    assert len(sim.run().evicted) == 1


def test_enforcement_does_not_wait_for_a_good_pick():
    sim = Simulation(
        node("a", taints=["broken"]), node("b", taints=[SHUNNED]), *replicas("web", "a", "b", **DRAWN)
    )
    assert (sim.start(policy(TAINTS, moves={"steer": True})).evicted, sim.writes) == (["web-0"], [])


def test_taint_lasts_until_the_replacement_is_bound():
    sim = balancing(node("a"), node("b"), *replicas("web", "a", "a", **DRAWN), steer=True)
    assert (len(sim.evicted), arrive(sim, "new", None, ready=False, **DRAWN).writes) == (1, ["steer a"])
    assert arrive(sim, "new", "b", **DRAWN).writes == ["steer a", "undo a"]


def test_taint_goes_when_no_replacement_comes():
    sim = balancing(node("a"), node("b"), *replicas("web", "a", "a", **DRAWN), steer=True)
    assert (sim.run(125).writes, sim.journal.outcomes) == (["steer a", "undo a"], ["futile"])


def test_moves_off_one_node_share_its_taint():
    pods = *replicas("web", "a", "a", **DRAWN), *replicas("db", "a", "a", **DRAWN)
    sim = balancing(node("a"), node("b"), *pods, steer=True)
    assert "undo a" not in arrive(sim, "web-new", "b", **DRAWN).writes
    assert arrive(sim, "db-new", "b", app="db", **DRAWN).writes[-1] == "undo a"


@pytest.mark.parametrize(
    ("others", "template"),
    [
        ([node("b", taints=[SHUNNED])], {}),
        ([node("b"), node("c", taints=[f"{key}:PreferNoSchedule" for key in "xyz"])], {}),
        ([node("b")], {"tolerations": [{"operator": "Exists"}]}),
    ],
    ids=["every other node is shunned", "another node has more soft taints", "it tolerates everything"],
)
def test_not_steered_where_that_is_not_enough(others, template):
    sim = balancing(node("a"), *others, *replicas("web", "a", "a", **DRAWN, **template), steer=True)
    assert (sim.writes, sim.evicted) == ([], [])
    assert hold_of(sim, "web-0").why.startswith("even with its node soft-tainted")


def test_pod_of_another_scheduler_is_judged_once_that_is_listed():
    objs = node("a"), node("b"), *replicas("web", "a", "a", schedulerName="packer")
    assert "schedulers" in hold_of(balancing(*objs), "web-0").lifted_by
    assert len(balancing(*objs, schedulers=[{"name": "packer", "scoring": "LeastAllocated"}]).evicted) == 1
    full = loner("ballast", "a", cpu="6", memory="24Gi")
    packing = balancing(*objs, full, schedulers=[{"name": "packer", "scoring": "MostAllocated"}])
    assert hold_of(packing, "web-0").why.endswith("from NodeResourcesFit")


def listing(profile):
    return [{"name": "default-scheduler", "profile": profile}]


def without_scores(*names):
    return listing({"plugins": {"score": {"disabled": [{"name": name} for name in names]}}})


def test_listed_packing_scheduler_gets_its_real_scores():
    """The pods request mostly CPU, for which the default weights make MostAllocated and balance cancel."""
    sim = Simulation(
        node("idle"), node("busy"), loner("fixed", "busy", cpu="4", owner=None), loner("free", "idle")
    )
    high = policy({"HighNodeUtilization": {"thresholds": {"cpu": 40}}}, guards=QUICK)
    short = [{"name": "default-scheduler", "scoring": "MostAllocated"}]
    assert sim.plan(high | {"schedulers": short}) == ([], {"free": "placement"})
    assert sim.plan(high | {"schedulers": listing(OPENSHIFT)}) == (["free"], {})


@pytest.mark.parametrize("steer", [False, True])
def test_steering_is_neither_used_nor_advised_if_the_scheduler_ignores_soft_taints(steer):
    objs = node("a"), node("b"), *replicas("web", "a", "a", **DRAWN)
    sim = balancing(*objs, steer=steer, schedulers=without_scores("TaintToleration"))
    hold = hold_of(sim, "web-0")
    assert (sim.writes, sim.evicted, hold.lifted_by) == ([], [], "a change in the nodes' scores")
    assert hold.why.startswith("the scheduler would pick a (its present node)")


@pytest.mark.parametrize("others", [1, 299])
def test_with_no_scores_a_move_needs_every_node_that_takes_the_pod_to_be_harmless(others):
    nodes = node("a"), *(node(f"node-{index}") for index in range(others))
    sim = balancing(*nodes, *replicas("web", "a", "a"), steer=True, schedulers=without_scores("*"))
    assert hold_of(sim, "web-0").why == "the scheduler scores no nodes, so it may pick a (its present node)"
    sim.put(loner("fixed", "a", cpu="7850m", owner=None))
    assert len(sim.run(10).evicted) == 1


def test_a_safe_lead_grows_with_the_points_that_load_is_worth():
    """The steepest part of the ratio's shape gains 100 points over 27 percent."""
    found = [sensitivity(model_of(each)) for each in ({}, OPENSHIFT, PROFILES["ratio"])]
    assert found == [1, 5, 100 / 27]


@pytest.mark.parametrize(
    ("nodes", "scored"), [(50, 100), (300, 144), (1000, 420), (5000, 500), (10_000, 500)]
)
def test_sample_size(nodes, scored):
    assert sample_size(nodes) == scored


@pytest.mark.parametrize("every", [1, 2, 3])
def test_samples_are_those_of_a_walk_from_each_start(every):
    order = [str(index) for index in range(400)]
    feasible = set(order[::every]) - {"6", "12", "396"}
    samples = Samples(order, feasible)
    including = {name: samples.including([NO_NODE._replace(name=name)]) for name in feasible}
    for start in range(len(order)):
        walk = [name for name in order[start:] + order[:start] if name in feasible]
        assert {name for name in feasible if including[name] >> start & 1} == set(walk[: sample_size(400)])


@pytest.mark.parametrize("every", [1, 2, 3])
def test_samples_with_any_of_several_nodes_are_those_with_each(every):
    chance, order = random.Random(every), [str(index) for index in range(900)]
    feasible = [NO_NODE._replace(name=name) for name in order[::every]]
    samples = Samples(order, [each.name for each in feasible], percentage=10)
    for size in (0, 2, 3, 5, 10, 20, 200):
        nodes = chance.sample(feasible, size)
        assert samples.including(nodes) == reduce(or_, (samples.including([each]) for each in nodes), 0)


@pytest.mark.parametrize(("percentage", "why"), [(70, "210 of 300 nodes at a time"), (100, None)])
def test_sample_has_the_size_that_the_profile_gives(percentage, why):
    names = [f"node-{index:03}" for index in range(300)]
    pods = replicas("web", names[1], *names[1:])
    sim = balancing(*map(node, names), *pods, schedulers=listing({"percentageOfNodesToScore": percentage}))
    if why:
        assert f"{why}, so the chance of a harmless landing is 70%" in hold_of(sim, "web-0").why
    assert len(sim.evicted) == (0 if why else 1)


@pytest.mark.parametrize(("idle_every", "moves"), [(300, False), (100, True)])
def test_move_needs_an_idle_node_in_nearly_every_sample(idle_every, moves):
    names = [f"node-{index:03}" for index in range(300)]
    pods = replicas("web", names[1], *(name for index, name in enumerate(names) if index % idle_every))
    sim = balancing(*map(node, names), *pods)
    assert bool(sim.evicted) == moves
    if not moves:
        assert (
            "144 of 300 nodes at a time, so the chance of a harmless landing is 48%"
            in hold_of(sim, "web-0").why
        )


@pytest.mark.parametrize(
    ("spec", "why"),
    [
        ({"schedulerName": "volcano"}, "volcano"),
    ],
)
def test_pod_that_cannot_be_judged_is_moved_for_a_taint_but_not_for_balance(spec, why):
    sim = scene(*replicas("odd", "a", "a", **spec), *replicas("plain", "a", "a"))
    sim.start(policy(DUPLICATES, TAINTS, guards={"settle": False}))
    assert (sim.evicted, sim.held["odd-0"]) == (["plain-0"], "placement")
    assert why in hold_of(sim, "odd-0").why
    sim.taint("a", "broken")
    assert "odd-0" in sim.run().evicted
