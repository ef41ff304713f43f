"""Judges moves from a watch of pods and nodes alone. It imports nothing of the product.

Every pod belongs to a Deployment, and carries that name in the label `app`. Nobody scales or rolls out a
Deployment, and nobody but the controller evicts a pod or causes one to be deleted or to turn unready.
"""

import threading
from collections import Counter, defaultdict

from tests.e2e.soak_judge import app_of, has_condition, is_ready

OURS = "reconciler.descheduler.io/"
AVOID = OURS + "avoid"
EVICT = "descheduler.alpha.kubernetes.io/evict"
COST = "controller.kubernetes.io/pod-deletion-cost"
HASH = "pod-template-hash"


def annotation(obj, key):
    return obj["metadata"].get("annotations", {}).get(key)


def is_leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_released(pod):
    return HASH not in pod["metadata"]["labels"]


def is_steered(node):
    return any(each["key"] == AVOID for each in node["spec"].get("taints", ()))


def owners_of(pod):
    return pod["metadata"].get("ownerReferences", [])


def keys_of_ours(obj):
    keys = [*obj["metadata"].get("labels", ()), *obj["metadata"].get("annotations", ())]
    keys += [each["key"] for each in obj["spec"].get("taints", ())]
    return [key for key in keys if key.startswith(OURS)]


class Judge:
    """Give each event to `note`, from any thread. `budgets` are PDBs with a number in `minAvailable`.

    `harms` lists what should never have happened. `counts` counts the steps, and `on_step` gets each as text.
    """

    def __init__(self, budgets=(), on_step=lambda text: None):
        self.harms, self.counts = [], Counter()
        self._floors = {
            each["spec"]["selector"]["matchLabels"]["app"]: each["spec"]["minAvailable"] for each in budgets
        }
        self._on_step, self._lock = on_step, threading.Lock()
        self._nodes, self._pods, self._as_created = {}, {}, {}
        # For each ReplicaSet, this has the pod of its latest release and the pods created since.
        self._in_move = defaultdict(set)

    def note(self, change, obj):
        uid = obj["metadata"]["uid"]
        with self._lock:
            objects = self._nodes if obj["kind"] == "Node" else self._pods
            before, objects[uid] = objects.get(uid), obj
            if change == "DELETED":
                del objects[uid]
            if before and change == "ADDED":
                self._harm(obj, "it was listed again, so the watch broke and may have missed a deletion")
            if obj["kind"] == "Node":
                if is_steered(obj) and not (before and is_steered(before)):
                    self._step("steers", obj)
            elif not before:
                self._created(obj)
            elif not is_leaving(before):
                self._changed(before, obj, gone=change == "DELETED" or is_leaving(obj))
            if change == "DELETED":
                self._as_created.pop(uid, None)

    def moves_in_flight(self):
        """The number of released pods and of nodes with our taint."""
        with self._lock:
            return sum(map(is_released, self._staying())) + sum(map(is_steered, self._nodes.values()))

    def versions(self):
        """The resourceVersion of each object, by UID."""
        with self._lock:
            objects = self._nodes | self._pods
            return {uid: each["metadata"]["resourceVersion"] for uid, each in objects.items()}

    def unsettled(self, sizes):
        """The apps that do not have exactly this many pods, all ready."""
        with self._lock:
            pods = Counter(map(app_of, self._pods.values()))
            return [app for app, size in sizes.items() if not size == pods[app] == self._ready(app)]

    def leftovers(self):
        """What a move has written, and is still on a node or on a pod that stays."""
        with self._lock:
            pods = self._staying()
            found = [(obj, key) for obj in (*self._nodes.values(), *pods) for key in keys_of_ours(obj)]
            for pod in pods:
                first = self._as_created[pod["metadata"]["uid"]]
                if pod["metadata"]["labels"].get(HASH) != first["metadata"]["labels"].get(HASH):
                    found.append((pod, f"a change to {HASH}"))
                if annotation(pod, COST) != annotation(first, COST):
                    found.append((pod, "a change to its deletion cost"))
                if owners_of(pod) != owners_of(first):
                    found.append((pod, "a change to its owners"))
            return [f"{obj['metadata']['name']}: {what}" for obj, what in found]

    def _created(self, pod):
        uid = pod["metadata"]["uid"]
        self._as_created[uid] = pod
        if moving := self._in_move[self._replica_set(pod)]:
            moving.add(uid)

    def _changed(self, before, pod, gone):
        uid, app = pod["metadata"]["uid"], app_of(pod)
        moving = self._in_move[self._replica_set(pod)]
        others = [each for each in self._staying() if each["metadata"]["uid"] in moving - {uid}]
        if is_released(pod) and not is_released(before):
            # The pods of an earlier move are ordinary siblings now, unless that move is still under way.
            if not any(map(is_released, others)):
                moving.clear()
            moving.add(uid)
            self._step("releases", pod)
        elif is_released(before) and not is_released(pod):
            self._step("put-backs", pod)
            if any(is_ready(each) and not is_released(each) for each in others):
                self._step("put-backs with a ready replacement", pod)

        if gone and has_condition(pod, reason="EvictionByEvictionAPI"):
            self._step("evictions", pod)
            if is_released(pod):
                self._step("evictions of released pods", pod)
            if annotation(pod, EVICT) == "false":
                self._harm(pod, "it opted out, and was evicted")
        elif gone:
            self._step("deletions", pod)
            if uid not in moving:
                self._harm(pod, "it was deleted, and is neither a released pod nor a replacement")

        if is_ready(before) and (gone or not is_ready(pod)):
            floor = max(1, self._floors.get(app, 0))
            if (ready := self._ready(app)) < floor:
                self._harm(pod, f"its loss left {app} with {ready} ready pods, and it needs {floor}")

    def _replica_set(self, pod):
        return owners_of(self._as_created[pod["metadata"]["uid"]])[0]["uid"]

    def _staying(self):
        return [pod for pod in self._pods.values() if not is_leaving(pod)]

    def _ready(self, app):
        return sum(app_of(pod) == app and is_ready(pod) for pod in self._pods.values())

    def _step(self, kind, obj):
        self.counts[kind] += 1
        self._on_step(f"{kind}: {obj['metadata']['name']}")

    def _harm(self, obj, what):
        self.harms.append(f"{obj['metadata']['name']}: {what}")
        self._on_step(f"HARM {self.harms[-1]}")
