"""The cases beside the repository, if any: each is a policy, a snapshot and a time, with its answer."""

import json
from pathlib import Path

from tests.support.commands import policy_flag

SHARED = Path(__file__).parents[3] / "shared"


def case_files(folder):
    return sorted((SHARED / folder).rglob("*.json"))


def case_flags(folder, case):
    """The flags that read this case's policy and snapshot, at its time."""
    file = folder / "snapshot.json"
    file.write_text(json.dumps(case["snapshot"]))
    return policy_flag(folder, case["policy"]), f"--snapshot={file}", f"--now={case['now']}"
