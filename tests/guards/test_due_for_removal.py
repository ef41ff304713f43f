"""No move for balance ends on a node that an autoscaler is to remove. Enforcement takes such a node last."""

import pytest

from reconciler.model.marks import DELETION_CANDIDATE, REMOVAL_TAINTS
from reconciler.sandbox.objects import node
from reconciler.testing.objects import START, policy, preferably_apart, replicas, spread
from tests.guards.scene import DUPLICATES, TAINTS, hold_of, loner
from tests.planners.test_make_room import fragmented, making_room
from tests.support.objects import preferring
from tests.support.replacing import Replacing
from tests.support.simulation import Simulation, deployed, replica

CANDIDATE = f"{DELETION_CANDIDATE}:PreferNoSchedule"
TOLERANT = {"tolerations": [{"operator": "Exists"}]}
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
LOW = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}
SPREAD = {
    "RemovePodsViolatingTopologySpreadConstraint": {
        "constraints": ["ScheduleAnyway"],
        "topologyBalanceNodeFit": False,
    }
}
SOFTLY_SPREAD = {"topologySpreadConstraints": [spread("web", when="ScheduleAnyway")]}
# Each strategy wants a pod of `web` moved from `a` to `b`, given this pod template and this load on `b`.
MOVES = {
    "low": (LOW, {"cpu": "3"}, "0"),
    "high": ({"HighNodeUtilization": {"thresholds": {"cpu": 20}}}, {"affinity": preferring("b")}, "4"),
    "duplicates": (DUPLICATES, {}, "0"),
    "spread": (SPREAD, SOFTLY_SPREAD, "0"),
    "node preference": (
        {"RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [PREFERRED]}},
        {"affinity": preferring("b")},
        "0",
    ),
    "pod preference": (
        {"RemovePodsViolatingInterPodAntiAffinity": {"podAntiAffinityType": [PREFERRED]}},
        {"affinity": preferably_apart("web")},
        "0",
    ),
}


def steering(*strategies, surge=False, **guards):
    return policy(*strategies, guards={"settle": False, **guards}, moves={"steer": True, "surge": surge})


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize(
    ("taint", "tolerations", "placement"),
    [(CANDIDATE, {}, True), (CANDIDATE, {}, False), (REMOVAL_TAINTS[0], TOLERANT, True)],
    ids=["candidate", "unguarded", "being removed"],
)
def test_move_waits_until_the_taint_has_gone(name, taint, tolerations, placement):
    strategy, template, load = MOVES[name]
    nodes = node("a", zone="a"), node("b", zone="b", taints=[taint])
    pods = *replicas("web", "a", "a", **template, **tolerations), loner("fixed", "b", cpu=load, owner=None)
    sim = Replacing(*nodes, *pods).start(steering(strategy, placement=placement)).run(60)
    assert (sim.evicted, sim.writes) == ([], [])
    sim.taint("b")
    assert sim.run().moves[0][1:] == ("a", "b")


def test_move_is_held_if_the_scheduler_prefers_the_candidate_to_a_good_node():
    nodes = node("a"), node("b"), node("c", taints=[CANDIDATE])
    sim = Simulation(*nodes, *replicas("web", "a", "a", affinity=preferring("c"), **TOLERANT))
    assert sim.start(steering(DUPLICATES)).evicted == []
    assert "would pick c (due for removal by an autoscaler)" in hold_of(sim, "web-0").why
    sim.taint("c")
    assert len(sim.run().evicted) == 1


def test_move_that_needs_no_destination_is_not_left_to_a_candidate():
    sim = Simulation(node("a"), node("b", taints=[CANDIDATE]), *replicas("web", "a", "a", "a", "b"))
    assert sim.start(steering(DUPLICATES, placement=False)).evicted == []
    assert "1 due for removal by an autoscaler" in hold_of(sim, "web-0").why
    sim.taint("b")
    assert len(sim.run().evicted) == 1


def test_domain_is_the_emptiest_only_while_it_has_a_node_that_stays():
    nodes = node("a", zone="a"), node("b", zone="b"), node("c", zone="c", taints=[CANDIDATE])
    sim = Replacing(*nodes, *replicas("web", "a", "a", "b", **SOFTLY_SPREAD)).start(steering(SPREAD))
    assert (sim.evicted, sim.held) == ([], {})
    sim.put(node("d", zone="c"))
    assert [move[1:] for move in sim.run().moves] == [("a", "d")]


def test_room_is_not_made_by_filling_candidates():
    tolerant = {"tolerations": [{"key": DELETION_CANDIDATE, "operator": "Exists"}]}
    sim = fragmented(*(node(name, cpu="4", taints=[CANDIDATE]) for name in "bc"), victims=tolerant)
    assert sim.start(making_room(moves={"steer": True})).run(60).evicted == []
    sim.taint("b")
    sim.taint("c")
    assert sorted(sim.run(60).evicted) == ["x", "y"]


@pytest.mark.parametrize(("strategy", "taints"), [(DUPLICATES, []), (TAINTS, ["broken"])])
def test_only_a_move_for_balance_is_called_off_when_its_destination_becomes_a_candidate(strategy, taints):
    sim = Simulation(node("a", taints=taints), node("b"), *replicas("web", "a", "a"))
    sim.accepting = False
    [admitted] = sim.start(steering(strategy), seconds=1).engine.tracker.outbox
    sim.taint("b", CANDIDATE)
    assert sim.engine.tracker.still_wanted(admitted) == (strategy == TAINTS)


@pytest.mark.parametrize(("others", "destination"), [([node("small", cpu="1")], "small"), ([], "roomy")])
@pytest.mark.parametrize("surge", [False, True])
def test_enforcement_counts_on_a_candidate_only_if_no_other_node_will_do(others, destination, surge):
    nodes = node("a", taints=["broken"]), node("roomy", taints=[CANDIDATE]), *others
    sim = Simulation(*nodes, *deployed("web", "a"))
    sim.accepting = False
    [admitted] = sim.start(steering(TAINTS, surge=surge), seconds=1).engine.tracker.outbox
    assert (admitted.eviction.route.destination, admitted.eviction.route.surge) == (destination, surge)


def test_surge_for_balance_is_undone_if_its_replacement_lands_on_a_candidate():
    pods = *deployed("web", "a", cpu="3"), loner("fixed", "a", cpu="3", owner=None)
    sim = Simulation(node("a"), node("b"), *pods).start(steering(LOW, surge=True))
    sim.taint("b", CANDIDATE)
    sim.put(replica("new", "b", age=START - sim.now, cpu="3"))
    assert (sim.run().writes, sim.evicted) == (["surge web-0", "undo web-0"], [])
