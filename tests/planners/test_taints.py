"""The life of the soft taints that planners keep: beside another installation, a webhook and a restart."""

import pytest

from reconciler.disruption.taints import AVOIDED_FOR, FIRST_WAIT
from reconciler.model.marks import AVOID, MOVE, UndoRecord
from reconciler.sandbox.objects import node
from reconciler.testing.objects import START, pod, policy, profile, replicas, unschedulable
from reconciler.wire.marks import write_undo_record
from tests.guards.scene import loner
from tests.support.objects import preferring
from tests.support.replacing import Replacing
from tests.support.scheduling import Scheduling

SETTINGS = {"guards": {"settle": False}, "moves": {"steer": True}}
CONSOLIDATING = policy("ConsolidateNodes", **SETTINGS)
SPREADING = policy("RemoveDuplicates", **SETTINGS)
BOTH = policy(profiles=[profile("RemoveDuplicates", name="a"), profile("ConsolidateNodes")], **SETTINGS)
MAKING_ROOM = policy("MakeRoomForPendingPods", **SETTINGS)


def kept(name, by="kube-system/other", until=START + AVOIDED_FOR, **keywords):
    """A node that this installation keeps empty."""
    made = node(name, taints=[f"{AVOID}:PreferNoSchedule"], **keywords)
    made["metadata"]["annotations"] = {MOVE: write_undo_record(UndoRecord(by, "ConsolidateNodes", until))}
    return made


def pool(*objs):
    """`light` can be emptied of `one` and `two`."""
    fixed = (loner(f"fixed-{name}", name, cpu="4", owner=None) for name in "ab")
    movable = loner("one", "light", cpu="2"), loner("two", "light", cpu="1")
    return Replacing(node("a"), node("b"), node("light"), *fixed, *movable, *objs)


def doubled(*objs):
    """`web` has two pods on `a` and two on `b`, so RemoveDuplicates wants any further nodes."""
    return Replacing(node("a"), node("b"), *replicas("web", "a", "a", "b", "b"), *objs)


def test_a_drain_neither_waits_for_another_installations_taint_nor_touches_it_before_its_end():
    sim = pool(kept("theirs", labels={"pool": "other"}))
    sim.start(CONSOLIDATING | {"nodeSelector": "!pool"}).run(AVOIDED_FOR - 10)
    assert sim.evicted == ["one", "two"] and set(sim.writes) == {"steer light"}
    assert sim.run(20).tainted == ["light"]


@pytest.mark.parametrize("dry_run", [False, True])
def test_no_pod_is_moved_to_a_node_that_another_installation_keeps_until_its_record_ends(dry_run):
    sim = doubled(kept("x"), kept("y"))
    assert sim.plan(SPREADING)[0] == []
    assert sim.start(SPREADING, dry_run=dry_run).run(AVOIDED_FOR - 10).journal.done == []
    assert len(sim.run(60).journal.done) == 2


def test_a_steered_move_leaves_another_installations_record_as_it_is():
    sim = Replacing(node("a"), node("b"), *replicas("web", "a", "a", affinity=preferring("a")))
    sim.accepting = False
    assert sim.start(SPREADING).waiting == ["web-0"]
    sim.put(kept("a", until=START + 60))
    command = sim.engine.tracker.outbox.popleft()
    sim.write(command, command.step)
    assert sim.writes == ["steer a"] and sim.store.nodes["a"].move.by == "kube-system/other"


def test_a_plan_refills_no_node_that_the_running_controller_keeps_empty():
    sim = doubled(kept("x"), kept("y"))
    assert sim.plan(BOTH)[0] == []


def fragmented():
    """`big` needs one move on `a`, or two on `b`."""
    nodes = (node(name, cpu="4") for name in "abc")
    fixed = (loner(f"fixed-{name}", name, cpu="1500m", owner=None) for name in "ab")
    small = loner("x", "a", cpu="1"), loner("y", "b", cpu="500m"), loner("z", "b", cpu="500m")
    full = loner("fixed-c", "c", cpu="2", owner=None)
    return Scheduling(*nodes, *fixed, full, *small, unschedulable(pod("big", cpu="2500m")))


def test_room_is_made_on_another_node_if_the_best_refuses_our_taint():
    assert fragmented().start(MAKING_ROOM).play(10).evicted == ["x"]
    sim = fragmented()
    sim.refusing_taints = {"a"}
    assert sorted(sim.start(MAKING_ROOM).play(10).evicted) == ["y", "z"]
    assert (sim.node_of("big"), sim.writes.count("refused a")) == ("b", 1)


def test_a_refused_taint_is_tried_ever_less_often_and_no_pod_moves_without_it():
    sim = fragmented()
    sim.refusing_taints = {"a", "b"}
    sim.start(MAKING_ROOM).run(7 * FIRST_WAIT - 10)
    assert (sim.evicted, sim.writes.count("refused a")) == ([], 3)
    assert "refused on a: a webhook says no" in sim.forecasts["big"].why
    sim.refusing_taints.clear()
    assert sim.run(30).evicted == ["x"]


def test_a_taint_that_may_not_be_taken_off_holds_up_no_other_node():
    sim = pool(kept("stuck", by="kube-system/descheduler"), loner("bare", "stuck", cpu="7", owner=None))
    sim.refusing_taints = {"stuck"}
    assert sim.start(CONSOLIDATING).run(10).evicted == ["one", "two"]


@pytest.mark.parametrize("gap", [10, 86400])
def test_an_empty_node_keeps_its_taint_across_a_restart_and_is_not_refilled(gap):
    sim = pool().start(BOTH).run(10).stop()
    assert sim.tainted == ["light"]
    sim.now += gap
    sim.put(*replicas("web", "a", "a", "b", cpu="10m"))
    assert sim.start(BOTH).run(10).evicted == ["one", "two"] and "undo light" not in sim.writes
    assert sim.store.nodes["light"].move.until > sim.now + AVOIDED_FOR / 2


@pytest.mark.parametrize(
    "after", [CONSOLIDATING | {"paused": True}, SPREADING], ids=["paused", "without the strategy"]
)
def test_the_next_leader_takes_the_taint_off(after):
    assert pool().start(CONSOLIDATING).run(10).stop().start(after).tainted == []


def test_a_node_whose_last_evictions_are_not_yet_sent_loses_its_taint_at_the_end():
    sim = pool()
    sim.accepting = False
    assert sim.start(CONSOLIDATING).run(2).waiting == ["one", "two"] and sim.tainted == ["light"]
    assert sim.stop().tainted == []


def test_room_that_is_being_kept_loses_its_taint_at_the_end():
    sim = fragmented().start(MAKING_ROOM).run(10)
    assert sim.tainted == ["a"] and sim.stop().tainted == []


def test_no_pod_is_evicted_while_a_taint_that_is_no_longer_wanted_may_yet_arrive():
    sim = pool().start(policy({"ConsolidateNodes": {"for": "30s"}}, **SETTINGS))
    taints = sim.engine.accounting.taints
    taints.putting_on("a")
    assert sim.run(120).evicted == []
    taints.taken_off("a")
    assert sim.run(60).evicted == ["one", "two"]
