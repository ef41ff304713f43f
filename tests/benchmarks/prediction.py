"""The CPU time of one whole prediction, in this process, and the memory of the columns that it keeps."""

import gc
import random
import statistics
import time
import tracemalloc

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.store import Store
from reconciler.cluster.view import ClusterView
from reconciler.model.schedulers import DEFAULT_PROFILE
from reconciler.placement.prediction import Prediction
from reconciler.placement.sampling import ONE_SAMPLE
from reconciler.placement.search import Placement
from reconciler.sandbox import objects as sandbox_objects
from reconciler.sandbox.objects import ZONE
from reconciler.testing import objects
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import KINDS
from tests.support.objects import preferring

PODS_A_NODE, REPLICAS, TRIALS = 30, 10, 30
CHANGES = 20  # This many pods move between two predictions, and one node changes.
SIDECAR = "proxy:1"
SHUNNED = "DeletionCandidateOfClusterAutoscaler:PreferNoSchedule"
SIZES = [("8", "32Gi"), ("16", "64Gi"), ("15890m", "59Gi"), ("32", "128Gi")]


def _preferences(app):
    return {"affinity": preferring("zone-1", ZONE) | objects.preferably_apart(app)}


# Each shape has the fields of its pods, by their app's name.
SHAPES = {
    "ordinary": lambda app: {},
    "preferences": _preferences,
    "hard rules": lambda app: {
        "affinity": objects.anti_affinity(app),
        "topologySpreadConstraints": [objects.spread(app)],
    },
}


class _Cluster:
    """Nodes of four sizes in three zones, unevenly filled. One in twenty has a soft taint."""

    def __init__(self, size):
        self.chance, self.store = random.Random(0), Store(time.time)
        self.names = [f"node-{number}" for number in range(size)]
        self.view = ClusterView(Overlay(self.store))
        self._nodes, self._pods = Intake(self.store, KINDS["Node"]), Intake(self.store, KINDS["Pod"])
        self._images = {name: [SIDECAR, *(f"other-{index}:1" for index in range(20))] for name in self.names}
        self._apps = 0
        self.subjects = {
            shape: [self._app(fields) for _ in range(TRIALS)] for shape, fields in SHAPES.items()
        }
        while len(self.store.pods) < size * PODS_A_NODE:
            self._app(SHAPES["ordinary"], sizes=4)
        for number in range(size):
            self._put_node(number)
        self._uids = list(self.store.pods)[len(SHAPES) * TRIALS * REPLICAS :]

    def change(self):
        for uid in self.chance.sample(self._uids, CHANGES):
            self.store.pods.put(uid, self.store.pods[uid]._replace(node=self.chance.choice(self.names)))
        node = self.store.nodes[self.chance.choice(self.names)]
        self.store.nodes.put(node.name, node._replace(cordoned=not node.cordoned))

    def _app(self, fields, sizes=None):
        """Add a Deployment, and return one of its pods. By default no other has the same requests."""
        self._apps += 1
        app, step = f"app-{self._apps}", 40 * self.chance.randrange(sizes) if sizes else self._apps
        hosts = self.chance.sample(self.names, REPLICAS)
        requests = {"cpu": f"{50 + step}m", "memory": f"{128 + 4 * self.chance.randrange(200)}Mi"}
        [raw] = objects.replicas(app, hosts[0], labels={ZONE: "zone-0"}, **requests, **fields(app))
        raw["metadata"]["uid"] = app
        raw["spec"]["containers"][0]["image"] = f"{app}:1"
        raw["spec"]["containers"].append({"name": "proxy", "image": SIDECAR})
        self._pods.put(raw)
        first = self.store.pods[app]
        for index, host in enumerate(hosts):
            self._images[host].append(f"{app}:1")
            if index:
                self.store.pods.put(f"{app}-{index}", first._replace(uid=f"{app}-{index}", node=host))
        return first

    def _put_node(self, number):
        name, (cpu, memory) = self.names[number], self.chance.choice(SIZES)
        taints = [] if number % 20 else [SHUNNED]
        node = sandbox_objects.node(name, zone=f"zone-{number % 3}", cpu=cpu, memory=memory, taints=taints)
        node["metadata"] |= {"uid": name, "creationTimestamp": f"2025-01-01T00:{number % 60:02}:00Z"}
        node["status"]["images"] = [{"names": [each], "sizeBytes": 10**8} for each in self._images[name][:50]]
        self._nodes.put(node)


def measure(size):
    cluster = _Cluster(size)
    gc.collect()
    gc.freeze()  # The controller does the same once it has synced.
    placement, ordinary = Placement(cluster.view), cluster.subjects["ordinary"]
    figures = {"first_ms": _milliseconds(_predict, placement, ordinary[0])}
    for shape, pods in cluster.subjects.items():
        new, again = [], []
        for pod in pods:
            for times in (new, again):
                cluster.change()
                times.append(_milliseconds(_predict, placement, pod))
        figures |= {
            f"{shape}_median_ms": statistics.median(new),
            f"{shape}_worst_ms": max(new),
            f"{shape}_again_median_ms": statistics.median(again),
        }
    figures["among_28_median_ms"] = statistics.median(
        _milliseconds(_predict_among, placement, pod, {pod.node, *cluster.chance.sample(cluster.names, 27)})
        for pod in ordinary * 20
    )
    tracemalloc.start()
    placement = Placement(cluster.view)
    for pods in cluster.subjects.values():
        for pod in pods:
            _predict(placement, pod)
    gc.collect()
    figures["columns_mib"] = tracemalloc.get_traced_memory()[0] / 2**20
    tracemalloc.stop()
    gc.unfreeze()
    return figures


def _predict(placement, pod):
    pick = Prediction(placement, pod, DEFAULT_PROFILE).pick(_returns(pod))
    assert pick.node


def _predict_among(placement, pod, among):
    """Predict as ConsolidateNodes' search does."""
    scoring = Prediction(placement, pod, DEFAULT_PROFILE, among=among).late
    scoring.pick(_returns(pod), {pod.node}, [ONE_SAMPLE])


def _returns(pod):
    return lambda node: "its present node" if node.name == pod.node else None


def _milliseconds(work, *arguments):
    began = time.process_time()
    work(*arguments)
    return 1000 * (time.process_time() - began)
