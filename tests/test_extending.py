"""Follows each row of the table in docs/architecture.md on a copy of the package, and tries the result."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TABLE = (ROOT / "docs/architecture.md").read_text().partition("## Adding to it")[2].partition("\n## ")[0]

RULE = """
from reconciler.cluster.wakeups import AnyNodeChanged
from reconciler.placement.filters.base import SpecFilter

class New(SpecFilter):
    def refusal(self, node, room):
        return "in quarantine" if "quarantine" in node.labels else None

    def wakes(self):
        return [AnyNodeChanged()]
"""
TRY_RULE = """
sim = Simulation(bad, node("good", labels={"quarantine": ""}), *replicas("web", "bad")).start(TAINTS)
assert ["1 in quarantine" in held.hold.why for held in sim.engine.findings] == [True]
sim.put(node("good"))
assert sim.run().evicted == ["web-0"]
"""

GUARD = """
from reconciler.cluster.wakeups import NodeChanged
from reconciler.guards.holds import Hold

def New(context, request):
    if "frozen" in context.cluster.nodes[request.pod.node].labels:
        yield Hold("frozen", "its node is frozen", "removing the label", (NodeChanged(request.pod.node),))
"""
TRY_GUARD = """
frozen = node("bad", taints=["broken"], labels={"frozen": ""})
sim = Simulation(frozen, node("good"), *replicas("web", "bad")).start(TAINTS)
assert sim.held == {"web-0": "frozen"}
sim.put(bad)
assert sim.run().evicted == ["web-0"]
"""

STEP = """
from reconciler.disruption.steps.base import Target, Wait, Write
from reconciler.model.marks import UndoRecord

class New(Write):
    name, resource, label, lag = "announce", "pods", "leaving", 2.0
    while_sending = while_waiting = log_written = log_undone = "announcing it"
    undo_words = "unlabel", "Unlabelled"

    @staticmethod
    def is_needed(pod, route):
        return True

    @staticmethod
    def operations(raw):
        return [{"op": "add", "path": "/metadata/labels/leaving", "value": "soon"}]

    @staticmethod
    def undo_operations(raw):
        labelled = "leaving" in raw["metadata"]["labels"]
        return [{"op": "remove", "path": "/metadata/labels/leaving"}] if labelled else None

    @classmethod
    def written(cls, store):
        for pod in store.pods.values():
            if "leaving" in pod.template.labels:
                yield Target(cls, pod.name, pod.namespace, pod.uid), UndoRecord()

    def progress(self, now):
        pod = self.reservation.owner.accounting.cluster.pod(self.eviction.pod.uid)
        return None if "leaving" in pod.template.labels else Wait("its label")
"""
TRY_STEP = """
sim = Simulation(bad, node("good"), *replicas("web", "bad")).start(TAINTS, seconds=1)
assert (sim.writes, sim.evicted) == (["announce web-0"], [])
sim.taint("bad")
assert (sim.run(9).writes, sim.evicted) == (["announce web-0", "undo web-0"], [])
sim.taint("bad", "broken")
assert sim.run(3).evicted == ["web-0"]

from tests.support.simulation import deployed, replica
sim = Simulation(bad, node("good"), *deployed("web", "bad")).start(TAINTS | {"moves": {"surge": True}}).run(9)
sim.put(replica("new", "good", age=0))
assert (sim.run().writes, sim.evicted) == (["announce web-0", "surge web-0"], ["web-0"])
"""

TRY_OWNER = """
[member] = replicas("run", "bad")
member["metadata"]["ownerReferences"][0] |= {"apiVersion": "example.com/v1", "kind": "Experiment"}
assert Simulation(bad, node("good"), member).start(TAINTS).held == {"run-0": "jobs"}
"""

PRELUDE = f"""
import sys
sys.path.append({str(ROOT)!r})
from reconciler.testing import Simulation, node, policy, replicas
bad, TAINTS = node("bad", taints=["broken"]), policy("RemovePodsViolatingNodeTaints")
"""
ROWS = {
    "A hard scheduling rule": (RULE, "New", TRY_RULE),
    "A guard": (GUARD, "Guard(New, {RECHECK, CONSENT})", TRY_GUARD),
    "A step of a move": (STEP, "New", TRY_STEP),
    "An owner kind": (None, 'System("example.com", "Experiment", runs_once=True)', TRY_OWNER),
}


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.slow
def test_it_takes_one_file_and_one_line(tmp_path, row):
    source, line, trial = ROWS[row]
    new, listing = re.search(rf"\| {row} \|(.*?)\|(.*?)\|", TABLE).groups()
    name, path = re.findall(r"`(.*?)`", listing)[:2]
    package = shutil.copytree(ROOT / "reconciler", tmp_path / "reconciler")
    imported = ""
    if source:
        folder = re.search(r"`([\w/]+)/`", new)[1]
        (package / folder / "new.py").write_text(source)
        imported = f"from reconciler.{folder.replace('/', '.')}.new import New\n"
    before = (package / path).read_text()
    (package / path).write_text(re.sub(rf"(?m)^{name}\b.* = [\[(]$", rf"{imported}\g<0>\n{line},", before))

    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + trial], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
