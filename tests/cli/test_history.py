"""The record of past moves: its format, its bound, and the pairing of late replacements."""

import gzip
import json
import random
from dataclasses import replace

import pytest
import yaml

from reconciler.controller.history import History
from reconciler.controller.policy_file import PolicyFile
from reconciler.model.durations import show_time
from reconciler.policy.load import load_policy
from reconciler.report.history import (
    MOST_BYTES,
    MOST_MOVES,
    Filter,
    HistoryError,
    PastMove,
    Stored,
    decode,
    encode,
)
from reconciler.sandbox.objects import node
from reconciler.testing.objects import policy
from tests.support.simulation import START, Simulation, replicas

TAINTS = "RemovePodsViolatingNodeTaints"


def test_the_last_moves_are_kept_even_with_the_longest_names():
    chance = random.Random(0)

    def name(length):
        return chance.randbytes(length // 2).hex()

    moves = [
        PastMove(
            name(36),
            START + place,
            name(30),
            name(63),
            name(100),
            name(63),
            reason=name(60),
            replacement=name(63),
            replacement_uid=name(36),
            landed=name(63),
        )
        for place in range(MOST_MOVES + 5)
    ]
    assert decode(encode(Stored(moves, "text"))) == (moves[5:], "text")
    huge = [each._replace(reason=name(3000)) for each in moves[:1000]]
    kept = decode(data := encode(Stored(huge, None))).moves
    assert len(data) <= MOST_BYTES and 0 < len(kept) < len(huge) and kept[-1] == huge[-1]


def test_what_cannot_be_read_is_left_out():
    rows = [{"uid": "a", "at": 5, "pod": 7, "later": "key"}, {"uid": "b", "at": "noon"}, {"at": 5}, None]
    assert decode(gzip.compress(json.dumps({"version": 9, "moves": rows}).encode())).moves == [
        PastMove("a", 5)
    ]
    for data in b"", b"text", gzip.compress(b"[]"), gzip.compress(b" " * 20_000_000 + b"{}"):
        with pytest.raises(HistoryError):
            decode(data)


def test_moves_that_nothing_follows_get_a_new_pod_each():
    sim = Simulation(*map(node, "abc"), *replicas("web", "a")).start(policy())
    history, cluster = History(), sim.engine.accounting.cluster
    history.merge(PastMove(uid, START, workload="default/ReplicaSet/web") for uid in "xyz")
    for place, each in enumerate(replicas("web", "a", "b", "c", age=-1)[1:]):
        sim.put(each)
        history.find_landings([], cluster, START + place)
    assert [each.landed for each in history.moves()] == ["b", "c", ""]


def decided():
    """A simulation whose eviction of web-0 is about to be sent."""
    sim = Simulation(*map(node, "abc"), *replicas("web", "a", "b")).start(policy(TAINTS))
    sim.accepting = False
    sim.taint("a", "drain")
    return sim.run()


@pytest.mark.parametrize(
    ("fate", "delay", "is_adopted"),
    [
        ("stays", None, False),
        ("stays", 0, False),
        ("EvictionByEvictionAPI", None, True),
        ("DeletionByTaintManager", None, False),
        ("gone", None, False),
        ("gone", 0, True),
        ("gone", 10, False),
    ],
)
def test_an_eviction_with_no_reply_is_adopted_only_on_a_sign_of_its_effect(fate, delay, is_adopted):
    sim, history = decided(), History()
    pending = History().pending(sim.engine.tracker.evicting(), START)
    if fate == "gone":
        sim.delete("Pod", "web-0")
    elif fate != "stays":
        victim = sim.get("Pod", "web-0")
        victim["metadata"]["deletionTimestamp"] = show_time(START + 30)
        victim["status"]["conditions"].append({"type": "DisruptionTarget", "status": "True", "reason": fate})
        sim.put(victim)
    if delay is not None:
        sim.put(replicas("web", "a", "b", "c", age=-delay)[2])
    # One new pod vouches for one eviction.
    history.adopt(
        [*pending, pending[0]._replace(uid="sibling")] if fate == "gone" else pending,
        sim.engine.store,
        sim.engine.accounting.cluster,
    )
    assert [(each.pod, each.strategy, each.why) for each in history.moves()] == [
        ("web-0", TAINTS, "")
    ] * is_adopted
    assert history.pending([], START) == history.moves()
    history.saved(history.moves())
    assert not history.pending([], START)


@pytest.mark.parametrize("read_first", [True, False])
@pytest.mark.parametrize(("stored", "delay", "landed"), [("", 5, "c"), ("", 500, ""), ("b", 5, "b")])
def test_a_later_pod_is_not_taken_for_the_replacement(stored, delay, landed, read_first):
    [move] = decided().engine.accounting.replacements
    later = Simulation(*map(node, "abc"), replicas("web", "a", "b", "c", age=-delay)[2], now=START + 600)
    accounting, history = later.start(policy(TAINTS)).engine.accounting, History()
    later.journal.landed, later.journal.judged = history.landed, history.judged
    record = [
        PastMove(
            "old", START, workload=move.workload, replacement=stored, replacement_uid=stored, landed=stored
        )
    ]
    history.merge(record * read_first)
    accounting.replacements.restore([replace(move, uid="old")], later.now)
    history.merge(record)
    for followed in list(accounting.replacements), []:
        history.find_landings(followed, accounting.cluster, later.now)
    assert [(each.landed, each.outcome) for each in history.moves()] == [(landed, "helped" * (landed == "c"))]


def test_a_ledger_that_is_behind_the_record_takes_no_other_moves_replacement():
    [move] = decided().engine.accounting.replacements
    first, second = replicas("web", "b")[0], replicas("web", "b", "c", age=-2)[1]
    later = Simulation(*map(node, "abc"), first, second, now=START + 20).start(policy(TAINTS))
    accounting, history = later.engine.accounting, History()
    later.journal.landed, later.journal.judged = history.landed, history.judged
    accounting.replacements.restore([replace(move, uid="x")], later.now)
    uid = first["metadata"]["uid"]
    landed = PastMove(
        "x", START, workload=move.workload, replacement="web-0", replacement_uid=uid, landed="b"
    )
    history.merge([landed, PastMove("y", START + 2, workload=move.workload)])
    history.find_landings(accounting.replacements, accounting.cluster, later.now)
    assert [each.landed for each in history.moves()] == ["b", "c"]


def test_a_pod_that_an_earlier_leader_released_is_recorded_when_it_is_put_back():
    [command], history = decided().engine.tracker.outbox, History()
    surge = replace(command.eviction, route=command.eviction.route._replace(surge=True))
    history.called_off(command, surge, "paused", START)
    for later in 1, 2:
        history.put_back(surge.pod, TAINTS, START + later)
    assert [each.why for each in history.moves()] == ["paused", "an earlier leader had released it"]


@pytest.mark.parametrize(
    ("asked", "found"),
    [
        *((each, ["web-5d-x"]) for each in ("web", "deploy/web", "rs/web-5d", "web-5d-x", "pod/web-5d-x")),
        ("cj/nightly", ["nightly-29-y"]),
        ("cj/night", []),
        ("sts/web", []),
    ],
)
def test_a_workloads_names(asked, found):
    moves = (
        PastMove("1", 1, "shop", "web-5d-x", "shop/Deployment/web"),
        PastMove("2", 1, "shop", "nightly-29-y", "shop/Job/nightly-29"),
    )
    assert [each.pod for each in filter(Filter(workload=asked).admits, moves)] == found


def test_after_a_scale_down_a_later_pod_is_no_replacement():
    sim = Simulation(*map(node, "ab"), *replicas("web", "a")).start(policy(TAINTS))
    history = History()
    sim.journal.excused = history.excused
    sim.taint("a", "drain")
    [move] = sim.run().engine.accounting.replacements
    history.merge([PastMove(move.uid, move.at, workload=move.workload)])
    sim.run(130).put(replicas("web", "a", "b", age=-130)[1])
    history.find_landings([], sim.engine.accounting.cluster, START + 131)
    assert [(each.outcome, each.landed) for each in history.moves()] == [("not replaced", "")]


@pytest.mark.parametrize("write", [json.dumps, lambda rules: f"# secret\n{yaml.safe_dump(rules)}"])
def test_the_shared_policy_loads_and_has_no_credentials(tmp_path, write):
    provider = {"source": "Prometheus", "prometheus": {"url": "https://me:secret@prom/api?secret=1"}}
    (path := tmp_path / "policy").write_text(write(policy(TAINTS, metricsProviders=[provider])))
    file = PolicyFile(path)
    shared = load_policy(file.text_to_share.encode(), "record").policy
    assert "secret" not in file.text_to_share
    assert (shared.instances, shared.prometheus.url) == (file.policy.instances, "https://prom/api")


def test_the_shared_policy_keeps_a_repeated_strategy(tmp_path):
    rule = "  PodLifeTime: {enabled: true, params: {podLifeTime: {maxPodLifeTimeSeconds: %d}}}\n"
    head = "apiVersion: descheduler/v1alpha1\nkind: DeschedulerPolicy\nstrategies:\n"
    (path := tmp_path / "policy").write_text(head + rule % 5 + rule % 6)
    file = PolicyFile(path)
    assert load_policy(file.text_to_share.encode(), "record").policy == file.policy
