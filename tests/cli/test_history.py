"""The record of past moves: its format, its bound, and the pairing of late replacements."""

import gzip
import json
import random

import pytest
import yaml

from reconciler.controller.history import NO_REPLY, History
from reconciler.controller.policy_file import PolicyFile
from reconciler.policy.load import load_policy
from reconciler.report.history import MOST_BYTES, MOST_MOVES, HistoryError, PastMove, Stored, decode, encode
from tests.support.objects import node, policy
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
    history, cluster = History(), sim.engine.disruptions.cluster
    history.merge(PastMove(uid, START, workload="default/ReplicaSet/web") for uid in "xyz")
    for place, each in enumerate(replicas("web", "a", "b", "c", age=-1)[1:]):
        sim.put(each)
        history.find_landings([], cluster, START + place)
    assert [each.landed for each in history.moves()] == ["b", "c", ""]


def test_a_successor_adopts_a_pending_eviction_only_if_it_took_effect():
    sim = Simulation(*map(node, "ab"), *replicas("web", "a", "b")).start(policy(TAINTS))
    sim.accepting = False
    sim.taint("a", "drain")
    engine = sim.run().engine
    killed, early, late = History(), History(), History()
    pending = killed.pending(engine.tracker.evicting(), START)
    early.adopt(pending, engine.store)
    assert not killed.moves() and not early.moves()
    sim.delete("Pod", "web-0")
    late.adopt(pending, engine.store)
    assert [(each.pod, each.strategy, each.why) for each in late.moves()] == [("web-0", TAINTS, NO_REPLY)]
    assert late.pending([], START) == late.moves()
    late.saved(late.moves())
    assert not late.pending([], START)


def test_after_a_scale_down_a_later_pod_is_no_replacement():
    sim = Simulation(*map(node, "ab"), *replicas("web", "a")).start(policy(TAINTS))
    history = History()
    sim.journal.excused = history.excused
    sim.taint("a", "drain")
    [move] = sim.run().engine.disruptions.replacements
    history.merge([PastMove(move.uid, move.at, workload=move.workload)])
    sim.run(130).put(replicas("web", "a", "b", age=-130)[1])
    history.find_landings([], sim.engine.disruptions.cluster, START + 131)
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
