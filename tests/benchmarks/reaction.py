"""From a node's update to its pod's deletion, in a small cluster with everything running and no proxy."""

import random
import statistics
import time
from contextlib import closing

from reconciler.sandbox import Sandbox, objects
from reconciler.testing.objects import pod
from tests.benchmarks.subject import BACK_TO_BACK, EVERY_5_MINUTES, Subject
from tests.benchmarks.world import policy
from tests.support.cluster import Cluster

TRIALS = 14
CHANGES = {
    "taint": lambda cluster, node: cluster.taint(node, "maintenance"),
    "label": lambda cluster, node: cluster.label(node, {"disk": "hdd"}),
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
            result, chance = {}, random.Random(0)
            for name, change in CHANGES.items():
                times = []
                for trial in range(TRIALS):
                    time.sleep(0.2 + 0.2 * chance.random())
                    sent = time.monotonic()
                    change(cluster, f"{name}-{trial}")
                    times.append((_evicted_at(cluster, subject, f"{name}-{trial}") - sent) * 1000)
                result |= {f"{name}_median_ms": statistics.median(times), f"{name}_worst_ms": max(times)}
            return result | {"peak_memory_mib": subject.memory_mib(peak=True)}


def _evicted_at(cluster, subject, name):
    def times():
        return [eviction.at for eviction in cluster.recorder.evictions if eviction.name == name]

    return subject.until(times, f"the eviction of {name}")[0]
