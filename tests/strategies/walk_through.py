"""Follows CONTRIBUTING.md's steps for adding a strategy, on a copy of the package."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "CONTRIBUTING.md").read_text()

SAMPLE = (ROOT / "docs/strategies.md").read_text()


def block(language):
    return re.search(rf"```{language}\n(.*?)```", GUIDE + SAMPLE, re.DOTALL)[1]


def plan_with(source, folder):
    """The guide's plan, with this source in place of the guide's strategy."""
    shutil.copytree(ROOT / "reconciler", folder / "reconciler")
    (folder / re.search(r"Write `(.*?)`", GUIDE)[1]).write_text(source)
    line, path = re.search(r"Add `(.*?)` to the list in `(.*?)`", GUIDE).groups()
    registry = folder / path
    registry.write_text(registry.read_text().replace("_REGISTERED = [", f"_REGISTERED = [{line},"))
    (folder / "policy.yaml").write_text(block("yaml"))

    command = [sys.executable, "-c", "from reconciler.cli.main import reconciler; reconciler()"]
    command += [*block("sh").split()[1:], "--output=json"]
    return json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)
