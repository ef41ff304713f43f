"""Admission webhooks for nodes, pods and evictions, which the real API server calls on loopback."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from reconciler.sandbox.objects import node
from reconciler.testing.objects import pod
from tests.support.cluster import ignoring
from tests.support.wait import wait_until

PROBE = "webhook-probe"


def denial(message, code=403):
    return {"allowed": False, "status": {"code": code, "message": message}}


def mutation(*operations):
    patch = base64.b64encode(json.dumps(operations).encode()).decode()
    return {"allowed": True, "patchType": "JSONPatch", "patch": patch}


def eviction_webhook(cluster, answer, dry_runs=None):
    """`answer(name)` gives the code and the message that refuse a pod's eviction, or None to allow it.

    The list `dry_runs` gets, for each request, whether it was a dry run.
    """

    def respond(request):
        if dry_runs is not None:
            dry_runs.append(request["dryRun"])
        refusal = answer(request["name"])
        return denial(refusal[1], refusal[0]) if refusal else None

    def probe():
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": PROBE}}
        with ignoring(404):
            cluster.api.create(f"/api/v1/namespaces/default/pods/{PROBE}/eviction", eviction)

    rule = {"operations": ["CREATE"], "resources": ["pods/eviction"]}
    return _webhook(cluster, "Validating", "evictions", rule, respond, probe)


def pod_webhook(cluster, answer, kind="Validating"):
    """`answer(new, old)` gives a `denial`, a `mutation` or None. For a pod being created, `old` is None.

    The webhook fails open, after the default 10 s. Only one whose `kind` is "Mutating" may mutate.
    """

    def probe():
        cluster.api.create("/api/v1/namespaces/default/pods", pod(PROBE), dryRun="All")

    rule = {"operations": ["CREATE", "UPDATE"], "resources": ["pods"]}
    return _webhook(
        cluster, kind, "pods", rule, lambda each: answer(each["object"], each["oldObject"]), probe
    )


def node_webhook(cluster, answer):
    """`answer(new)` gives a `denial` of a node's creation or update, or None."""

    def probe():
        cluster.api.create("/api/v1/nodes", node(PROBE), dryRun="All")

    rule = {"operations": ["CREATE", "UPDATE"], "resources": ["nodes"]}
    return _webhook(cluster, "Validating", "nodes", rule, lambda each: answer(each["object"]), probe)


@contextmanager
def _webhook(cluster, kind, name, rule, respond, probe):
    """Serves `respond(request)`, from the time when the request that `probe` sends reaches it."""
    probed = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            response = probed.set() if request.get("name") == PROBE else respond(request)
            review["response"] = {"uid": request["uid"], **(response or {"allowed": True})}
            body = json.dumps(review).encode()
            with suppress(OSError):  # The API server may have stopped waiting.
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    def is_in_force():
        probe()
        return probed.is_set()

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*cluster.sandbox.authority.issue("webhook"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            authority = cluster.sandbox.ca_file.read_bytes()
            cluster.create(_configuration(kind, name, rule, server.server_port, authority))
            wait_until(is_in_force, "the webhook to be called")
            yield
        finally:
            server.shutdown()


def _configuration(kind, name, rule, port, authority):
    webhook = {
        "name": f"{name}.example.com",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}",
            "caBundle": base64.b64encode(authority).decode(),
        },
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], **rule}],
        "failurePolicy": "Ignore",
        "sideEffects": "NoneOnDryRun",
        "admissionReviewVersions": ["v1"],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": f"{kind}WebhookConfiguration",
        "metadata": {"name": name},
        "webhooks": [webhook],
    }
