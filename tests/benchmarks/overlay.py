"""Changes to the world that only the proxy's client is told of, and their undoing."""

import itertools
import random
from itertools import islice

from tests.benchmarks import templates
from tests.benchmarks.world import SLOTS

_BATCH = 100


class Overlay:
    def __init__(self, rig):
        self.world, self._proxy = rig.world, rig.proxy
        self.sent = 0
        self._chance = random.Random(0)
        self._counter = itertools.count(1_000_000)
        self._generations = {}
        self._missing = set()
        self._extra_pods = {}
        self._changed_nodes = set()

    def pod(self, place):
        return self.world.pod(*place, self._generations.get(place))

    def some_place(self):
        """An occupied place that neither the trials nor the rig's own churn touch."""
        while True:
            place = self._chance.choice(self.world.other_nodes), self._chance.randrange(1, SLOTS)
            if place not in self._missing:
                return place

    def send(self, resource, events):
        events = iter(events)
        while batch := list(islice(events, _BATCH)):
            self._proxy.inject(resource, batch)
            self.sent += len(batch) if resource == "pods" else 0

    def touch(self, place):
        return [("MODIFIED", templates.touched(self.pod(place), next(self._counter)))]

    def remove(self, place):
        self._missing.add(place)
        return [("DELETED", self.pod(place))]

    def replace(self, place):
        return self.remove(place) + self._refill(place)

    def add_pods(self, pods):
        self._extra_pods |= {pod["metadata"]["name"]: pod for pod in pods}
        self.send("pods", (("ADDED", pod) for pod in pods))

    def gone(self, pods):
        """Those of the added pods that have been evicted."""
        return [pod for pod in pods if pod["metadata"]["name"] not in self._extra_pods]

    def remove_pods(self, namespace):
        pods = [pod for pod in list(self._extra_pods.values()) if pod["metadata"]["namespace"] == namespace]
        for pod in pods:
            self._extra_pods.pop(pod["metadata"]["name"], None)
        self.send("pods", (("DELETED", pod) for pod in pods))

    def change_nodes(self, numbers, change):
        """`change(number, node)` edits each node in place. A number past the world's size is a new node."""

        def event(number):
            node = self.world.node(number)
            change(number, node)
            is_new = number >= self.world.size and number not in self._changed_nodes
            self._changed_nodes.add(number)
            return "ADDED" if is_new else "MODIFIED", node

        self.send("nodes", map(event, numbers))

    def evict(self, namespace, name, uid):
        """For Proxy.absorb: forget the pod, and return it. Probe pods are really evicted."""
        if name.startswith("probe-"):
            return None
        if place := self.world.place_of(name):
            [(_, pod)] = self.remove(place)
        else:
            pod = self._extra_pods.pop(name, None) or templates.pod(name, namespace, name, "")
        pod["metadata"]["uid"] = uid
        return pod

    def undo(self):
        extra, self._extra_pods = self._extra_pods, {}
        self.send("pods", (("DELETED", pod) for pod in extra.values()))
        nodes, self._changed_nodes = sorted(self._changed_nodes), set()
        size = self.world.size
        self.send(
            "nodes", (("MODIFIED" if each < size else "DELETED", self.world.node(each)) for each in nodes)
        )
        self._proxy.nodes.clear()
        self.send("pods", (event for place in list(self._missing) for event in self._refill(place)))

    def forget(self):
        """After a relist, the client knows the real world again."""
        self._generations.clear()

    def _refill(self, place):
        self._missing.discard(place)
        self._generations[place] = next(self._counter)
        return [("ADDED", self.pod(place))]
