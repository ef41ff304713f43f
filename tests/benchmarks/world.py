"""The benchmark's cluster, computed from its size. At rest it breaks no rule of the policy.

Each node has 30 slots. The pods in one slot of ten nodes are a workload, and the 30 workloads of
a block are a namespace. A pod is known by its place: (node number, slot).
"""

import random
from collections import Counter

from tests.benchmarks import templates
from tests.support import objects

SLOTS = 30
REPLICAS = 10
ZONES = 3
TRIALS = 10
PROBES = 120


def policy(evictor=None, utilization=None, **top_level):
    """The default policy of upstream's Helm chart."""
    resources = ("cpu", "memory", "pods")
    thresholds = {
        "thresholds": dict.fromkeys(resources, 20),
        "targetThresholds": dict.fromkeys(resources, 50),
    }
    protections = {"defaultDisabled": ["PodsWithLocalStorage"], "extraEnabled": ["PodsWithPVC"]}
    return objects.policy(
        {
            "RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 100, "includingInitContainers": True},
            "RemovePodsViolatingNodeTaints": {},
            "RemovePodsViolatingNodeAffinity": {
                "nodeAffinityType": ["requiredDuringSchedulingIgnoredDuringExecution"]
            },
            "RemovePodsViolatingInterPodAntiAffinity": {},
            "RemoveDuplicates": {},
            "RemovePodsViolatingTopologySpreadConstraint": {},
            "LowNodeUtilization": utilization or thresholds,
        },
        evictor={"podProtections": protections, **(evictor or {})},
        **top_level,
    )


class World:
    def __init__(self, size):
        self.size = size
        # No two trial nodes share a workload, so no trial is held because of an earlier one.
        self.trial_nodes = range(0, size, REPLICAS)[:TRIALS]
        self.other_nodes = [number for number in range(size) if number not in self.trial_nodes]
        self.probe_nodes = self.other_nodes[:PROBES]
        self.generations = Counter()  # How often a place's pod was replaced in etcd.
        self._blocks = [self._scatter(slot) for slot in range(SLOTS)]

    def node(self, number):
        return templates.node(node_name(number), f"zone-{number % ZONES}")

    def pod(self, number, slot, generation=None):
        block = self._blocks[slot][number]
        app = f"app-{block}-{slot}"
        rules = {}
        if slot % 10 < 2:
            rules["topologySpreadConstraints"] = [objects.spread(app)]
        elif slot % 10 == 2:
            rules["affinity"] = objects.anti_affinity(app)
        elif slot % 10 < 5:
            rules["affinity"] = objects.node_affinity("pool", "general")
        return templates.pod(
            f"pod-{number}-{slot}",
            f"team-{block}",
            app,
            node_name(number),
            generation=self.generations[number, slot] if generation is None else generation,
            cpu=self.cpu(number, slot),
            **rules,
        )

    def cpu(self, number, slot):
        return 50 + 10 * ((self._blocks[slot][number] * SLOTS + slot) % 11)

    def probe(self, number):
        """A pod that is a workload of its own, and alone on its node in minding the probe taint."""
        name = f"probe-{number}"
        return templates.pod(name, "default", name, node_name(number), tolerant=False)

    def places(self):
        return ((number, slot) for number in range(self.size) for slot in range(SLOTS))

    def everything(self):
        for block in range(self.size // REPLICAS):
            namespace = objects.namespace(f"team-{block}")
            namespace["metadata"] |= {"uid": templates.uid(block), "creationTimestamp": templates.CREATED}
            yield namespace | {"status": {"phase": "Active"}}
        yield from map(self.node, range(self.size))
        yield from (self.pod(*place) for place in self.places())

    def _scatter(self, slot):
        """Each node's block in this slot. Nodes swap within a zone, so a block stays spread 4, 3, 3."""
        blocks = [number // REPLICAS for number in range(self.size)]
        chance = random.Random(slot)
        for zone in range(ZONES):
            numbers = [number for number in self.other_nodes if number % ZONES == zone]
            for number, other in zip(numbers, chance.sample(numbers, len(numbers)), strict=True):
                blocks[number] = other // REPLICAS
        return blocks


def node_name(number):
    return f"node-{number}"


def place_of(pod_name):
    """The place of one of the world's pods, or None for any other pod."""
    kind, *numbers = pod_name.split("-")
    return tuple(map(int, numbers)) if kind == "pod" else None
