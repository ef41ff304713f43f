"""Asks a real kube-scheduler on which nodes each pod fits.

Pinning a pod to one node would change what its spread constraints count, and a pod that binds changes the
next one's answer. So the scheduler gets an extender, which is shown every node that passed the filters, and
refuses them all. Each question starts a scheduler of its own, whose caches cannot lag behind the cluster.
"""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.wait import wait_until

SCHEDULER = "oracle"


def feasible_nodes(cluster, pods, directory, claims_of):
    """Create unbound pods, with their claims. Returns, by name, each as stored and its feasible nodes."""
    for pod in pods:
        stored = cluster.create(pod | {"spec": pod["spec"] | {"schedulerName": SCHEDULER}})
        for each in claims_of(stored):
            cluster.create(each)

    def all_refused():
        assert scheduler.poll() is None, (directory / "scheduler.log").read_text()
        stored = cluster.api.list("/api/v1/pods", fieldSelector=f"spec.schedulerName={SCHEDULER}")
        return all(pod["status"].get("conditions") for pod in stored) and stored

    with _extender() as (url, shown), _scheduler(cluster.sandbox, url, directory) as scheduler:
        stored = wait_until(all_refused, "the scheduler's verdicts", timeout=120, interval=0.3)
    for pod in stored:
        assert pod["status"]["conditions"][0]["reason"] == "Unschedulable", pod["status"]
    return {pod["metadata"]["name"]: (pod, shown.get(pod["metadata"]["name"], set())) for pod in stored}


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


@contextmanager
def _scheduler(sandbox, extender, directory):
    no_preemption = {"postFilter": {"disabled": [{"name": "*"}]}}
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(sandbox.kubeconfig), "qps": 2000, "burst": 4000},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": 100,
        "profiles": [{"schedulerName": SCHEDULER, "plugins": no_preemption}],
        "extenders": [
            {"urlPrefix": extender, "filterVerb": "filter", "nodeCacheCapable": True, "httpTimeout": "60s"}
        ],
    }
    file = directory / "scheduler.json"
    file.write_text(json.dumps(config))
    command = [sandbox.processes["kube-scheduler"].args[0], f"--config={file}", "--secure-port=0"]
    env = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    process = sandbox.spawn(command, directory / "scheduler.log", env)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
