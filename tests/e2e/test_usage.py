"""LowNodeUtilization on real usage. Requests are tiny throughout, so only usage can explain a move."""

import json
import sys
import threading
import time
from datetime import UTC, datetime
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reconciler.sandbox import free_port
from reconciler.testing.objects import pod, policy
from tests.support.cluster import AT_ONCE
from tests.support.commands import json_of
from tests.support.gauges import wait_holds, wait_metric
from tests.support.proxy import Proxy
from tests.support.scene import lingering_pod
from tests.support.tools import tool
from tests.support.wait import wait_until

METRICS = "/apis/metrics.k8s.io/v1beta1"
LEFT_OUT = "Leaving out nodes with no recent usage sample"
QUERIES = []  # Those that reached Prometheus.
TOKEN = "token-of-the-secret"
HASTE = """
import runpy
from reconciler.controller import usage
usage.POLL_SECONDS = 0.5
runpy.run_module("reconciler", run_name="__main__")
"""
POLLING_OFTEN = (sys.executable, "-c", HASTE, "run")


@pytest.fixture
def pods(cluster):
    cluster.add_nodes("hot", "cold", "stale", "silent")
    for name in ("hot", "stale", "silent"):  # With tiny requests, the scheduler would pick any node.
        cluster.taint(name, "busy:PreferNoSchedule")
    names = ["hot-1", "hot-2", "hot-3", "stale-1", "silent-1"]
    cluster.deploy(*(pod(name, name.partition("-")[0]) for name in names))
    return names


def low(resource, utilization, provider):
    args = {"thresholds": {resource: 20}, "targetThresholds": {resource: 50}}
    rule = {"LowNodeUtilization": args | {"metricsUtilization": utilization}}
    return policy(rule, metricsProviders=[provider], guards={"settle": False})


def test_metrics_server_samples_move_pods_and_a_node_without_a_fresh_one_is_left_out(
    cluster, controller, pods
):
    samples = {"hot": ("6500m", 0), "cold": ("500000000n", 0), "stale": ("5", 600)}  # Usage, and its age.

    def nodes(_):
        items = [
            {
                "metadata": {"name": name},
                "timestamp": datetime.fromtimestamp(time.time() - age, UTC).isoformat(),
                "usage": {"cpu": cpu, "memory": "1Gi"},
            }
            for name, (cpu, age) in samples.items()
        ]
        return {"items": items}

    containers = [{"usage": {"cpu": "750m", "memory": "1Mi"}}] * 2
    items = [{"metadata": {"namespace": "default", "name": name}, "containers": containers} for name in pods]
    source = {"source": "KubernetesMetrics"}
    with Proxy(cluster.sandbox) as proxy:
        proxy.serve(f"{METRICS}/nodes", nodes)
        proxy.serve(f"{METRICS}/pods", {"items": items})
        process = controller(low("cpu", source, source), kubeconfig=proxy.kubeconfig, program=POLLING_OFTEN)
        assert process.wait_log(LEFT_OUT)["nodes"] == ["silent", "stale"]
        assert {each.name for each in cluster.recorder.wait(2)} == {"hot-1", "hot-2"}

        # The hot node's figure stays as it was, as a lagging one would: that must not cost it more pods.
        samples["stale"] = ("5", 0)
        process.wait_log("Evicted pod", pod="stale-1", timeout=60)
        wait_holds(process, usage=1)
        wait_metric(process, "descheduler_nodes_without_usage", 1)
        assert len(process.logs("Evicted pod")) == 3
        assert len(process.logs(LEFT_OUT)) == 1
        paths = {request.path for request in proxy.requests if request.path.startswith(METRICS)}
        assert paths == {f"{METRICS}/nodes", f"{METRICS}/pods"}


@pytest.fixture
def prometheus(sandbox, tmp_path):
    """The port of a real Prometheus that records samples for `hot` and `cold` only."""
    port, rules, config = free_port(), tmp_path / "rules", tmp_path / "config"
    records = [
        {"record": "busy", "expr": f"vector({share})", "labels": {"instance": node}}
        for node, share in (("hot", 0.9), ("cold", 0.05))
    ]
    rules.write_text(json.dumps({"groups": [{"name": "usage", "interval": "100ms", "rules": records}]}))
    config.write_text(json.dumps({"rule_files": [str(rules)]}))
    flags = [f"--web.listen-address=127.0.0.1:{port}", f"--storage.tsdb.path={tmp_path / 'data'}"]
    process = sandbox.spawn([tool("prometheus"), *flags, f"--config.file={config}"], tmp_path / "log")
    wait_until(lambda: "ready to receive web requests" in (tmp_path / "log").read_text())
    yield port
    process.kill()
    process.wait()


@pytest.fixture
def guarded_url(prometheus):
    """Prometheus checks no bearer token itself, so this stands in front, as kube-rbac-proxy would."""

    class Gate(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = 401, b"Unauthorized"
            if self.headers["Authorization"] == f"Bearer {TOKEN}":
                QUERIES.append(self.path)
                connection = HTTPConnection("127.0.0.1", prometheus, timeout=30)
                connection.request("GET", self.path)
                reply = connection.getresponse()
                status, body = reply.status, reply.read()
                connection.close()
                body = json.dumps(json.loads(body) | {"warnings": ["a store is down"]}).encode()
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Gate) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_prometheus_query_moves_one_pod_once_the_secret_holds_the_right_token(
    cluster, controller, pods, guarded_url
):
    reference = {"namespace": "default", "name": "prometheus"}
    wrong = {"stringData": {"prometheusAuthToken": "an-old-token"}}
    cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": reference, **wrong})
    provider = {"url": guarded_url, "authToken": {"secretReference": reference}}
    source = {"source": "Prometheus"}
    query = source | {"prometheus": {"query": "busy"}}
    rules = low("MetricResource", query, source | {"prometheus": provider})
    process = controller(rules, "--descheduling-interval=1s", program=POLLING_OFTEN)
    assert "401" in process.wait_log("Cannot read usage")["error"]
    wait_metric(process, "descheduler_nodes_without_usage", 4)

    right = {"stringData": {"prometheusAuthToken": TOKEN}}
    cluster.api.patch("/api/v1/namespaces/default/secrets/prometheus", right)
    line = process.wait_log("Evicted pod", timeout=60)
    assert (line["node"], line["destination"]) == ("hot", "cold")
    assert "90%" in line["reason"]
    wait_metric(process, "descheduler_nodes_without_usage", 2)
    # The interval ends, but the reading is frozen.
    asked = len(QUERIES)
    wait_until(lambda: len(QUERIES) > asked + 5)
    wait_holds(process, usage=1)
    assert len(process.logs("Evicted pod")) == 1
    assert [line["warnings"] for line in process.logs("Prometheus warns of the query's result")] == [
        ["a store is down"]
    ]
    assert TOKEN not in process.output
    assert "an-old-token" not in process.output


class Passes:
    """Single passes against a cluster whose node `hot` has only pods that exit when the test says so."""

    def __init__(self, cluster, controller, proxy, rules):
        self._cluster, self._controller, self._proxy, self._rules = cluster, controller, proxy, rules
        cluster.add_nodes("hot", "cold")
        cluster.taint("hot", "busy:PreferNoSchedule")
        cluster.deploy(*(lingering_pod(f"hot-{index}", "hot") for index in range(4)))

    def evictions(self):
        self.last = self._controller(self._rules, "--once", kubeconfig=self._proxy.kubeconfig)
        assert self.last.wait() == 0
        return len(self.last.logs("Evicted pod"))

    def let_victims_exit(self):
        for name in self._cluster.recorder.names:
            self._cluster.api.delete(f"/api/v1/namespaces/default/pods/{name}", AT_ONCE)


def test_a_frozen_value_costs_no_pod_in_the_next_pass_and_a_changed_one_does(
    proxy, cluster, controller, tmp_path
):
    shares = {"hot": "0.9", "cold": "0.05"}

    class Prometheus(BaseHTTPRequestHandler):
        def do_GET(self):
            result = [{"metric": {"instance": node}, "value": [time.time(), shares[node]]} for node in shares]
            reply = {"status": "success", "data": {"resultType": "vector", "result": result}}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    def planned():
        saved, flag = tmp_path / "saved.json", f"--policy-config-file={passes.last.policy_file}"
        live = json_of("plan", flag, f"--kubeconfig={cluster.kubeconfig}", f"--save-snapshot={saved}")
        assert json_of("plan", flag, f"--snapshot={saved}") == live
        return len(live["evictions"])

    with ThreadingHTTPServer(("127.0.0.1", 0), Prometheus) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        source = {"source": "Prometheus"}
        provider = source | {"prometheus": {"url": f"http://127.0.0.1:{server.server_port}"}}
        rules = low("MetricResource", source | {"prometheus": {"query": "busy"}}, provider)
        passes = Passes(cluster, controller, proxy, rules)
        assert passes.evictions() == 1
        writes = [each for each in proxy.requests if each.method == "POST"]
        eviction = next(each for each in writes if each.resource == "eviction")
        assert any("ledger.json" in each.body.get("data", {}) for each in writes if each.at < eviction.at)

        passes.let_victims_exit()
        assert (passes.evictions(), passes.evictions(), planned()) == (0, 0, 0)
        shares["hot"] = "0.8"
        assert (planned(), passes.evictions()) == (1, 1)
        server.shutdown()


def test_a_metrics_server_sample_from_before_the_exit_costs_no_pod_in_the_next_pass(
    proxy, cluster, controller
):
    window = ["1s"]

    def nodes(_):
        stamp = {"timestamp": datetime.now(UTC).isoformat(), "window": window[0]}
        used = {"hot": {"cpu": "5", "memory": "1Gi"}, "cold": {"cpu": "0", "memory": "1Gi"}}
        return {"items": [{"metadata": {"name": name}, "usage": used[name], **stamp} for name in used]}

    containers = [{"usage": {"cpu": "1500m", "memory": "1Mi"}}]
    names = [{"namespace": "default", "name": f"hot-{index}"} for index in range(4)]
    proxy.serve(f"{METRICS}/nodes", nodes)
    proxy.serve(
        f"{METRICS}/pods", {"items": [{"metadata": each, "containers": containers} for each in names]}
    )
    source = {"source": "KubernetesMetrics"}
    passes = Passes(cluster, controller, proxy, low("cpu", source, source))
    assert (passes.evictions(), passes.evictions()) == (1, 0)

    passes.let_victims_exit()
    window[0] = "10m"
    assert (passes.evictions(), passes.evictions()) == (0, 0)
    window[0] = "1ms"
    assert passes.evictions() == 1
