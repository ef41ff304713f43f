"""One test's view of the shared sandbox."""

import json
import time
from base64 import b64decode, b64encode
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection

from reconciler.kube.errors import ApiError
from reconciler.sandbox import Follower, objects, path_of
from reconciler.sandbox.objects import is_ready
from reconciler.testing import objects as testing_objects
from tests.support.wait import wait_until

# Owners come before what they would recreate.
SWEPT = (
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/statefulsets",
    "/apis/apps/v1/daemonsets",
    "/apis/batch/v1/cronjobs",
    "/apis/batch/v1/jobs",
    "/apis/apps/v1/replicasets",
    "/apis/policy/v1/poddisruptionbudgets",
    "/apis/reconciler.descheduler.io/v1alpha1/deschedulingpolicies",
    "/api/v1/resourcequotas",
    "/api/v1/pods",
    "/api/v1/nodes",
    "/apis/apps/v1/controllerrevisions",
    "/api/v1/persistentvolumeclaims",
    "/api/v1/persistentvolumes",
    "/apis/storage.k8s.io/v1/volumeattachments",
    "/apis/storage.k8s.io/v1/csinodes",
    "/apis/storage.k8s.io/v1/csidrivers",
    "/apis/storage.k8s.io/v1/storageclasses",
    "/apis/resource.k8s.io/v1/resourceclaimtemplates",
    "/apis/resource.k8s.io/v1/resourceclaims",
    "/apis/resource.k8s.io/v1/resourceslices",
    "/apis/resource.k8s.io/v1/deviceclasses",
    "/apis/resource.k8s.io/v1/devicetaintrules",
    "/apis/scheduling.k8s.io/v1/priorityclasses",
    "/apis/coordination.k8s.io/v1/leases",
    "/api/v1/configmaps",
    "/api/v1/events",
)
BUILT_IN = ("system-", "apiserver-", "kube-apiserver-", "extension-apiserver-")
CLEAN_ROUNDS = 4
AT_ONCE = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}


@contextmanager
def ignoring(*statuses):
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


def _stored_keys(etcd_url):
    start, end = (b64encode(each).decode() for each in (b"/registry/", b"/registry0"))
    with closing(HTTPConnection(etcd_url.removeprefix("http://"), timeout=30)) as etcd:
        etcd.request("POST", "/v3/kv/range", json.dumps({"key": start, "range_end": end, "keys_only": True}))
        return [b64decode(each["key"]).decode() for each in json.load(etcd.getresponse())["kvs"]]


@dataclass(frozen=True)
class Eviction:
    namespace: str
    name: str
    uid: str
    node: str
    labels: dict
    at: float  # time.monotonic() when the watch showed it


class Recorder:
    """Watches pods, and lists in order those that the eviction API removed."""

    def __init__(self, api):
        self._seen = {}
        self._follower = Follower(api, "/api/v1/pods", self._note)

    @property
    def evictions(self):
        return list(self._seen.values())

    @property
    def names(self):
        return [eviction.name for eviction in self.evictions]

    def wait(self, count=1, timeout=30):
        """Wait for at least `count` evictions, and return them all."""
        wait_until(lambda: len(self._seen) >= count, f"{count} evictions", timeout)
        return self.evictions

    def wait_for(self, *names, timeout=30):
        """Wait until these pods are evicted, and return all evictions."""
        wait_until(lambda: set(names) <= set(self.names), f"the eviction of {names}", timeout)
        return self.evictions

    def stop(self):
        self._follower.stop()

    def _note(self, change, pod):
        meta = pod["metadata"]
        leaving = change == "DELETED" or "deletionTimestamp" in meta
        reasons = [condition.get("reason") for condition in pod["status"].get("conditions", ())]
        if leaving and "EvictionByEvictionAPI" in reasons and meta["uid"] not in self._seen:
            node, labels = pod["spec"].get("nodeName"), meta.get("labels", {})
            eviction = Eviction(meta["namespace"], meta["name"], meta["uid"], node, labels, time.monotonic())
            self._seen[meta["uid"]] = eviction


class Cluster:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.api = sandbox.api
        self.kubeconfig = sandbox.kubeconfig
        self.recorder = Recorder(self.api)
        self._created = []

    def create(self, *objs):
        """Create objects of any kind, to be removed after the test. Returns the last as stored."""
        for obj in objs:
            if obj["kind"] == "Namespace":
                # Namespaces outlive a test, though their marks do not.
                with ignoring(409):
                    self.api.add(obj)
                stored = self.api.patch(path_of(obj), obj)
            else:
                stored = self.api.add(obj)
                self._created.append(path_of(stored))
        return stored

    def add_namespace(self, name, labels=None, annotations=None):
        return self.create(testing_objects.namespace(name, labels, annotations))

    def add_nodes(self, *names, **keywords):
        """`add_nodes("a", "b", zone="east")`, or `add_nodes(3)` for node-0 to node-2. Returns the names."""
        if isinstance(names[0], int):
            names = [f"node-{index}" for index in range(names[0])]
        self.create(*(objects.node(name, **keywords) for name in names))
        return list(names)

    def add_quota(self, pods):
        """Limit the default namespace's pods. Returns the quota, once it is in force."""
        metadata, spec = {"name": "pods", "namespace": "default"}, {"hard": {"pods": str(pods)}}
        quota = self.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec})
        wait_until(lambda: self.api.get(path_of(quota))["status"].get("used"), "the quota's status")
        return self.api.get(path_of(quota))

    def deploy(self, *objs):
        """Create pods, Deployments or StatefulSets, wait until all are ready, and return the pods."""
        self.create(*objs)
        return [pod for obj in objs for pod in self._wait_deployed(obj)]

    def deploy_as_scheduled(self, *pods):
        """Deploy pods on the nodes that they name, leaving no sign that they skipped the scheduler."""
        for each in self.deploy(*pods):
            self.api.patch(path_of(each), {"metadata": {"managedFields": [{}]}})

    def wait_ready(self, app, count, namespace="default"):
        """Wait until the app has exactly `count` pods, all ready, and return them."""

        def settled():
            pods = self.pods(app, namespace=namespace)
            return len(pods) == count and all(map(is_ready, pods)) and [pods]

        return wait_until(settled, f"{count} ready pods of {app}", timeout=60, interval=0.05)[0]

    def pods(self, app=None, *, node=None, namespace=None):
        """Pods that are not terminating, in every namespace unless one is named."""
        query = {"labelSelector": f"app={app}"} if app else {}
        query |= {"fieldSelector": f"spec.nodeName={node}"} if node else {}
        path = f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods"
        return [pod for pod in self.api.list(path, **query) if "deletionTimestamp" not in pod["metadata"]]

    def pod(self, name, namespace="default"):
        """The pod, or None if it is gone."""
        with ignoring(404):
            return self.api.get(f"/api/v1/namespaces/{namespace}/pods/{name}")

    def events(self, reason=None):
        events = self.api.list("/apis/events.k8s.io/v1/events")
        return [event for event in events if reason in (None, event.get("reason"))]

    def taint(self, node, *taints):
        """Set a node's taints, each as `key[=value][:effect]`. With none, clear them."""
        self.api.patch(f"/api/v1/nodes/{node}", {"spec": {"taints": list(map(objects.taint, taints))}})

    def label(self, target, labels):
        """Label a node (by name) or any object (as a dict). A value of None removes the label."""
        self._mark(target, {"labels": labels})

    def annotate(self, target, annotations):
        self._mark(target, {"annotations": annotations})

    def set_ready(self, node, ready):
        conditions = [{"type": "Ready", "status": str(ready)}]
        self.api.patch(f"/api/v1/nodes/{node}/status", {"status": {"conditions": conditions}})

    def close(self):
        self.recorder.stop()

    def reset(self):
        """Leave the sandbox as the test found it, but for empty namespaces."""
        self.close()
        if "kube-apiserver" not in self.sandbox.processes:
            self.sandbox.start_apiserver()
        swept = {path.rpartition("/")[2] for path in SWEPT}
        others = [path for path in reversed(self._created) if path.split("/")[-2] not in swept]
        wait_until(lambda: not [path for path in others if self._remove(path)], "the test's objects to go")
        rounds = []

        def is_empty():
            """A controller may still create pods for an owner that went, so one clean round is too few."""
            rounds.append(paths := self._occupied())
            for path in paths:
                self._sweep(path)
            return not any(rounds[-CLEAN_ROUNDS:])

        wait_until(is_empty, "an empty cluster", timeout=60, interval=0.05)
        for namespace in self.api.list("/api/v1/namespaces"):
            self._reset_namespace(namespace)

    def _wait_deployed(self, obj):
        name, namespace = obj["metadata"]["name"], obj["metadata"]["namespace"]
        if obj["kind"] != "Pod":
            return self.wait_ready(name, obj["spec"]["replicas"], namespace)
        return [wait_until(lambda: is_ready(pod := self.pod(name, namespace)) and pod, f"{name} to be ready")]

    def _mark(self, target, metadata):
        path = f"/api/v1/nodes/{target}" if isinstance(target, str) else path_of(target)
        self.api.patch(path, {"metadata": metadata})

    def _remove(self, path):
        """Delete an object, and say whether it was still there."""
        with ignoring(404):
            self.api.delete(path, AT_ONCE)
            return True

    def _occupied(self):
        """The swept kinds that have objects. One request to etcd costs far less than a list of each."""
        keys = (key.split("/")[2:] for key in _stored_keys(self.sandbox.etcd_url))
        # A custom resource's key begins with its group, and etcd knows nodes by their old name.
        found = {key[1] if "." in key[0] else key[0] for key in keys if not key[-1].startswith(BUILT_IN)}
        found |= {"nodes"} if "minions" in found else set()
        return [path for path in SWEPT if path.rpartition("/")[2] in found]

    def _sweep(self, path):
        """Delete a kind's objects."""
        found = []
        with ignoring(404):
            found = self.api.list(path)
        doomed = [obj for obj in found if not obj["metadata"]["name"].startswith(BUILT_IN)]
        for obj in doomed:
            with ignoring(404):
                if obj["metadata"].get("finalizers"):
                    self.api.patch(path_of(obj), {"metadata": {"finalizers": None}})
        if len(doomed) == len(found):
            for collection in {path_of(obj, collection=True) for obj in doomed}:
                self.api.delete(collection, AT_ONCE)
        else:
            for obj in doomed:
                self._remove(path_of(obj))

    def _reset_namespace(self, namespace):
        metadata = namespace["metadata"]
        if "deletionTimestamp" in metadata:
            self.api.replace(f"{path_of(namespace)}/finalize", namespace | {"spec": {"finalizers": []}})
        elif len(metadata["labels"]) > 1 or metadata.get("annotations"):
            self.api.patch(path_of(namespace), {"metadata": {"labels": None, "annotations": None}})
