"""CONTRIBUTING.md's new strategy, added to a copy of the package."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "CONTRIBUTING.md").read_text()


def block(language):
    return re.search(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)[1]


def test_a_strategy_takes_one_file_and_one_line(tmp_path):
    shutil.copytree(ROOT / "reconciler", tmp_path / "reconciler")
    (tmp_path / re.search(r"Write `(.*?)`", GUIDE)[1]).write_text(block("python"))
    line, path = re.search(r"Add `(.*?)` to the list in `(.*?)`", GUIDE).groups()
    registry = tmp_path / path
    registry.write_text(registry.read_text().replace("_REGISTERED = [", f"_REGISTERED = [{line},"))
    (tmp_path / "banned.yaml").write_text(block("yaml"))

    command = [sys.executable, "-c", "from reconciler.cli.main import reconciler; reconciler()"]
    command += [*block("sh").split()[1:], "--output=json"]
    plan = json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)
    assert {each["reason"] for each in plan["evictions"]} == {"it runs web"}
