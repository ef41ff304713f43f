"""An admission webhook for evictions, which the real API server calls on loopback."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.cluster import ignoring
from tests.support.wait import wait_until

PROBE = "webhook-probe"


@contextmanager
def eviction_webhook(cluster, answer, dry_runs=None):
    """`answer(name)` gives the code and the message that refuse a pod's eviction, or None to allow it.

    The list `dry_runs` gets, for each request, whether it was a dry run.
    """
    probed = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            if request["name"] == PROBE:
                probed.set()
            elif dry_runs is not None:
                dry_runs.append(request["dryRun"])
            refusal = None if request["name"] == PROBE else answer(request["name"])
            review["response"] = {"uid": request["uid"], "allowed": not refusal}
            if refusal:
                review["response"]["status"] = {"code": refusal[0], "message": refusal[1]}
            body = json.dumps(review).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def is_in_force():
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": PROBE}}
        with ignoring(404):
            cluster.api.create(f"/api/v1/namespaces/default/pods/{PROBE}/eviction", eviction)
        return probed.is_set()

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*cluster.sandbox.authority.issue("webhook"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            cluster.create(_configuration(server.server_port, cluster.sandbox.ca_file.read_bytes()))
            wait_until(is_in_force, "the webhook to be called")
            yield
        finally:
            server.shutdown()


def _configuration(port, authority):
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods/eviction"],
    }
    webhook = {
        "name": "evictions.example.com",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}",
            "caBundle": base64.b64encode(authority).decode(),
        },
        "rules": [rule],
        "failurePolicy": "Ignore",
        "sideEffects": "NoneOnDryRun",
        "admissionReviewVersions": ["v1"],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "evictions"},
        "webhooks": [webhook],
    }
