"""Runs each arm on each cluster, keeps the figures, and compares the arms."""

import fcntl
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue

import click
import yaml

from reconciler.sandbox import Sandbox
from reconciler.testing.objects import policy
from tests.benchmarks.autoscaler import run
from tests.benchmarks.autoscaler.cases import CASES
from tests.benchmarks.autoscaler.clock import Clock

RECIPES = Path(__file__).parents[3] / "docs/recipes.md"
ALONE = {"alone": run.Arm(), "alone-0.85": run.Arm(("--scale-down-utilization-threshold=0.85",))}
ARMS = *ALONE, "recipe", "steer"
USUAL_ARMS = *ALONE, "recipe"


class Results:
    """A JSON file with each cluster's first placement and each arm's figures. Processes may share it."""

    def __init__(self, file):
        self._file = file
        file.touch()

    def of(self, cluster):
        with self._file.open() as stream:
            fcntl.flock(stream, fcntl.LOCK_SH)
            return json.loads(stream.read() or "{}").get(cluster, {})

    def keep(self, cluster, key, value):
        with self._file.open("r+") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX)
            kept = json.loads(stream.read() or "{}")
            kept.setdefault(cluster, {})[key] = value
            stream.seek(0)
            stream.write(json.dumps(kept, indent=1) + "\n")
            stream.truncate()


def clusters(cases, seeds):
    """The Case of each seed, by a name for it."""
    return {f"{case}-{seed}": CASES[case](seed) for case in cases for seed in seeds}


def measure(path, cases, arms, results, *, speed, side_by_side, recipe=None, keep_logs=None):
    """Run these arms on the `clusters`. The autoscaler alone is not run again where it has figures."""
    known = ALONE | {
        "recipe": run.Arm(policy=_recipe(recipe)),
        "steer": run.Arm(policy=policy({"ConsolidateNodes": {}}, moves={"steer": True})),
    }
    runs = [(name, arm) for name in cases for arm in arms if arm not in ALONE or arm not in results.of(name)]
    idle = SimpleQueue()

    def in_a_sandbox(function, *args):
        sandbox = idle.get()
        try:
            return function(sandbox, *args)
        finally:
            idle.put(sandbox)

    def schedule(name):
        results.keep(name, "placement", in_a_sandbox(run.schedule, cases[name]))

    def run_arm(name, arm):
        placement, logs = results.of(name)["placement"], keep_logs and keep_logs / f"{name}-{arm}"
        figures = in_a_sandbox(run.measure, path, cases[name], placement, known[arm], Clock(speed), logs)
        results.keep(name, arm, figures)
        click.echo(f"{name}, {arm}: {figures}", err=True)

    with ExitStack() as stack:
        for _ in range(min(side_by_side, len(runs))):
            idle.put(stack.enter_context(Sandbox()))
        threads = stack.enter_context(ThreadPoolExecutor(side_by_side))
        list(threads.map(schedule, [name for name in cases if "placement" not in results.of(name)]))
        list(threads.map(lambda each: run_arm(*each), runs))


def rows(cases, results):
    """The figures of every run that is kept for these clusters."""
    kept = {name: results.of(name) for name in cases}
    return {f"{name}, {arm}": kept[name][arm] for name in cases for arm in ARMS if arm in kept[name]}


def totals(cases, results):
    """Yield each arm's sums. Ours also count the clusters with no more nodes than the autoscaler alone."""
    kept = [results.of(name) for name in cases]
    for arm in ARMS:
        runs = [each for each in kept if arm in each]
        if not runs:
            continue
        sums = {figure: sum(each[arm][figure] for each in runs) for figure in runs[0][arm]}
        yield arm, {"clusters": len(runs)} | sums | ({} if arm in ALONE else _against_alone(arm, runs))


def _against_alone(arm, runs):
    def fewest(each):
        return min(each[alone]["nodes"] for alone in ALONE)

    figures = {}
    if all("alone" in each for each in runs):
        figures["no_more_than_alone"] = sum(each[arm]["nodes"] <= each["alone"]["nodes"] for each in runs)
    if all(ALONE.keys() <= each.keys() for each in runs):
        figures["no_more_than_better_alone"] = sum(each[arm]["nodes"] <= fewest(each) for each in runs)
        figures["nodes_of_better_alone"] = sum(map(fewest, runs))
    return figures


def _recipe(file):
    if file:
        return yaml.safe_load(file.read_text())
    return yaml.safe_load(
        re.search(r"(?s)## Cut the node bill\n.*?```yaml\n(.*?)```", RECIPES.read_text())[1]
    )
