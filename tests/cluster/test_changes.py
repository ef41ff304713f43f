"""Changes are handled one at a time, and mypy refuses holds and triggers that could never fire."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from reconciler.cluster.change_queue import ChangeQueue

MISTAKES = """
from reconciler.cluster.changes import Field, NodeChange, PodChange
from reconciler.cluster.wakeups import OwnerChanged, Until, WakeOn, WorkloadChanged, keyed
from reconciler.guards.holds import Hold
from reconciler.strategies.base import on


NeverCaused = keyed(NodeChange)  # wrong: it does not say which changes meet it
keyed(NodeChange, lambda change: [change.latest.uid])  # wrong: a node has no such field


def pods(change: PodChange) -> list[str]:
    return [change.new.node]  # wrong: a removed pod has no new side


def nodes(change: NodeChange) -> list[str]:
    return [change.latest.name]


Hold("guard", "why", "lifted by", (Until(1.0), WorkloadChanged("shop/Deployment/web")))
on(nodes, Field.NODE_TAINTS)
Hold("guard", "why", "lifted by")  # wrong
Hold("guard", "why", "lifted by", ())  # wrong
Hold("guard", "why", "lifted by", (("workload", "web"),))  # wrong
Hold("guard", "why", "lifted by", (OwnerChanged("web"),))  # wrong: no change names an owner by a string
Hold("guard", "why", "lifted by", (WakeOn("web"),))  # wrong
Hold("guard", "why", "lifted by", (WorkloadChanged,))  # wrong
Hold("guard", "why", "lifted by", (WorkloadChanged(),))  # wrong
on(nodes, Field.POD_LABELS)  # wrong
"""


@pytest.mark.slow
def test_mypy_finds_what_could_never_wake(tmp_path):
    file = tmp_path / "mistakes.py"
    file.write_text(MISTAKES)
    command = [sys.executable, "-m", "mypy", f"--cache-dir={tmp_path}", "--follow-imports=silent", file]
    output = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(MISTAKES.splitlines(), 1) if "# wrong" in line}
    assert set(map(int, re.findall(r":(\d+): error", output))) == wrong, output


def test_a_change_that_a_handler_causes_waits_until_the_present_one_is_done():
    queue, seen = ChangeQueue(), []
    queue.handlers += [lambda change: queue.publish("caused") if change == "first" else None, seen.append]
    queue.publish("first")
    assert seen == ["first", "caused"]


def test_a_batch_is_handled_when_it_ends():
    queue, seen = ChangeQueue(), []
    queue.handlers.append(seen.append)
    with queue.batch():
        queue.publish("first")
        with queue.batch():
            queue.publish("second")
        assert seen == []
    assert seen == ["first", "second"]
