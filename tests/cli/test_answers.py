"""`plan` against the recorded answers of any cases beside the repository.

They run in this process, since starting the program takes far longer than planning one.
"""

import json

import pytest

from tests.support.cases import case_files, case_flags
from tests.support.commands import invoke

FOLDERS = (
    "cases",
    "upstream-tables",
    "wanted",
    "goals/owners",
    "goals/placement",
    "goals/room",
    "goals/savings",
)
FILES = [file for folder in FOLDERS for file in case_files(folder)]


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_plan_gives_the_answer(tmp_path, file):
    case = json.loads(file.read_text())
    guards = [] if case.get("guards") else ["--no-guards"]
    done = invoke("plan", *case_flags(tmp_path, case), *guards, "--output=json")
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
