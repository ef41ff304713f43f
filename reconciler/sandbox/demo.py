"""The demo's steps: taint and relabel nodes, move a lone replica, drain a node, and empty nodes."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import orjson
import yaml
from rich import box
from rich.console import Console
from rich.table import Table

from reconciler.model.nodes import CORDON
from reconciler.model.pods import PREFERRED
from reconciler.sandbox import objects
from reconciler.sandbox.binaries import EXAMPLE, control_plane
from reconciler.sandbox.control_plane import Sandbox
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.follower import Follower
from reconciler.sandbox.objects import Object
from reconciler.sandbox.processes import free_port, tail

DISKS = {"node-1": "hdd", "node-2": "hdd", "node-3": "ssd", "node-4": "ssd", "node-5": "ssd", "node-6": "ssd"}
# No node gets more than a quarter of a workload, so the maxUnavailable guard delays no eviction.
REPLICAS = {"web": 12, "api": 6, "cache": 8}
PATIENCE = 90
NODES_KEPT = 3


@dataclass
class _Pod:
    """The demo's record of one pod."""

    name: str
    app: str
    node: str = ""
    ready: bool = False
    ready_at: float | None = None
    left_at: float | None = None


def run(*, keep: bool) -> None:
    console = Console(highlight=False, markup=False)
    control_plane()  # A first run downloads it, with progress bars that a spinner would garble.
    with ExitStack() as stack:
        with console.status("Starting etcd, the API server, the scheduler and the controller manager"):
            began = time.monotonic()
            sandbox = stack.enter_context(Sandbox())
        console.print(
            f"A real control plane is up after {time.monotonic() - began:.1f} s. Kubelets are simulated."
        )
        demo = _Demo(sandbox, console)
        stack.callback(Follower(sandbox.api, "/api/v1/pods", demo.note).stop)
        demo.deploy()
        demo.taint()
        demo.relabel()
        console.print("Reaction: from sending the node's update to seeing the pod's deletion.\n")
        demo.move_lone_replica()
        demo.drain()
        demo.consolidate()
        if keep:
            demo.stay()


class _Demo:
    """The steps of the demo, and the controller that they show."""

    def __init__(self, sandbox: Sandbox, console: Console) -> None:
        self._sandbox = sandbox
        self._console = console
        self._pods: dict[str, _Pod] = {}
        self._log = sandbox.directory / "controller.log"
        self._status_port = free_port()
        self._replicas = dict(REPLICAS)
        self._policy_file = sandbox.directory / "policy.json"
        self._policy = yaml.safe_load((EXAMPLE / "policy.yaml").read_bytes())
        self._policy |= {"moves": {"steer": True, "surge": True}, "guards": {"settle": "1s"}}
        # The controller ignores cordons, or it would surge the lone replica before the drain could.
        configs = {each["name"]: each for each in self._policy["profiles"][0]["pluginConfig"]}
        configs["RemovePodsViolatingNodeTaints"]["args"] = {"excludedTaints": [CORDON.key]}
        self._write_policy()
        command = [
            *(sys.executable, "-m", "reconciler", "run"),
            f"--kubeconfig={sandbox.kubeconfig}",
            f"--policy-config-file={self._policy_file}",
            "--bind-address=127.0.0.1",
            "--secure-port=0",
            f"--status-port={self._status_port}",
            "--logging-format=json",
        ]
        # It is killed at the end, so its temporary files must go with the sandbox's.
        self._controller = sandbox.spawn(command, self._log, {**os.environ, "TMPDIR": str(sandbox.directory)})

    def note(self, change: str, obj: Object) -> None:
        metadata = obj["metadata"]
        app = metadata.get("labels", {}).get("app", "")
        pod = self._pods.setdefault(metadata["uid"], _Pod(metadata["name"], app))
        pod.node, pod.ready = obj["spec"].get("nodeName", ""), objects.is_ready(obj)
        if pod.ready and pod.ready_at is None:
            pod.ready_at = time.monotonic()
        if pod.left_at is None and (change == "DELETED" or "deletionTimestamp" in metadata):
            pod.left_at = time.monotonic()

    def deploy(self) -> None:
        for name, disk in DISKS.items():
            self._sandbox.api.add(objects.node(name, labels={"disk": disk}))
        for app, replicas in REPLICAS.items():
            affinity = objects.node_affinity("disk", "ssd") if app == "cache" else None
            self._sandbox.api.add(objects.deployment(app, replicas, affinity=affinity))
        self._wait("the workloads to start", self._all_ready)
        self._wait("the controller to sync", lambda: self._logged("Synced"))
        self._console.print("The controller is watching. The cache pods require a node with disk=ssd.")
        self._show_nodes("Disk", DISKS)

    def taint(self) -> None:
        self._console.print("$ kubectl taint node node-1 maintenance:NoSchedule", style="bold")
        victims = [pod for pod in self._running() if pod.node == "node-1"]
        self._change("node-1", {"spec": {"taints": [objects.taint("maintenance")]}}, victims)

    def relabel(self) -> None:
        self._console.print("$ kubectl label node node-3 disk=hdd --overwrite", style="bold")
        victims = [pod for pod in self._running() if pod.node == "node-3" and pod.app == "cache"]
        self._change("node-3", {"metadata": {"labels": {"disk": "hdd"}}}, victims)

    def move_lone_replica(self) -> None:
        api = self._sandbox.api
        api.add(objects.node("node-7"))
        term = {"matchExpressions": [{"key": "disk", "operator": "DoesNotExist"}]}
        drawn = {"nodeAffinity": {PREFERRED: [{"weight": 100, "preference": term}]}}
        api.add(objects.deployment("billing", 1, affinity=drawn))
        self._replicas["billing"] = 1
        self._wait("billing to start", self._all_ready)
        [old] = (pod for pod in self._running() if pod.app == "billing")
        self._console.print(f"billing has one replica, on {old.node}. The policy has moves.surge.")
        self._console.print(f"$ kubectl taint node {old.node} repair:NoSchedule", style="bold")
        sent = time.monotonic()
        api.patch(f"/api/v1/nodes/{old.node}", {"spec": {"taints": [objects.taint("repair")]}})
        self._wait("billing to move", lambda: old.left_at and self._all_ready())
        [new] = (pod for pod in self._running() if pod.app == "billing")
        assert new.ready_at and old.left_at
        steps = {new.ready_at: f"{new.name} is ready on {new.node}", old.left_at: f"{old.name} is evicted"}
        table = Table("After", "Step", box=box.SIMPLE_HEAD)
        for at, step in sorted(steps.items()):
            table.add_row(f"{(at - sent) * 1000:.0f} ms", step)
        self._console.print(table)
        self._show_downtime(old, new)

    def drain(self) -> None:
        api = self._sandbox.api
        api.add(objects.node("node-8", labels={"disk": "ssd"}))
        budget = api.add(
            {
                "apiVersion": "policy/v1",
                "kind": "PodDisruptionBudget",
                "metadata": {"name": "billing", "namespace": "default"},
                "spec": {"selector": {"matchLabels": {"app": "billing"}}, "minAvailable": 1},
            }
        )
        self._wait("the PDB's status", lambda: api.get(objects.path_of(budget))["status"]["currentHealthy"])
        [old] = (pod for pod in self._running() if pod.app == "billing")
        self._console.print(f"node-8 joins to replace {old.node}. billing gets a PDB with minAvailable: 1,")
        self._console.print("on which kubectl drain alone would hang.")
        self._console.print(f"$ reconciler drain {old.node}", style="bold")
        flags = f"--kubeconfig={self._sandbox.kubeconfig}", f"--timeout={PATIENCE}s"
        # It shares our output, so a terminal gets its live table.
        if code := subprocess.call([sys.executable, "-m", "reconciler", "drain", old.node, *flags]):
            raise SandboxError(f"reconciler drain exited with {code}.")
        self._wait("billing to move", lambda: old.left_at and self._all_ready())
        [new] = (pod for pod in self._running() if pod.app == "billing")
        self._console.print()
        self._show_downtime(old, new)

    def consolidate(self) -> None:
        self._console.print(f"The policy gains ConsolidateNodes, with minNodes: {NODES_KEPT}", style="bold")
        [profile], nodes = self._policy["profiles"], [*DISKS, "node-7", "node-8"]
        profile["pluginConfig"].append(
            {"name": "ConsolidateNodes", "args": {"minNodes": NODES_KEPT, "minNodeAge": "0s"}}
        )
        profile["plugins"]["balance"] = {"enabled": ["ConsolidateNodes"]}
        before = Counter(pod.node for pod in self._running())
        self._write_policy()

        def is_packed() -> bool:
            return self._all_ready() and len({pod.node for pod in self._running()}) <= NODES_KEPT

        self._wait("nodes to be emptied", is_packed)
        self._show_nodes("Pods before", {name: str(before[name]) for name in nodes})
        emptied = sorted(before.keys() - {pod.node for pod in self._running()})
        moves = [line for line in self._logged("Evicted pod") if line["strategy"] == "ConsolidateNodes"]
        self._console.print(
            f"  {len(moves)} evictions emptied {' and '.join(emptied)}, on the default scheduler."
        )

    def stay(self) -> None:
        # SIGINT is ignored by default if a script starts the demo in the background.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            self._console.print(
                f"\nStatus page: http://127.0.0.1:{self._status_port}/\n"
                f"Controller log: {self._log}\n"
                f"Try it yourself:\n  export KUBECONFIG={self._sandbox.kubeconfig}\n"
                f"  {sys.executable} -m reconciler explain default/{self._running()[0].name} \\\n"
                f"    --policy-config-file={self._policy_file}\n"
                "  kubectl taint node node-2 maintenance:NoSchedule\n"
                "Ctrl-C stops and removes everything.",
                soft_wrap=True,
            )
            self._controller.wait()
            raise self._failure("The controller exited")

    def _write_policy(self) -> None:
        draft = self._policy_file.with_suffix(".new")
        draft.write_bytes(orjson.dumps(self._policy, option=orjson.OPT_INDENT_2))
        draft.replace(self._policy_file)

    def _show_nodes(self, title: str, notes: Mapping[str, str]) -> None:
        table = Table("Node", title, *self._replicas, box=box.SIMPLE_HEAD)
        for name, note in notes.items():
            apps = [pod.app for pod in self._running() if pod.node == name]
            table.add_row(name, note, *("o" * apps.count(app) for app in self._replicas))
        self._console.print(table)

    def _show_downtime(self, old: _Pod, new: _Pod) -> None:
        assert new.ready_at and old.left_at
        down = max(0.0, new.ready_at - old.left_at)
        self._console.print(f"  {old.app} had no ready pod for {down * 1000:.0f} ms.\n")

    def _change(self, node: str, patch: Object, victims: list[_Pod]) -> None:
        known = set(self._pods)
        sent = time.monotonic()
        self._sandbox.api.patch(f"/api/v1/nodes/{node}", patch)
        self._wait("the evictions", lambda: all(pod.left_at for pod in victims))
        self._wait("the replacements", self._all_ready)
        replacements = [pod for uid, pod in dict(self._pods).items() if uid not in known]
        table = Table("Evicted", "Reaction", "Replacement", "Scheduled on", box=box.SIMPLE_HEAD)
        for left_at, pod in sorted(
            ((pod.left_at, pod) for pod in victims if pod.left_at), key=lambda p: p[0]
        ):
            # Replicas are interchangeable, so pair them with their workload's new pods in order.
            new = next(each for each in replacements if each.app == pod.app)
            replacements.remove(new)
            table.add_row(pod.name, f"{(left_at - sent) * 1000:.0f} ms", new.name, new.node)
        self._console.print(table)
        causes = {
            (line["strategy"], line["reason"]) for line in self._logged("Evicted pod") if line["node"] == node
        }
        for strategy, reason in sorted(causes):
            self._console.print(f"  {strategy}:\n  {reason}\n", style="dim")

    def _running(self) -> list[_Pod]:
        return [pod for pod in list(self._pods.values()) if pod.ready and pod.left_at is None]

    def _all_ready(self) -> bool:
        return len(self._running()) == sum(self._replicas.values())

    def _logged(self, message: str) -> list[Object]:
        whole_lines = self._log.read_bytes().split(b"\n")[:-1]
        lines = [orjson.loads(line) for line in whole_lines if line.startswith(b"{")]
        return [line for line in lines if line.get("msg") == message]

    def _wait(self, what: str, done: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not done():
            if self._controller.poll() is not None:
                raise self._failure("The controller exited")
            if time.monotonic() > deadline:
                raise self._failure(f"Waited {PATIENCE} s in vain for {what}")
            time.sleep(0.05)

    def _failure(self, problem: str) -> SandboxError:
        return SandboxError(f"{problem}. The controller's log ends:\n{tail(self._log)}")
