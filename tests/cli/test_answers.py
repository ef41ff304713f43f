"""`plan` against the recorded answers of any cases beside the repository.

They run in this process, since starting the program takes a hundred times as long as planning one.
"""

import json
from pathlib import Path

import pytest

from tests.support.commands import invoke, policy_flag

SHARED = Path(__file__).parents[3] / "shared"
FILES = [
    file for folder in ("cases", "upstream-tables") for file in sorted((SHARED / folder).rglob("*.json"))
]


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_plan_gives_the_answer(tmp_path, file):
    case, snapshot = json.loads(file.read_text()), tmp_path / "snapshot.json"
    snapshot.write_text(json.dumps(case["snapshot"]))
    flags = [policy_flag(tmp_path, case["policy"]), f"--snapshot={snapshot}", f"--now={case['now']}"]
    done = invoke("plan", *flags, "--output=json", *([] if case.get("guards") else ["--no-guards"]))
    if "refused" in case:
        assert done.exit_code != 0
        assert [word for word in case["refused"] if word not in done.stderr] == []
        return
    assert done.exit_code == 0, done.stderr
    pods = [each["metadata"] for each in case["snapshot"]["items"] if each["kind"] == "Pod"]
    apps = {(pod["namespace"], pod["name"]): (pod.get("labels") or {}).get("app", "") for pod in pods}
    planned = json.loads(done.stdout)["evictions"]
    evictions = [each | {"owner": apps[each["namespace"], each["name"]]} for each in planned]

    def compared(entries):
        return sorted([each[key] for key in case["compare"]] for each in entries)

    assert compared(evictions) == compared(case["evicted"]), case.get("why")
