"""`explain` and saved snapshots against `plan`, on the cases beside the repository, if they are there."""

import json
from pathlib import Path

import pytest

from tests.support.commands import json_of, policy_flag

CASES = Path(__file__).parents[3] / "shared" / "cases"
WHO = ("profile", "strategy", "id")
HOLD = ("heldBy", "why", "liftedBy", "until")

pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="there are no cases beside the repository")


def pick(entry, keys):
    return tuple(entry[key] for key in keys)


@pytest.mark.parametrize("guards", [[], ["--no-guards"]], ids=["guarded", "unguarded"])
def test_explain_and_a_saved_snapshot_agree_with_plan(tmp_path, guards):
    snapshot, saved, verdicts = tmp_path / "snapshot.json", tmp_path / "saved.json", set()
    for file in sorted(CASES.rglob("*.json")):
        case = json.loads(file.read_text())
        if "refused" in case:
            continue
        snapshot.write_text(json.dumps(case["snapshot"]))
        common = [policy_flag(tmp_path, case["policy"]), *guards]
        flags = [*common, f"--snapshot={snapshot}", f"--now={case['now']}"]
        plan = json_of("plan", *flags, f"--save-snapshot={saved}")
        assert json_of("plan", *common, f"--snapshot={saved}") == plan, file.name

        named = {pick(each, ("namespace", "name")) for each in (*plan["evictions"], *plan["held"])}
        pods = [each["metadata"] for each in case["snapshot"]["items"] if each["kind"] == "Pod"]
        others = sorted({pick(each, ("namespace", "name")) for each in pods} - named)
        for pod in (*named, *others[:1]):
            explained = json_of("explain", "/".join(pod), *flags)
            check(explained, plan, pod, f"{file.name}: {pod}")
            verdicts.add(explained["verdict"])
    assert verdicts >= {"evict", "held", "stays"}


def check(explained, plan, pod, where):
    def planned(side, *keys):
        return sorted(pick(e, WHO + keys) for e in plan[side] if pick(e, ("namespace", "name")) == pod)

    def opinions(verdict):
        return [each for each in explained["strategies"] if each["verdict"] == verdict]

    evicted, held = planned("evictions", "reason", "destination"), planned("held", "reason", *HOLD)
    assert [pick(each, (*WHO, "facts", "destination")) for each in opinions("evict")] == evicted, where
    if evicted:
        assert explained["verdict"] == "evict", where
        return
    told = sorted(pick(each, (*WHO, "facts")) + pick(each["holds"][0], HOLD) for each in opinions("held"))
    assert told == held, where
    assert explained["verdict"] in (["held"] if held else ["stays", "terminating"]), where
