import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reconciler.kube import credentials
from reconciler.kube.prometheus import Prometheus
from reconciler.kube.usage import RawSample, UsageError, node_usage, pod_usage
from reconciler.sandbox import free_port
from tests.support.tools import tool
from tests.support.wait import wait_until

METRICS = "/apis/metrics.k8s.io/v1beta1"
QUERY = "/api/v1/query"
EMPTY = {"status": "success", "data": {"resultType": "vector", "result": []}}


def test_usage_is_read_in_one_list(loop, client, proxy):
    usage = {"cpu": "5n", "memory": "1Ki"}
    node = {"metadata": {"name": "a"}, "timestamp": "1970-01-01T00:01:00Z", "usage": usage}
    node["window"] = "20.05s"
    proxy.serve(f"{METRICS}/nodes", {"items": [node, node | {"metadata": {"name": "b"}, "timestamp": None}]})
    assert loop.call(node_usage, client) == {"a": RawSample(60, usage, 20.05)}
    pod = {"metadata": {"namespace": "shop", "name": "web"}, "containers": [{"usage": usage}] * 2}
    proxy.serve(f"{METRICS}/namespaces/shop/pods", {"items": [pod]})
    assert loop.call(pod_usage, client, "shop") == {("shop", "web"): [usage, usage]}


def test_missing_usage_says_why(loop, client, proxy, account):
    with pytest.raises(UsageError, match="is metrics-server installed"):
        loop.call(node_usage, client)
    with pytest.raises(UsageError, match="add the RBAC rule"):
        loop.call(pod_usage, loop.connect(account.kubeconfig), None)
    proxy.serve(f"{METRICS}/nodes", {})
    with pytest.raises(UsageError, match="did not answer with a list"):
        loop.call(node_usage, client)


def test_a_real_prometheus_gives_shares_and_clear_errors(loop, client, sandbox, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    prometheus = loop.enter(Prometheus(client, f"http://{address}/", None))
    with pytest.raises(UsageError, match="cannot reach Prometheus"):
        loop.call(prometheus.query, "up")
    (tmp_path / "config").write_text("{}")
    options = {
        "web.listen-address": address,
        "config.file": tmp_path / "config",
        "storage.tsdb.path": tmp_path,
    }
    command = [tool("prometheus"), *(f"--{name}={value}" for name, value in options.items())]
    process = sandbox.spawn(command, tmp_path / "log")
    try:
        wait_until(lambda: "ready to receive web requests" in (tmp_path / "log").read_text())
        values = {"a": "0.29", "b": "1", "high": "1.5", "low": "-1", "nan": "NaN"}
        series = [
            f'label_replace(vector({value}), "instance", "{node}", "", "")' for node, value in values.items()
        ]
        shares = loop.call(prometheus.query, " or ".join([*series, "vector(0.5)"]))
        assert {node: share for node, (_, share) in shares.items()} == {"a": 0.29, "b": 1}
        long = f'label_replace(vector(0.5), "instance", "{"n" * 100_000}", "", "")'
        assert list(loop.call(prometheus.query, long)) == ["n" * 100_000]
        with pytest.raises(UsageError, match="not a scalar"):
            loop.call(prometheus.query, "1")
        with pytest.raises(UsageError, match="parse error"):
            loop.call(prometheus.query, "sum(")
    finally:
        process.kill()
        process.wait()


def test_prometheus_gets_the_secrets_token_or_the_pods_but_never_the_kubeconfigs(
    cluster, loop, client, proxy, tmp_path, monkeypatch
):
    def sent(secret=None):
        assert loop.call(loop.enter(Prometheus(client, proxy.url, secret)).query, "up") == {}
        return proxy.seen(path=QUERY)[-1].authorization

    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    proxy.serve(QUERY, EMPTY)
    with pytest.raises(UsageError, match="certificate verify failed"):
        sent()
    (tmp_path / "ca.crt").write_bytes(cluster.sandbox.ca_file.read_bytes())
    assert sent() is None
    (tmp_path / "token").write_text("of-the-pod\n")
    assert sent() == "Bearer of-the-pod"

    with pytest.raises(UsageError, match="Secret default/prom"):
        sent(("default", "prom"))
    metadata = {"namespace": "default", "name": "prom"}
    data = {"prometheusAuthToken": "of-the-secret\n"}
    cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
    assert sent(("default", "prom")) == "Bearer of-the-secret"
    proxy.serve(QUERY, EMPTY, code=302)
    with pytest.raises(UsageError, match="redirects"):
        sent()


def test_only_a_long_query_goes_by_post(loop, client):
    methods = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            methods.append(self.command)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(EMPTY | {"warnings": ["a store is down"]}).encode())

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        prometheus = loop.enter(Prometheus(client, f"http://127.0.0.1:{server.server_port}", None))
        assert [loop.call(prometheus.query, query) for query in ("up", "up or " * 999 + "up")] == [{}, {}]
        server.shutdown()
    assert (methods, prometheus.warnings) == (["GET", "POST"], ["a store is down"])
