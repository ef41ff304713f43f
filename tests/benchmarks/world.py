"""The benchmark's cluster, computed from its size. At rest it breaks no rule of the policy.

Each node has 30 slots. The pods in one slot of ten nodes are a workload, or ten Jobs, and the 30 slots of
a block are a namespace. A pod is known by its place: (node number, slot).
"""

import random
import re
from collections import Counter, defaultdict
from functools import cached_property

from reconciler.model.pods import REQUIRED
from reconciler.sandbox.objects import HOSTNAME, ZONE, node_affinity
from reconciler.testing import objects
from tests.benchmarks import templates

SLOTS = 30
REPLICAS = 10
ZONES = 3
TRIALS = 10
UNRELATED = 24
PROBES = 120
KINDS = ["Deployment"] * 5 + ["StatefulSet"] * 2 + ["Job"] + ["Deployment"] * 2  # By the slot's last digit.
COMPONENT, NAME = "app.kubernetes.io/component", "app.kubernetes.io/name"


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
        # Each turn's probes are new workloads, or one would count as an earlier one's replacement.
        self.probe_turn = 0
        self.generations = Counter()  # How often a place's pod was replaced in etcd.
        self._blocks = [self._scatter(slot) for slot in range(SLOTS)]
        self._members = [defaultdict(list) for _ in range(SLOTS)]  # By slot and block: the nodes.
        for number, slot in self.places():
            self._members[slot][self._blocks[slot][number]].append(number)

    @cached_property
    def unrelated_nodes(self):
        """The trial nodes, and in a large world more nodes, of which no two share a workload."""
        numbers, taken = [], set()
        for number in (*self.trial_nodes, *self.other_nodes[PROBES:]):
            blocks = {(slot, self._blocks[slot][number]) for slot in range(SLOTS)}
            if len(numbers) < UNRELATED and taken.isdisjoint(blocks):
                numbers.append(number)
                taken |= blocks
        return numbers

    def node(self, number):
        return templates.node(node_name(number), f"zone-{number % ZONES}")

    def pod(self, number, slot, generation=None):
        block, kind = self._blocks[slot][number], KINDS[slot % 10]
        app = f"job-{number}-{slot}" if kind == "Job" else f"app-{block}-{slot}"
        chart = {COMPONENT: "server", NAME: app}
        rules = {}
        if slot % 10 in (0, 5):
            rules["topologySpreadConstraints"] = [
                objects.spread(app) | {"labelSelector": {"matchLabels": chart}}
            ]
        elif slot % 10 == 2:
            term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": chart}}
            rules["affinity"] = {"podAntiAffinity": {REQUIRED: [term]}}
        elif slot % 10 in (3, 4):
            rules["affinity"] = node_affinity("pool", "general")
        ordinal = self._members[slot][block].index(number)
        name = {"Deployment": f"{app}-{templates.REVISION}-{ordinal:05}", "Job": f"{app}-00000"}.get(
            kind, f"{app}-{ordinal}"
        )
        pod = templates.pod(
            name,
            f"team-{block}",
            app,
            node_name(number),
            generation=self.generations[number, slot] if generation is None else generation,
            cpu=self.cpu(number, slot),
            **rules,
        )
        pod["metadata"]["labels"] |= chart | {ZONE: f"zone-{number % ZONES}"}
        return templates.born(templates.owned_by(kind, pod), number * SLOTS + slot)

    def place_of(self, name):
        """The place of one of the world's pods, or None for any other pod."""
        if parts := re.fullmatch(r"job-(\d+)-(\d+)-0+", name):
            return int(parts[1]), int(parts[2])
        if parts := re.fullmatch(r"app-(\d+)-(\d+)-(?:\w+-)?(\d+)", name):
            block, slot, ordinal = map(int, parts.groups())
            return self._members[slot][block][ordinal], slot
        return None

    def owners(self):
        for slot, blocks in enumerate(self._members):
            for numbers in blocks.values():
                for number in numbers if KINDS[slot % 10] == "Job" else numbers[:1]:
                    yield from templates.owners_of(self.pod(number, slot), len(numbers))

    def cpu(self, number, slot):
        return 50 + 10 * ((self._blocks[slot][number] * SLOTS + slot) % 11)

    def probe(self, number):
        """A pod that is a workload of its own, and alone on its node in minding the probe taint."""
        name = f"probe-{number}"
        app, turn = f"{name}-{self.probe_turn}", self.probe_turn
        return templates.pod(name, "default", app, node_name(number), generation=turn, tolerant=False)

    def places(self):
        return ((number, slot) for number in range(self.size) for slot in range(SLOTS))

    def everything(self):
        for block in range(self.size // REPLICAS):
            namespace = objects.namespace(f"team-{block}")
            namespace["metadata"] |= {"uid": templates.uid(block), "creationTimestamp": templates.CREATED}
            yield namespace | {"status": {"phase": "Active"}}
        yield from map(self.node, range(self.size))
        yield from (self.pod(*place) for place in self.places())
        yield from self.owners()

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
