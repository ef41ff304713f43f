"""The ledger's text: what it carries over, what it refuses, and how large it can get."""

import json

import pytest

from reconciler.disruption import ledger
from reconciler.disruption.ledger_format import VERSION, LedgerError, decode
from reconciler.disruption.moves import Move
from reconciler.guards.backoff import BackoffEntry
from reconciler.guards.holds import Motive
from reconciler.guards.limits import TOTAL, Charge
from reconciler.strategies.registry import STRATEGIES
from reconciler.testing.objects import START, policy, replicas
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


VERSION_2 = ledger.read(VERSION_1).encode().decode()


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


@pytest.mark.parametrize("motive", Motive)
def test_a_backoff_with_no_kind_holds_every_kind_of_move_through_a_second_restart(motive):
    backoffs = resumed(written(resumed(VERSION_1))).engine.accounting.state.backoffs
    holds = [backoffs.hold("default/ReplicaSet/web", "a", motive, each, START) for each in STRATEGIES]
    assert {hold and hold.until for hold in holds} == {START + 500}


def test_backoffs_of_one_workload_and_time_keep_their_own_kinds():
    stored = json.loads(VERSION_1)
    stored["backoffs"] = [["web", START, 600, "why"], ["web", START, 300, "why"]]
    stored["backoffKinds"] = [["web", START, "balance"], ["web", START, "failure"]]
    rows = ledger.read(json.dumps(stored)).backoffs
    assert [(each.kind, each.wait) for each in rows] == [("balance", 600), ("failure", 300)]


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
    after, before = ledger.read(ledger.encode(accounting, START)), ledger.read(VERSION_1)
    before.charges[0].at = START  # Its request can have ended no later.
    for key in ("charges", "forgotten_until", "rate", "team_rate"):
        assert getattr(after, key) == getattr(before, key)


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


@pytest.mark.parametrize("version", [VERSION + 1, "next", [1]])
def test_a_later_format_uses_up_every_limit_for_one_interval_and_gives_what_can_be_read(version):
    text = json.dumps(json.loads(VERSION_2) | {"version": version, "surges": []})
    pods = *replicas("web", "bad"), *replicas("db", "bad", "a", "a")
    assert resumed(text, *pods).held == {"web-0": "backoff", "db-0": "maxUnavailable"}
    assert seconds(resumed(text, loner(), maxNoOfPodsToEvictTotal=9).run(400)) == pytest.approx([301.5])
    assert decode(text)[1] == ["version: this release reads formats up to 2"]


@pytest.mark.parametrize("text", [VERSION_1, VERSION_2], ids=["1", "2"])
@pytest.mark.parametrize(
    ("old", "new", "where"),
    [
        ("600.0", "-1", "backoffs.0.wait"),
        ("600.0", '"inf"', "backoffs.0.wait"),
        ('"db-9"', "9", "moves.0.name"),
        ('"misplaced"', '"whim"', "moves.0.motive"),
        ("2.0,", "null,", "rate.spent"),
    ],
)
def test_one_damaged_entry_costs_no_other(text, old, new, where):
    text = text.replace(old, new)
    assert decode(text)[1][0].startswith(f"{where}: ")
    assert seconds(resumed(text, loner(), maxNoOfPodsToEvictTotal=2).run(250)) == pytest.approx([200.5])


@pytest.mark.parametrize("text", [VERSION_1, VERSION_2], ids=["1", "2"])
@pytest.mark.parametrize("damage", [None, 5, "text", {"a": 1}, [[]], [5, {}, [[], {}, {}]]], ids=range(6))
def test_damage_to_any_key_leaves_the_others(text, damage):
    whole = ledger.read(text).model_dump(by_alias=True)
    for key in whole.keys() - {"version", "forgottenUntil"}:
        known = ledger.read(json.dumps(json.loads(text) | {key: damage})).model_dump(by_alias=True)
        assert {each for each in whole if known[each] != whole[each]} <= {key, "forgottenUntil"}
        assert (known["forgottenUntil"] > START) == (key == "charges")


@pytest.mark.parametrize(
    "text",
    [
        VERSION_1.replace("1899999900.5]\n", '"soon"]\n'),
        VERSION_2.replace('"uid-1"', "1"),
        '{"version": 2, "forgottenUntil": 0}',
        '{"version": 2, "charges": []}',
    ],
    ids=range(4),
)
def test_charges_that_cannot_be_read_use_up_every_limit_for_one_interval(text):
    assert decode(text)[1][0].startswith(("charges", "forgottenUntil"))
    assert seconds(resumed(text, loner(), maxNoOfPodsToEvictTotal=9).run(400)) == pytest.approx([301.5])
    assert resumed(text, loner()).evicted == ["victim"]


def test_all_4000_charges_fit_with_a_clouds_names():
    sim, node = enforcing(), "ip-10-123-123-123.eu-central-1.compute.internal"
    for index in range(4000):
        charge = Charge(
            f"{index:036}", node, "payments-production", f"default/{TAINTS}", False, START + 1 / 3
        )
        sim.engine.accounting.state.quota.limits.charge(charge)
    known = ledger.read(written(sim))
    assert (len(known.charges), known.forgotten_until) == (4000, 0)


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
    assert len(text.encode()) < 1 << 20
    assert 100 < len(kept["charges"]) <= 4000 and 0 < len(kept["moves"]) <= 1000
    assert kept["charges"][0]["uid"] == kept["backoffs"][0]["workload"] == names[-1]

    # No charge that was kept is on this node, but a dropped one might have been.
    last_dropped = START - 50 + (len(names) - len(kept["charges"]) - 1) / 100
    after = resumed(text, loner(), now=sim.now, maxNoOfPodsToEvictPerNode=1).run(400)
    assert seconds(after, last_dropped) == [300]


def test_entries_leave_once_they_no_longer_matter():
    sim = arrive(enforcing(*replicas("web", "bad")), "back", "bad")
    sim.delete("Pod", "back")
    sim.run(7 * 3600).engine.prune()
    assert [json.loads(written(sim))[key] for key in ("charges", "backoffs", "moves")] == [[], [], []]
