"""Files that an earlier release wrote, or that were written for it, still work.

Each folder here is named after its release's commit. Never edit the files in one.
"""

import gzip
import json
import os
import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import pytest

from reconciler.controller.history import History
from reconciler.disruption import ledger
from reconciler.disruption.ledger_format import decode
from reconciler.disruption.leftovers import written as marked
from reconciler.model.durations import parse_time, show_time
from reconciler.report import history
from reconciler.testing import Simulation, policy, replicas
from reconciler.testing.objects import START
from reconciler.testing.simulation import INSTALLATION
from tests.guards.scene import hold_of, loner, resumed, scene, written
from tests.strategies.walk_through import plan_with
from tests.support.commands import json_of
from tests.support.snapshots import in_format_2

FIRST, SECOND = (Path(__file__).parent / commit for commit in ("04ae75c", "2a199a7"))
each_release = pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda folder: folder.name)


def flags(release):
    return f"--policy-config-file={release / 'policy.yaml'}", f"--snapshot={release / 'snapshot.json'}"


def read(file):
    return json.loads(gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_text())


def without_additions(now, then):
    """`now`, less the keys that `then` lacks."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: without_additions(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_additions, now, then))
    return now


@each_release
def test_its_snapshot_gives_the_same_plan_and_explanation(release):
    for command, file in ((["plan"], "plan.json"), (["explain", "default/web-back"], "explain.json")):
        then = read(release / file)
        assert without_additions(json_of(*command, *flags(release)), then) == then


@each_release
def test_its_snapshot_is_saved_again_whole(release, tmp_path):
    json_of("plan", *flags(release), f"--save-snapshot={tmp_path / 'again.json'}")
    again, then = read(tmp_path / "again.json"), in_format_2(read(release / "snapshot.json"))
    for snapshot in (again, then):
        snapshot["items"].sort(key=json.dumps)
    assert again == then


@pytest.mark.parametrize(("release", "written_at"), [(FIRST, START + 131), (SECOND, START + 137)])
def test_its_ledger_opens_whole_and_is_written_again_whole(release, written_at):
    then = read(release / "ledger.json")
    known, problems = decode(json.dumps(then))
    rows = json.loads(known.encode())
    assert (problems, known.forgotten_until) == ([], then["forgottenUntil"])
    assert [[*astuple(known.rate)], [*astuple(known.team_rate)]] == [then["rate"], then["teamRate"]]
    for key in ("charges", "nodeBackoffs", "moves"):
        assert [list(row.values())[:11] for row in rows[key]] == then.get(key, [])
    assert [move.name for move in known.moves if move.overdue] == ["lost-0"]
    assert {(row.workload, row.at, row.wait, row.why) for row in known.backoffs} == set(
        map(tuple, then["backoffs"])
    )
    if release is SECOND:
        assert [[row.workload, row.at, row.kind] for row in known.backoffs] == then["backoffKinds"]

    pods = (each for each in read(release / "snapshot.json")["items"] if each["kind"] == "Pod")
    sim = scene(*(each for each in pods if each["metadata"]["name"] != "unsent"), now=written_at)
    sim.start(policy(), window=600, seconds=0)
    ledger.restore(sim.engine.accounting, known, sim.now)
    again = json.loads(written(sim))
    for charge in rows["charges"]:
        charge["at"] = charge["at"] or written_at  # Its request can have ended no later.
    for text in (again, rows):
        text["charges"].sort(key=json.dumps)
    assert again == rows


def test_the_first_ledger_still_holds_pods():
    text, pods = (FIRST / "ledger.json").read_text(), (*replicas("web", "bad"), loner())
    sim = resumed(text, *pods, now=START + 131, maxNoOfPodsToEvictTotal=4)
    assert sim.held == {"web-0": "backoff", "victim": "maxNoOfPodsToEvictTotal"}
    assert hold_of(sim, "web-0").until == START + 428


def test_the_second_ledger_still_holds_pods():
    # The back-off of `twin` is for balance, so only the limit keeps a taint from moving it.
    pods = *replicas("web", "worse"), *replicas("twin", "worse"), loner(on="bad")
    sim = resumed((SECOND / "ledger.json").read_text(), *pods, now=START + 137, maxNoOfPodsToEvictTotal=9)
    assert sim.held == {"web-0": "backoff", "victim": "backoff", "twin-0": "maxNoOfPodsToEvictTotal"}
    assert [hold_of(sim, name).until - START for name in ("web-0", "victim", "twin-0")] == [426.5, 428, 300]


@pytest.mark.parametrize("name", ["history.json.gz", "history-pending.json.gz"])
def test_its_history_opens_whole(name):
    again = history.encode(history.decode((SECOND / name).read_bytes()))
    assert json.loads(gzip.decompress(again)) == read(SECOND / name)


def test_its_history_is_shown_as_it_was():
    moves, then = (
        history.decode((SECOND / "history.json.gz").read_bytes()).moves,
        read(SECOND / "history.json"),
    )
    assert (
        without_additions(history.move_reports(moves, history.Filter(), START), then["moves"])
        == then["moves"]
    )


def test_its_pending_history_gives_the_evictions_that_took_effect():
    answered, evicted, _unsent = pending = history.decode(
        (SECOND / "history-pending.json.gz").read_bytes()
    ).moves
    victim = loner(evicted.pod, "a")
    victim["metadata"] |= {"uid": evicted.uid, "deletionTimestamp": show_time(START)}
    victim["status"]["conditions"].append(
        {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
    )
    engine, kept = scene(victim).start(policy()).engine, History()
    kept.adopt(pending, engine.store, engine.accounting.cluster)
    assert kept.moves() == [answered, evicted._replace(why="")]


def test_its_taint_and_its_released_pod_are_undone():
    node, pod = read(SECOND / "tainted-node.json"), read(SECOND / "released-pod.json")
    sim = Simulation(node, pod, now=parse_time("2026-12-31T09:45:00Z"))
    assert [tuple(record) for _, record in marked(sim.store)] == [
        (INSTALLATION, "RemoveDuplicates", parse_time("2026-12-31T09:55:04Z")),
        (INSTALLATION, "RemovePodsViolatingNodeTaints", parse_time("2026-12-31T09:55:03Z")),
    ]
    assert sim.start(policy()).writes == ["undo c", f"undo {pod['metadata']['name']}"]


@each_release
def test_its_sample_strategy_runs(release, tmp_path):
    plan = plan_with((release / "banned_images.py").read_text(), tmp_path)
    assert {each["reason"] for each in plan["evictions"]} == {"it runs web"}


@pytest.mark.slow
def test_its_sample_strategys_tests_pass(tmp_path):
    (installed := tmp_path / "banned_images-1.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: banned-images\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text(
        "[reconciler.strategies]\nbanned-images = banned_images:BannedImages\n"
    )
    path = os.pathsep.join(map(str, (tmp_path, SECOND, SECOND.parents[2])))
    command = [sys.executable, "-m", "pytest", "--noconftest", SECOND / "banned_images_tests.py"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, check=False
    )
    assert "2 passed" in done.stdout, done.stdout
