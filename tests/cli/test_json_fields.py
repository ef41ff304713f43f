"""The JSON of `explain` has just the fields that the manual lists."""

import re
from pathlib import Path

import pytest

from reconciler.sandbox.objects import node
from reconciler.testing.objects import policy, replicas
from tests.support.commands import input_flags, json_of

PAGE = (Path(__file__).parents[2] / "docs/commands.md").read_text()
OF_POD, OF_GROUP = (table.partition("\n\n")[0] for table in PAGE.split("| JSON field | Holds |")[1:3])


def keys_in(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_in, value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


@pytest.mark.parametrize(
    ("subject", "table", "row"), [("default/web-0", OF_POD, "strategies[]"), ("node/bad", OF_GROUP, "node")]
)
def test_explain(tmp_path, subject, table, row):
    objects = node("bad", taints=["broken"]), node("good"), *replicas("web", "bad", "bad")
    flags = input_flags(tmp_path, policy("RemovePodsViolatingNodeTaints"), *objects)
    report = json_of("explain", subject, *flags)
    rows = dict(re.findall(r"(?m)^\| (`.*?) \| (.*) \|$", table))
    assert set(report) == set(re.findall(r"`(\w+)", " ".join(rows)))
    listed = set(re.findall(r"`(\w+)", rows[f"`{row}`"])) - {"plan", "nodes", "freed"}
    assert listed <= keys_in(report[row.removesuffix("[]")])
