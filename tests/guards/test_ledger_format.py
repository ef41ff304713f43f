"""The ledger's text: what it carries over, what it refuses, and how large it can get."""

import json

import pytest

from reconciler.disruption import ledger
from reconciler.disruption.ledger_format import LedgerError, decode
from reconciler.disruption.moves import Move
from reconciler.guards.backoff import BackoffEntry
from reconciler.guards.holds import Motive
from reconciler.guards.limits import TOTAL, Charge
from reconciler.testing.objects import policy
from tests.guards.scene import (
    TAINTS,
    arrive,
    enforcing,
    hold_of,
    loner,
    loners,
    resumed,
    scene,
    seconds,
    written,
)
from tests.support.simulation import START, replicas

# Never edit this text: every later release must still open it. START is 1900000000.
VERSION_1 = """{
  "version": 1,
  "charges": [
    ["uid-2", "bad", "default", "default/RemovePodsViolatingNodeTaints", false, null],
    ["uid-1", "bad", "default", "default/RemovePodsViolatingNodeTaints", true, 1899999900.5]
  ],
  "forgottenUntil": 0.0,
  "rate": [2.0, 1899999999.0],
  "teamRate": [1.0, 1899999900.5],
  "backoffs": [["default/ReplicaSet/web", 1899999900.0, 600.0, "its replacement returned to bad"]],
  "moves": [
    ["uid-2", "db-9", "default/ReplicaSet/db", "default/RemovePodsViolatingNodeTaints", "misplaced",
     1899999999.0, "bad", ["topology.kubernetes.io/zone", "east"], 1900000119.0, "", ""]
  ]
}"""


def test_version_1_still_gives_its_limits():
    sim = resumed(VERSION_1, *loners(2), maxNoOfPodsToEvictPerNode=2)
    assert seconds(sim.run(400)) == pytest.approx([200.5, 301.5])


def test_version_1_still_gives_its_rate():
    sim = resumed(VERSION_1, loner(), guards={"rate": {"perSecond": 0.1, "burst": 2}})
    assert seconds(sim.run(20)) == [9]


def test_version_1_still_gives_its_backoffs_and_moves():
    sim = resumed(VERSION_1, *replicas("web", "bad"), *replicas("db", "bad", "a", "a"))
    assert sim.held == {"web-0": "backoff", "db-0": "maxUnavailable"}
    assert hold_of(sim, "web-0").until == START + 500


def test_what_is_written_reads_back_the_same():
    sim = arrive(enforcing(*replicas("web", "bad"), *replicas("db", "bad", "a")), "back", "bad")
    text = written(sim)
    assert all(json.loads(text)[key] for key in ("charges", "backoffs", "moves"))
    assert written(resumed(text, sim.get("Pod", "db-1"), now=sim.now)) == text


def test_replacement_that_returned_while_no_controller_ran_is_futile():
    sim = enforcing(*replicas("web", "bad"))
    [back] = replicas("web", "bad", age=-5)
    back["metadata"]["uid"] = "back"
    assert resumed(written(sim), back, now=START + 10).held == {"web-0": "backoff"}


def test_eviction_that_was_written_down_but_never_sent_is_tried_again():
    sim = scene(*replicas("web", "bad", "a"))
    sim.accepting = False
    sim.start(policy(TAINTS, maxNoOfPodsToEvictTotal=1))
    pods = sim.get("Pod", "web-0"), sim.get("Pod", "web-1")
    assert resumed(written(sim), *pods, now=START + 10, maxNoOfPodsToEvictTotal=1).evicted == ["web-0"]


def test_times_from_the_future_hold_no_longer_than_times_from_now():
    year_ago = START - 365 * 86400
    pods = replicas("web", "bad", age=400 * 86400)
    sim = resumed(VERSION_1, *pods, now=year_ago, maxNoOfPodsToEvictTotal=2)
    assert seconds(sim.run(1000), year_ago) == pytest.approx([600], abs=2)


def test_move_from_the_future_is_judged_in_the_usual_time():
    sim = resumed(VERSION_1, *replicas("db", "a", age=400 * 86400), now=START - 365 * 86400).run(125)
    assert "never came" in sim.engine.accounting.state.backoffs.workloads["default/ReplicaSet/db", TAINTS].why


def test_one_pass_neither_obeys_nor_wipes_the_limits_of_a_running_controller():
    accounting = scene().start(policy(TAINTS), one_pass=True).engine.accounting
    ledger.restore(accounting, ledger.read(VERSION_1), START)
    assert accounting.state.quota.limits.frees_at(TOTAL, 1, START) is None

    accounting.state.quota.limits.charge(Charge("own", "bad", "default", "", False, START))
    after, before = json.loads(ledger.encode(accounting, START)), json.loads(VERSION_1)
    before["charges"][0][-1] = START  # Its request can have ended no later.
    for key in ("charges", "forgottenUntil", "rate", "teamRate"):
        assert after[key] == before[key]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "not JSON"),
        (VERSION_1[:200], "not JSON"),
        ("[" * 5000, "not JSON"),
        ("null", "damaged"),
        ("{}", "no version"),
    ],
    ids=range(5),
)
def test_a_text_that_is_no_ledger_names_its_fault(text, why):
    with pytest.raises(LedgerError, match=why):
        decode(text)


LATER = {
    "version": VERSION_1.replace('"version": 1', '"version": 2'),
    "motive": VERSION_1.replace('"misplaced"', '"consolidation"'),
    "key": VERSION_1.replace('"version": 1', '"version": 1, "surges": [{"pod": "web-1"}]'),
    "field": VERSION_1.replace("null]", 'null, "steered"]').replace('to bad"]', 'to bad", "balance"]'),
}


@pytest.mark.parametrize("new", LATER)
def test_a_later_releases_ledger_keeps_its_limits_backoffs_and_moves(new):
    pods = *replicas("web", "bad"), *replicas("db", "bad", "a", "a"), loner()
    sim = resumed(LATER[new], *pods, maxNoOfPodsToEvictTotal=2)
    assert sim.held == {"web-0": "backoff", "db-0": "maxUnavailable", "victim": "maxNoOfPodsToEvictTotal"}
    assert seconds(sim.run(250)) == pytest.approx([200.5])
    assert decode(LATER[new]).problem == ""


@pytest.mark.parametrize(
    ("old", "new", "where"),
    [
        ("600.0", "-1", "backoffs.0.2"),
        ("600.0", '"inf"', "backoffs.0.2"),
        ('"db-9"', "9", "moves.0.1"),
        ("[2.0, ", "[", "rate.1"),
    ],
)
def test_one_damaged_entry_costs_no_other(old, new, where):
    text = VERSION_1.replace(old, new)
    assert decode(text).problem.startswith(f"{where}: ")
    assert seconds(resumed(text, loner(), maxNoOfPodsToEvictTotal=2).run(250)) == pytest.approx([200.5])


@pytest.mark.parametrize(
    "text", [VERSION_1.replace("1899999900.5]\n", '"soon"]\n'), '{"version": 2}'], ids=range(2)
)
def test_charges_that_cannot_be_read_use_up_every_limit_for_one_interval(text):
    assert "charges" in decode(text).problem
    assert seconds(resumed(text, loner(), maxNoOfPodsToEvictTotal=9).run(400)) == pytest.approx([301.5])
    assert resumed(text, loner()).evicted == ["victim"]


@pytest.mark.parametrize(
    ("value", "kept"),
    [('"x"', True), (f'"{"x" * 400_000}"', False), ("[" * 300 + "]" * 300, False)],
    ids=["small", "large", "deep"],
)
def test_a_later_releases_keys_are_written_back_if_they_leave_room(value, kept):
    known = decode(VERSION_1.replace('"version": 1', f'"version": 2, "surges": {value}'))
    again = json.loads(ledger.encode(enforcing().engine.accounting, START, known.unknown))
    assert (again["version"], "surges" in again) == (1, kept)


@pytest.mark.parametrize("name_length", [8, 253])
def test_size_is_bounded_and_what_did_not_fit_still_holds_the_limits(name_length):
    sim = enforcing()
    accounting, names = sim.engine.accounting, [f"{index:0{name_length}}" for index in range(5000)]
    for index, name in enumerate(names):
        at = START - 50 + index / 100
        accounting.state.quota.limits.charge(Charge(name, name, "default", "rule", False, at))
        accounting.state.backoffs.workloads[name, "age"] = BackoffEntry(at, 300, "why")
        texts = dict.fromkeys(["uid", "name", "workload", "instance", "source"], name)
        accounting.replacements.add(
            Move(**texts, strategy="", motive=Motive.AGE, at=START, domain=None, deadline=START + 120)
        )

    text = written(sim)
    kept = json.loads(text)
    assert len(text.encode()) <= 700_000
    assert 100 < len(kept["charges"]) <= 4000 and 0 < len(kept["moves"]) <= 1000
    assert kept["charges"][0][0] == kept["backoffs"][0][0] == names[-1]

    # No charge that was kept is on this node, but a dropped one might have been.
    last_dropped = START - 50 + (len(names) - len(kept["charges"]) - 1) / 100
    after = resumed(text, loner(), now=sim.now, maxNoOfPodsToEvictPerNode=1).run(400)
    assert seconds(after, last_dropped) == [300]


def test_entries_leave_once_they_no_longer_matter():
    sim = arrive(enforcing(*replicas("web", "bad")), "back", "bad")
    sim.delete("Pod", "back")
    sim.run(7 * 3600).engine.prune()
    assert [json.loads(written(sim))[key] for key in ("charges", "backoffs", "moves")] == [[], [], []]
