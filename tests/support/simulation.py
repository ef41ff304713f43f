"""The engine on plain data, with a clock that the test moves."""

import copy
import json
from itertools import count

from reconciler.cluster.store import Store
from reconciler.engine import one_pass
from reconciler.engine.engine import Engine
from reconciler.engine.report import Report
from reconciler.model.durations import show_time
from reconciler.policy.load import load_policy
from reconciler.wire.intake import KINDS, Intake
from tests.support import objects

START = 1_900_000_000.0
SETTLE = 1.5  # Longer than any debounce.


def loaded(policy):
    return load_policy(json.dumps(policy).encode(), "policy").policy


def running(pod, age=3600, ready=True, phase="Running", **status):
    """Give a pod the status of one that started `age` seconds before START."""
    born = show_time(START - age)
    pod["metadata"]["creationTimestamp"] = born
    conditions = [{"type": "Ready", "status": str(ready), "lastTransitionTime": born}]
    pod["status"] = {"phase": phase, "startTime": born, "conditions": conditions, **status}
    return pod


def replicas(app, *nodes, age=3600, ready=True, labels=None, **template):
    """`app-0`, `app-1`... of one owner, one on each node named."""
    labels = {"app": app, **(labels or {})}
    pods = (
        objects.pod(f"{app}-{i}", node, owner=app, labels=labels, **template) for i, node in enumerate(nodes)
    )
    return [running(pod, age, ready) for pod in pods]


def budget(app, allowed, healthy=9, desired=1, **keywords):
    status = {"disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": desired}
    return objects.pdb(app, **keywords) | {"status": status}


class Journal(Report):
    def __init__(self):
        self.reviews, self.holds, self.done, self.failures, self.obstacles = [], [], [], [], []

    def held(self, held):
        self.holds.append((held.pod.name, held.hold.guard))

    def evicted(self, eviction):
        self.done.append(eviction.pod.name)

    def failed(self, eviction, why):
        self.failures.append(eviction.pod.name)

    def cannot_act(self, worker, why):
        self.obstacles.append(why)


class Watched(Engine):
    def begin(self, key, *args, **keywords):
        self.report.reviews.append((key[0].name, key[1]))
        return super().begin(key, *args, **keywords)


class Simulation:
    """With `accepting`, each eviction succeeds at once and its pod is deleted. Nothing replaces it."""

    def __init__(self, *objs, now=START):
        self.now = now
        self.objects = {}
        self.store = Store(lambda: self.now)
        self.intakes = {kind: Intake(self.store, kind) for kind in KINDS}
        self.journal = Journal()
        self.accepting = True
        self.evicted_at = {}
        self._uids = count()
        self.put(objects.namespace("default"), *objs)

    def start(self, policy, window=300, clock=None):
        self.engine = Watched(self.store, clock or (lambda: self.now), self.journal, window)
        self.engine.set_policy(loaded(policy) if isinstance(policy, dict) else policy)
        self.engine.listen()
        self.engine.start()
        return self.run()

    def plan(self, policy, guards=True):
        """The names that one pass evicts, in order, and the guard of each that it holds."""
        made = one_pass.plan(one_pass.planner(self.store, loaded(policy), lambda: self.now, guards))
        return [each.pod.name for each in made.evictions], {h.pod.name: h.hold.guard for h in made.held}

    def put(self, *objs):
        for obj in objs:
            if "uid" not in obj["metadata"]:
                obj["metadata"]["uid"] = f"{obj['metadata']['name']}/{next(self._uids)}"
            self.objects[obj["kind"], obj["metadata"]["name"]] = obj
            self.intakes[obj["kind"]].put(obj)

    def get(self, kind, name):
        return copy.deepcopy(self.objects[kind, name])

    def delete(self, kind, name):
        self.intakes[kind].remove(self.objects.pop((kind, name)))

    def relist(self, kind):
        intake = self.intakes[kind]
        intake.begin_list()
        for obj in self.objects.values():
            if obj["kind"] == kind:
                intake.put(obj)
        list(intake.end_list())

    def taint(self, name, *taints):
        node = self.get("Node", name)
        node["spec"]["taints"] = [objects.taint(text) for text in taints]
        self.put(node)

    def run(self, seconds=SETTLE):
        """Move the clock on, stopping wherever something is due."""
        end = self.now + seconds
        for _ in range(1_000_000):
            while self.engine.step():
                self._send()
            if self.engine.due > end:
                self.now = end
                return self
            self.now = max(self.now + 1e-6, self.engine.due)
        raise AssertionError("The engine never comes to rest")

    @property
    def evicted(self):
        return list(self.evicted_at)

    @property
    def held(self):
        return {held.pod.name: held.hold.guard for held in self.engine.findings}

    def _send(self):
        flights = self.engine.flights
        while self.accepting and flights.outbox:
            eviction = flights.outbox.popleft()
            assert flights.still_wanted(eviction)
            flights.accepted(eviction)
            self.evicted_at[eviction.pod.name] = self.now
            self.delete("Pod", eviction.pod.name)
