"""MakeRoomForPendingPods when something happens in the middle of a plan."""

import pytest

from reconciler.model.durations import show_time
from reconciler.sandbox.objects import ZONE
from reconciler.testing.objects import START, anti_affinity, pod, policy, profile, unschedulable
from reconciler.testing.simulation import loaded
from tests.planners.test_room_for_jobs import WHOLE_NODE, A, B, C, fleet, gpu_node, lone, making_room
from tests.support.fleets import JOB_SET, Workload, pod_spec
from tests.support.scheduling import Scheduling
from tests.support.simulation import deployed


def in_waves():
    sim = fleet(Workload("model", 1, (A, A, A, B, B, B), has_pdb=True))
    sim.ready_after = 30
    return sim.start(making_room()).play(10)


def terminating(sim, name, due):
    made = sim.get("Pod", name)
    made["metadata"]["deletionTimestamp"] = show_time(due)
    sim.put(made)
    return sim


def backed_off(sim):
    return list(sim.engine.accounting.state.backoffs.workloads)


@pytest.mark.parametrize(
    "change",
    [
        lambda sim: sim.start(making_room()),
        lambda sim: sim.engine.set_policy(loaded(making_room({"maxMoves": 6}))),
    ],
    ids=["a new leader", "an edit"],
)
def test_the_taint_stays_and_the_waves_go_on(change):
    change(sim := in_waves())
    assert (sim.play(80).node_of("job0-0"), sim.writes) == (A, [f"steer {A}", f"undo {A}"])


def test_a_short_pause_earns_no_back_off():
    sim = in_waves()
    sim.engine.set_policy(loaded(making_room(paused=True)))
    assert sim.play(3).tainted == []
    sim.engine.set_policy(loaded(making_room()))
    assert (sim.play(80).journal.outcomes, backed_off(sim)) == (["helped"] * 3, [])


def test_a_nomination_to_the_cleared_node_keeps_the_taint():
    sim = fleet(*lone(A, B)).start(making_room()).run(5)
    nominated = sim.get("Pod", "job0-0")
    nominated["status"]["nominatedNodeName"] = A
    sim.put(nominated)
    assert (sim.run(5).tainted, backed_off(sim)) == ([A], [])


def test_the_moves_have_helped_if_a_later_pod_of_that_size_runs_in_the_room():
    sim = fleet(*lone(A, B)).start(making_room()).run(5)
    sim.delete("Pod", "job0-0")
    sim.put(unschedulable(pod("again", **pod_spec(8, False)), sim.now))
    assert (sim.play(3).journal.outcomes, backed_off(sim)) == (["helped"], [])


def test_a_job_that_takes_spare_room_as_it_appears_has_been_helped():
    sim = fleet(Workload("model", 1, (A, B, B)), queue=())
    sim.accepting = False
    sim.start(making_room({"for": "0s"}, spareCapacity=[WHOLE_NODE])).accepting = True
    sim.send()
    sim.put(pod("job", A, **pod_spec(8, False)))
    assert sim.run(5).journal.outcomes == ["helped"]


def test_no_victim_lands_on_the_free_node_that_its_gang_has_long_waited_with():
    sim = fleet(*lone(A, A), jobs=[Workload("busy", 1, (B,))], queue=(2,), nodes=3)
    assert [to for _, _, to in sim.start(making_room({"for": "30m"})).run(1300).moves] == [B, B]


def test_a_gang_that_spreads_over_zones_gets_room_in_the_zone_that_it_lacks():
    nodes = (gpu_node(name, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1", "b2"))
    apart = {"labels": {JOB_SET: "run", "app": "rank"}, "affinity": anti_affinity("rank", ZONE)}
    members = (unschedulable(pod(f"rank-{i}", **apart, **pod_spec(8, False))) for i in range(2))
    sim = Scheduling(*nodes, *deployed("model", "b1", "b2", **pod_spec(1, False)), *members)
    assert [source for _, source, _ in sim.start(making_room()).run(10).moves] == ["b1"]


def test_a_plan_that_has_stalled_rests_even_with_back_offs_off():
    sim = fleet(*lone(A, B))
    sim.tend_writes = lambda: None
    sim.start(making_room(guards={"backoff": False})).run(700)
    assert "nothing moved" in sim.forecasts["job0-0"].why and len(sim.journal.reviews) < 20


def test_two_instances_do_not_both_clear_a_node_for_one_pod():
    models = Workload("one", 1, (A, A), has_pdb=True), Workload("two", 1, (B, B), has_pdb=True)
    sim = fleet(*models, jobs=[Workload("busy", 1, (C,))], nodes=3)
    sim.ready_after = 10
    only = {app: {"labelSelector": {"matchLabels": {"app": app}}} for app in ("one", "two")}
    profiles = [profile({"MakeRoomForPendingPods": args}, name=app) for app, args in only.items()]
    assert (
        sim.start(policy(profiles=profiles, moves={"steer": True})).play(30).journal.outcomes
        == ["helped"] * 2
    )
    assert len(sim.evicted) == 2


def test_lone_replicas_stay_while_a_wave_may_never_come():
    sim = fleet(Workload("model", 1, (A, A, B), has_pdb=True), *lone(A, A), jobs=[Workload("busy", 1, (B,))])
    sim.ready_after = 10_000
    assert sim.start(making_room()).play(10).run(1500).evicted == ["model-0"]


def test_a_pod_that_is_stuck_terminating_is_not_waited_for():
    sim = terminating(fleet(*lone(A, B, C), nodes=3), "lone0-0", START + 30).start(making_room())
    assert sim.run(300).evicted == [] and sim.run(60).evicted == ["lone1-0"]


def test_a_victim_may_take_its_whole_grace_period_to_exit():
    sim = fleet(*lone(A, A), jobs=[Workload("busy", 1, (B,))])
    sim.accepting = False
    sim.answer(sim.start(making_room()).engine.tracker.outbox.popleft(), "accepted")
    assert terminating(sim, "lone0-0", START + 900).run(800).tainted == [A]
    assert backed_off(sim) == []


def test_a_replacement_that_fails_for_a_moment_does_not_end_the_plan():
    sim = in_waves()
    failing = sim.get("Pod", "model-0+")
    failing["status"]["containerStatuses"] = [
        {"name": "app", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    ]
    sim.put(failing)
    assert (sim.play(80).node_of("job0-0"), backed_off(sim)) == (A, [])


def test_a_gang_gets_the_rest_of_its_room_while_one_member_is_nominated():
    sim = fleet(*lone(A, B), queue=(2,), nodes=3)
    nominated = sim.get("Pod", "job0-0")
    nominated["status"]["nominatedNodeName"] = C
    sim.put(nominated)
    assert sim.start(making_room()).run(10).moves == [("lone0-0", A, B)]
