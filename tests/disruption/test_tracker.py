"""The rows of the tracker's state table, for commands of one step and of several."""

import json
from dataclasses import replace
from functools import partial

import pytest

from reconciler.model.durations import show_time
from reconciler.model.marks import EVICT, REQUEST_EVICT_ONLY
from reconciler.sandbox.objects import node
from reconciler.testing.objects import budget, namespace, policy, replicas
from tests.disruption.scripted import proposals, scripted, together
from tests.guards.scene import TAINTS, arrive, loner, loners, scene, written


def unanswered(rules, *objs, **options):
    """The simulation, and its first command as the executor has just taken it."""
    sim = scene(*objs)
    sim.accepting = False
    return sim, sim.start(rules, seconds=0, **options).engine.tracker.outbox.popleft()


def reserved(sim):
    """The pods that are leaving, have room booked, have used the limits, and count as down."""
    overlay, ledger = sim.engine.accounting.overlay, json.loads(written(sim))
    parts = (
        overlay.pods,
        overlay.bookings,
        *([row["uid"] for row in ledger[key]] for key in ("charges", "moves")),
    )
    return [sorted(uid.partition("/")[0] for uid in part) for part in parts]


def terminate(sim, name):
    pod = sim.get("Pod", name)
    pod["metadata"]["deletionTimestamp"] = show_time(sim.now)
    sim.put(pod)


def test_one_call_undoes_everything_that_a_command_reserved():
    pods = *replicas("web", "bad", "bad", "a"), budget("web", 2)
    rate = {"rate": {"perSecond": 0.001, "burst": 2}}
    sim, command = unanswered(scripted(together, maxNoOfPodsToEvictTotal=2, guards=rate), *pods)
    assert reserved(sim) == [["web-0", "web-1"]] * 4
    sim.engine.tracker.undo(command)
    assert reserved(sim) == [[]] * 4
    sim.accepting = True
    assert sim.run().evicted == ["web-0", "web-1"]  # So the rate and the budget were given back too.


@pytest.mark.parametrize(("reply", "charged"), [("withdrawn", ["bad-0"]), ("unknown", ["bad-0", "bad-1"])])
def test_a_step_that_fails_calls_off_the_later_ones_and_keeps_the_earlier(reply, charged):
    sim, command = unanswered(scripted(together), *loners(3))
    assert sim.waiting == []  # The second waits for the first.
    sim.answer(command, "accepted")
    assert (sim.waiting, sim.engine.tracker.outbox.popleft()) == (["bad-1"], command)
    sim.answer(command, reply)
    sim.engine.tracker.expire(sim.now + 3)
    assert reserved(sim) == [["bad-0"], ["bad-0"], charged, ["bad-0"]]
    assert (sim.journal.done, sim.waiting) == (["bad-0"], [])


def once_together(strategy, review, premise=lambda pods: None):
    """Proposes the group only while it is whole, so that no later review can finish it."""
    if len(wanted := proposals(strategy)) == 3:
        review.propose(*(replace(each, premise=premise) for each in wanted))


def test_a_refusal_of_the_first_pod_calls_off_the_whole_group():
    sim, command = unanswered(scripted(once_together), *loners(3))
    sim.answer(command, "refused")
    assert (reserved(sim), sim.waiting) == ([[]] * 4, [])


@pytest.mark.parametrize("reply", ["refused", "throttled", "budget"])
def test_a_group_that_has_lost_a_pod_tries_a_refused_one_again(reply):
    sim, command = unanswered(scripted(once_together), *loners(3))
    sim.answer(command, "accepted")
    sim.answer(sim.engine.tracker.outbox.popleft(), reply)
    sim.accepting = True
    assert sim.run(1).journal.done == ["bad-0", "bad-1", "bad-2"]


@pytest.mark.parametrize(("retry_after", "done"), [(8, 3), (30, 1)])
def test_it_waits_as_long_as_the_server_says_or_gives_up(retry_after, done):
    sim, command = unanswered(scripted(once_together), *loners(3))
    sim.answer(command, "accepted")
    sim.engine.tracker.refused(sim.engine.tracker.outbox.popleft(), "too many", retry_after=retry_after)
    sim.accepting = True
    assert (len(sim.run(7).journal.done), len(sim.run(60).journal.done)) == (1, done)


def test_a_retry_is_not_sent_once_the_premise_has_failed():
    objections = []
    script = partial(once_together, premise=lambda pods: next(iter(objections), None))
    sim, command = unanswered(scripted(script), *loners(3))
    sim.answer(command, "accepted")
    sim.answer(sim.engine.tracker.outbox.popleft(), "budget")
    objections.append("nothing needs the room")
    sim.accepting = True
    assert (sim.run(30).journal.done, reserved(sim)) == (["bad-0"], [["bad-0"]] * 4)


def test_a_late_group_with_no_premise_is_dropped_as_its_reason_may_be_gone():
    assert slow_first_pod(partial(once_together, premise=None)).run(30).journal.done == ["bad-0"]


def test_a_refused_pod_is_not_tried_for_ever():
    sim, command = unanswered(scripted(once_together), *loners(3))
    sim.answer(command, "accepted")
    for _ in range(200):
        if outbox := sim.run(0.1).engine.tracker.outbox:
            command = outbox.popleft()
            sim.answer(command, "refused" if sim.engine.tracker.still_wanted(command) else "withdrawn")
    assert sim.journal.failures == ["bad-1"] * 5
    assert reserved(sim) == [["bad-0"]] * 4


def slow_first_pod(script=once_together, **settings):
    """A group of three, whose first pod has just gone after a migration of a minute."""
    sim, command = unanswered(scripted(script, **settings), *loners(3, cpu="2"))
    sim.answer(command, "evacuating")
    sim.run(60).delete("Pod", "bad-0")
    sim.accepting = True
    return sim


def test_a_group_runs_to_its_end_however_long_its_first_pod_takes():
    sim = slow_first_pod(maxNoOfPodsToEvictTotal=3)
    assert sim.run(1).journal.done == ["bad-0", "bad-1", "bad-2"]
    assert reserved(sim)[2] == ["bad-0", "bad-1", "bad-2"]


@pytest.mark.parametrize(
    "news",
    [
        [loner(f"filler-{name}", name, cpu="8") for name in "ab"],
        [budget("all", 0, selector={})],
        [namespace("default", annotations={EVICT: "false"})],
        [node("bad")],
    ],
    ids=["the room is taken", "a budget is added", "the namespace opts out", "the taint is gone"],
)
def test_the_rest_of_a_late_group_stays_if_the_guards_would_not_admit_it_now(news):
    sim = slow_first_pod(evictor={"nodeFit": True})
    sim.put(*news)
    assert sim.run(30).journal.done == ["bad-0"]
    assert reserved(sim) == [[], ["bad-0"], ["bad-0"], ["bad-0"]]


def test_a_group_that_has_not_begun_is_decided_afresh_when_it_is_late():
    sim, command = unanswered(scripted(once_together), *loners(3))
    assert not sim.run(6).engine.tracker.still_wanted(command)
    sim.answer(command, "withdrawn")
    assert reserved(sim) == [[]] * 4


def test_the_simulation_cancels_a_decision_that_no_longer_stands():
    sim = scene(loner())
    sim.accepting = False
    assert sim.start(policy(TAINTS)).waiting == ["victim"]
    sim.taint("bad")
    sim.accepting = True
    assert (sim.run().evicted, reserved(sim)) == ([], [[]] * 4)


@pytest.mark.parametrize("first_has_gone", [False, True])
def test_every_remaining_step_is_checked_before_each_is_sent(first_has_gone):
    sim, command = unanswered(scripted(together), *loners(2))
    if first_has_gone:
        sim.answer(command, "accepted")
    assert sim.engine.tracker.still_wanted(command)
    pod = sim.get("Pod", "bad-1")
    pod["metadata"]["annotations"] = {EVICT: "false"}
    sim.put(pod)
    assert not sim.engine.tracker.still_wanted(command)


def test_a_lost_reply_counts_as_accepted_once_the_watch_shows_it_and_the_next_step_follows():
    sim, command = unanswered(scripted(together), *loners(2))
    sim.answer(command, "unknown")
    terminate(sim, "bad-0")
    assert (sim.journal.done, sim.waiting) == (["bad-0"], ["bad-1"])


@pytest.mark.parametrize("watch_first", [True, False])
def test_a_pod_that_was_already_gone_is_neither_a_failure_nor_an_eviction(watch_first):
    sim, command = unanswered(policy(TAINTS, maxNoOfPodsToEvictTotal=1), loner(), loner("waiting", "worse"))
    events = [lambda: sim.answer(command, "gone"), lambda: sim.delete("Pod", "victim")]
    for event in reversed(events) if watch_first else events:
        event()
        sim.run(1)
    assert (sim.journal.gone, sim.journal.failures, sim.journal.done) == (["victim"], [], [])
    assert sim.waiting == ["waiting"]


def test_until_the_watch_agrees_it_does_not_count_as_a_ready_replica():
    sim, command = unanswered(policy(TAINTS), *replicas("web", "bad", "bad"))
    sim.answer(command, "gone")
    assert (sim.run(9).waiting, sim.held) == ([], {"web-1": "maxUnavailable"})


def test_a_not_found_for_a_pod_that_stays_is_a_failure():
    sim, command = unanswered(policy(TAINTS), loner())
    sim.answer(command, "gone")
    assert (sim.run(10.2).journal.failures, sim.journal.gone, sim.held) == (
        ["victim"],
        [],
        {"victim": "refused"},
    )
    assert reserved(sim) == [[]] * 4


@pytest.mark.parametrize(
    ("phase", "done", "failed"), [("Succeeded", ["victim"], []), ("Failed", [], ["victim"])]
)
def test_a_background_eviction_keeps_its_charge_however_it_ends(phase, done, failed):
    vm = loner(annotations={REQUEST_EVICT_ONLY: ""})
    sim, command = unanswered(policy(TAINTS), vm, background_evictions=True)
    sim.answer(command, "evacuating")
    pod = sim.run(400).get("Pod", "victim")
    pod["status"]["phase"] = phase
    sim.put(pod)
    assert (sim.journal.done, sim.journal.failures, reserved(sim)[2]) == (done, failed, ["victim"])


@pytest.mark.parametrize("annotations", [{REQUEST_EVICT_ONLY: ""}, {}])
def test_a_migration_that_has_begun_is_not_asked_for_again_for_ten_minutes(annotations):
    sim, command = unanswered(policy(TAINTS), loner(annotations=annotations))
    sim.answer(command, "evacuating")
    assert (sim.run(590).waiting, reserved(sim)[2]) == ([], ["victim"])
    assert sim.run(12).waiting == ["victim"]


@pytest.mark.parametrize("reply", ["gone", "withdrawn", "refused"])
@pytest.mark.parametrize("vanish", [terminate, lambda sim, name: sim.delete("Pod", name)])
def test_a_victim_that_a_scale_down_takes_first_stops_holding_its_siblings(vanish, reply):
    sim, command = unanswered(policy(TAINTS), *replicas("web", "bad", "worse", "a"))
    vanish(sim, "web-0")
    assert sim.run(0.05).held == {"web-1": "maxUnavailable"}
    sim.answer(command, reply)
    assert sim.run(15).waiting == ["web-1"]


def test_a_replacement_is_not_credited_to_an_eviction_that_is_then_refused():
    sim, first = unanswered(policy(TAINTS), *replicas("web", "bad", "bad", "a", "a", "b"))
    sim.answer(sim.engine.tracker.outbox.popleft(), "accepted")
    sim.delete("Pod", "web-1")
    arrive(sim, "new-1", "b")
    sim.answer(first, "refused")
    sim.accepting = True
    assert sim.run(2).evicted == ["web-0"]
    state = arrive(sim, "new-2", "b").run(200).engine.accounting.state
    assert (state.backoffs.workloads, len(state.unreplaced)) == ({}, 0)


def test_the_retry_after_a_lost_reply_is_not_outranked_by_a_pod_that_the_limit_holds():
    sim, command = unanswered(policy(TAINTS, maxNoOfPodsToEvictTotal=1), loner("zz"))
    sim.answer(command, "unknown")
    sim.put(loner("aa", "worse"))
    assert (sim.run(4.5).waiting, sim.held) == (["zz"], {"aa": "maxNoOfPodsToEvictTotal"})
