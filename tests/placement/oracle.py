"""Asks a real kube-scheduler on which nodes each pod fits, and how it scores them.

Each question starts a scheduler of its own, whose caches cannot lag behind the cluster.
"""

import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.wait import wait_until

SCHEDULER = "oracle"
SCORE = re.compile(
    r'"Plugin scored node for pod".* pod="[^/]+/(.+?)" plugin="(.+?)" node="(.+?)" score=(\d+)'
)
ATTEMPT = re.compile(r'"Attempting to schedule pod".* pod="[^/]+/(.+?)"')
TOTAL = re.compile(r'"Calculated node\'s final score for pod".* pod="[^/]+/(.+?)" node="(.+?)" score=(\d+)')
_EVERY_NODE = {
    "schedulerName": SCHEDULER,
    "percentageOfNodesToScore": 100,
    "plugins": {"postFilter": {"disabled": [{"name": "*"}]}},  # It preempts nothing.
}


def feasible_nodes(cluster, pods, directory, claims_of):
    """Create unbound pods, with their claims. Returns, by name, each as stored and its feasible nodes.

    Pinning a pod to one node would change what its spread constraints count, and a pod that binds changes
    the next one's answer. So an extender is shown every node that passed the filters, and refuses them all.
    """
    for pod in pods:
        stored = cluster.create(pod | {"spec": pod["spec"] | {"schedulerName": SCHEDULER}})
        for each in claims_of(stored):
            cluster.create(each)

    with _extender() as (url, shown):
        extender = {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True, "httpTimeout": "60s"}
        stored = _schedule(cluster, directory, [_EVERY_NODE], [extender])
    for pod in stored:
        assert pod["status"]["conditions"][0]["reason"] == "Unschedulable", pod["status"]
    return {pod["metadata"]["name"]: (pod, shown.get(pod["metadata"]["name"], set())) for pod in stored}


def scored_nodes(cluster, pods, directory, profiles):
    """Let one scheduler with these profiles bind the pods, each of which names its profile.

    In its order: each pod as bound, its weighted scores by plugin and node, and its totals by node.
    """
    cluster.create(*pods)
    stored = {pod["metadata"]["name"]: pod for pod in _schedule(cluster, directory, profiles)}
    log = (directory / "scheduler.log").read_text()
    found = {name: ({}, {}) for name in ATTEMPT.findall(log)}
    for name, plugin, node, score in SCORE.findall(log):
        found[name][0].setdefault(plugin, {})[node] = int(score)
    for name, node, score in TOTAL.findall(log):
        found[name][1][node] = int(score)
    return [(stored[name], *each) for name, each in found.items() if "nodeName" in stored[name]["spec"]]


@contextmanager
def running_scheduler(cluster, directory, profiles, extenders=()):
    """Run a second scheduler with these profiles, and yield a function that asserts that it is alive."""
    sandbox, log = cluster.sandbox, directory / "scheduler.log"
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(sandbox.kubeconfig), "qps": 2000, "burst": 4000},
        "leaderElection": {"leaderElect": False},
        "profiles": profiles,
        "extenders": extenders,
    }
    file = directory / "scheduler.json"
    file.write_text(json.dumps(config))
    log.unlink(missing_ok=True)
    flags = f"--config={file}", "--secure-port=0", "--vmodule=schedule_one=10"
    env = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    process = sandbox.spawn([sandbox.processes["kube-scheduler"].args[0], *flags], log, env)

    def check():
        assert process.poll() is None, log.read_text()

    try:
        yield check
    finally:
        process.kill()
        process.wait()


@contextmanager
def _extender():
    shown = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            shown[question["Pod"]["metadata"]["name"]] = set(question["NodeNames"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", shown
        finally:
            server.shutdown()


def _schedule(cluster, directory, profiles, extenders=()):
    """Run a scheduler until it has bound or refused each of its pods, and return them."""
    names = {each["schedulerName"] for each in profiles}
    with running_scheduler(cluster, directory, profiles, extenders) as check:

        def all_judged():
            check()
            stored = cluster.api.list("/api/v1/pods", fieldSelector="spec.schedulerName!=default-scheduler")
            stored = [pod for pod in stored if pod["spec"]["schedulerName"] in names]
            return all(pod["status"].get("conditions") for pod in stored) and stored

        return wait_until(all_judged, "the scheduler's verdicts", timeout=120, interval=0.3)
