"""The upgrade of one seeded pool, with `reconciler drain` and with `kubectl drain`."""

import subprocess
import time
from contextlib import ExitStack

from reconciler.sandbox import Sandbox, SandboxError
from reconciler.testing.objects import policy
from tests.benchmarks.subject import Subject
from tests.support.cluster import Cluster
from tests.support.controller import RUN
from tests.support.tools import tool
from tests.support.upgrade import Pool

# kubectl asks again for a refused eviction every 5 s, so this gives each pod six tries.
TIMEOUT = 30
SURGING = policy("RemovePodsViolatingNodeTaints", moves={"surge": True})
# Each program says one of these when its --timeout has passed.
TIMED_OUT = "Timed out", "global timeout reached", "context deadline"


def measure():
    """Yields (name, figures) for each way to drain. Each gets a control plane of its own."""
    yield "reconciler drain", _upgrade(_ours)
    yield "kubectl drain", _upgrade(_kubectl)
    yield "kubectl drain and our controller", _upgrade(_kubectl, SURGING)


def _ours(sandbox):
    return [*RUN[:-1], "drain", f"--kubeconfig={sandbox.kubeconfig}"]


def _kubectl(sandbox):
    flags = f"--kubeconfig={sandbox.kubeconfig}", f"--cache-dir={sandbox.directory / 'kubectl'}"
    return [tool("kubectl"), *flags, "drain", "--ignore-daemonsets"]


def _upgrade(program, controller_policy=None):
    with ExitStack() as stack:
        sandbox = stack.enter_context(Sandbox())
        cluster = Cluster(sandbox)
        stack.callback(cluster.close)
        pool, drains = Pool(cluster), _Drains(program(sandbox), _kubectl(sandbox))
        if controller_policy:
            stack.enter_context(Subject(sandbox, None, controller_policy)).wait_log("Synced", timeout=60)
        outcome = pool.upgrade(drains.drain)
    guarded = [app.name for app in pool.apps if app.floor == app.replicas]
    unsurgeable = [app.name for app in pool.apps if app.stateful and app.replicas == 1]
    return {
        "pods": sum(app.replicas for app in pool.apps),
        "outages": outcome.outages.total(),
        "  of the lone StatefulSet": sum(outcome.outages[name] for name in unsurgeable),
        "  of lone replicas under a PDB": sum(outcome.outages[name] for name in guarded),
        "outage_seconds": float(outcome.seconds_down.total()),
        "budgets_broken": outcome.breaches.total(),
        "moves": outcome.moves.total(),
        "jobs_lost": int(not outcome.job_survived),
        "pending": len(outcome.pending),
        "left_on_drained_nodes": len(outcome.left_behind),
        "drains_that_hung": len(drains.hung),
        "seconds": outcome.seconds,
        "seconds_without_hangs": outcome.seconds - sum(drains.hung),
    }


class _Drains:
    """Runs a drain command. If it times out, the pods that are left are deleted in spite of their PDBs."""

    def __init__(self, command, kubectl):
        self._command, self._kubectl = command, kubectl
        self.hung = []  # The seconds that each drain took before it timed out.

    def drain(self, node):
        began = time.monotonic()
        done = _run(self._command, node)
        if done.returncode and any(words in done.stdout for words in TIMED_OUT):
            self.hung.append(time.monotonic() - began)
            done = _run([*self._kubectl, "--disable-eviction"], node)
        if done.returncode:
            raise SandboxError(f"The drain of {node} failed:\n{done.stdout[-3000:]}")


def _run(command, node):
    command = [*command, f"--timeout={TIMEOUT}s", node]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
