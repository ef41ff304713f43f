"""From a node's update to its pod's deletion, in a small cluster with everything running and no proxy."""

import json
import random
import ssl
import statistics
import time
from contextlib import closing
from http.client import HTTPSConnection
from urllib.parse import urlsplit

from reconciler.sandbox import Sandbox, objects
from reconciler.testing.objects import pod
from tests.benchmarks.subject import BACK_TO_BACK, EVERY_5_MINUTES, Subject
from tests.benchmarks.world import policy
from tests.support.cluster import Cluster

TRIALS = 14
CHANGES = {
    "taint": {"spec": {"taints": [objects.taint("maintenance")]}},
    "label": {"metadata": {"labels": {"disk": "hdd"}}},
}


def measure(peer):
    with Sandbox() as sandbox, closing(Cluster(sandbox)) as cluster:
        nodes = [f"{change}-{trial}" for change in CHANGES for trial in range(TRIALS)]
        cluster.add_nodes("spare", "first", *nodes, labels={"disk": "ssd"})
        affinity = objects.node_affinity("disk", "ssd")
        cluster.deploy(*(pod(node, node, affinity=affinity) for node in ("first", *nodes)))
        cluster.taint("first", "maintenance")
        with Subject(sandbox, peer, policy(), BACK_TO_BACK if peer else EVERY_5_MINUTES) as subject:
            _evicted_at(cluster, subject, "first")
            result, chance, patch = {}, random.Random(0), node_patcher(sandbox)
            for name, change in CHANGES.items():
                times = []
                for trial in range(TRIALS):
                    time.sleep(0.2 + 0.2 * chance.random())
                    sent = time.monotonic()
                    patch(f"{name}-{trial}", change)
                    times.append((_evicted_at(cluster, subject, f"{name}-{trial}") - sent) * 1000)
                result |= {f"{name}_median_ms": statistics.median(times), f"{name}_worst_ms": max(times)}
            return result | {"peak_memory_mib": subject.memory_mib(peak=True)}


def node_patcher(sandbox):
    """It uses one open connection, since the time that the sandbox's client takes would count as ours."""
    tls = ssl.create_default_context(cafile=sandbox.ca_file)
    connection = HTTPSConnection(urlsplit(sandbox.url).netloc, context=tls)
    connection.connect()
    headers = {"Authorization": f"Bearer {sandbox.token}", "Content-Type": "application/merge-patch+json"}

    def patch(node, body):
        connection.request("PATCH", f"/api/v1/nodes/{node}", json.dumps(body).encode(), headers)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        response.read()

    return patch


def _evicted_at(cluster, subject, name):
    def times():
        return [eviction.at for eviction in cluster.recorder.evictions if eviction.name == name]

    return subject.until(times, f"the eviction of {name}")[0]
