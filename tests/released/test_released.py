"""Files that an earlier release wrote, or that were written for it, still work.

Each folder here is named after its release's commit. Never edit the files in one.
"""

import json
from pathlib import Path

from pydantic import BaseModel, Field, NonNegativeFloat

from reconciler.disruption import ledger
from reconciler.guards.holds import Motive
from reconciler.testing.objects import policy
from tests.guards.scene import arrive, enforcing, hold_of, loner, resumed, scene, written
from tests.strategies.walk_through import plan_with
from tests.support.commands import json_of
from tests.support.simulation import START, replicas

FIRST = Path(__file__).parent / "04ae75c"
FLAGS = f"--policy-config-file={FIRST / 'policy.yaml'}", f"--snapshot={FIRST / 'snapshot.json'}"
LEDGER = (FIRST / "ledger.json").read_text().strip()
WRITTEN_AT = START + 131

Time = NonNegativeFloat


class FirstLedger(BaseModel):
    """All that the first release accepts. For any other value it drops the whole ledger."""

    version: int = Field(ge=1, le=1)
    charges: list[tuple[str, str, str, str, bool, Time | None]]
    forgottenUntil: Time
    rate: tuple[Time, Time]
    teamRate: tuple[Time, Time]
    backoffs: list[tuple[str, Time, Time, str]]
    moves: list[tuple[str, str, str, str, str, Time, str, tuple[str, str] | None, Time, str, str]]


def without_additions(now, then):
    """`now`, less the keys that `then` lacks."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: without_additions(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_additions, now, then))
    return now


def test_its_snapshot_gives_the_same_plan_and_explanation():
    for command, file in ((["plan"], "plan.json"), (["explain", "default/web-back"], "explain.json")):
        then = json.loads((FIRST / file).read_text())
        assert without_additions(json_of(*command, *FLAGS), then) == then


def test_its_snapshot_is_saved_again_whole(tmp_path):
    json_of("plan", *FLAGS, f"--save-snapshot={tmp_path / 'again.json'}")
    again, then = (
        json.loads(file.read_text()) for file in (tmp_path / "again.json", FIRST / "snapshot.json")
    )
    for snapshot in (again, then):
        snapshot["items"].sort(key=json.dumps)
    assert again == then


def test_its_ledger_opens_whole():
    items = json.loads((FIRST / "snapshot.json").read_text())["items"]
    sim = scene(*(each for each in items if each["kind"] == "Pod"), now=WRITTEN_AT)
    sim.start(policy(), window=600)
    ledger.restore(sim.engine.accounting, ledger.read(LEDGER), sim.now)
    again, then = json.loads(written(sim)), json.loads(LEDGER)
    for text in (again, then):
        text["charges"].sort()
    assert again == then


def test_its_ledger_still_holds_pods():
    sim = resumed(LEDGER, *replicas("web", "bad"), loner(), now=WRITTEN_AT, maxNoOfPodsToEvictTotal=4)
    assert sim.held == {"web-0": "backoff", "victim": "maxNoOfPodsToEvictTotal"}
    assert hold_of(sim, "web-0").until == START + 428


def test_after_a_rollback_it_can_read_our_ledger():
    sim = enforcing(*replicas("lost", "bad", "a"), window=600).run(125)
    sim.put(*replicas("web", "bad"), *replicas("api", "worse"))
    arrive(arrive(sim.run(), "back", "bad"), "new", "a", app="api")
    sim.accepting = False
    sim.put(loner())

    read = FirstLedger.model_validate_json(written(sim.run()))
    assert (len(read.charges), len(read.backoffs), len(read.moves)) == (4, 2, 3)
    # A move with any other motive must be written under a key of its own.
    assert set(Motive) == {"misplaced", "balance", "failure", "age"}


def test_its_sample_strategy_runs(tmp_path):
    plan = plan_with((FIRST / "banned_images.py").read_text(), tmp_path)
    assert {each["reason"] for each in plan["evictions"]} == {"it runs web"}
