"""A taint's reaction and the controller's memory, in two clusters that differ only in having devices.

Both run at once, and their nodes are tainted in turn, so that whatever else the machine does slows both.
"""

import random
import statistics
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from reconciler.sandbox import Sandbox, objects, path_of
from reconciler.testing.objects import pod
from tests.benchmarks.reaction import CHANGES, node_patcher
from tests.benchmarks.subject import EVERY_5_MINUTES, PATIENCE, Subject
from tests.benchmarks.world import policy
from tests.support import devices
from tests.support.cluster import Cluster
from tests.support.wait import wait_until

TRIALS = 51
DEVICES_A_NODE = 8
PODS_A_NODE = 7, 7, 7, 7, 6  # Together they take 85% of the devices.
CPU = "400m"  # With this, LowNodeUtilization finds no node overutilized.
DRIVER = "gpu.nvidia.com"
SELECTOR = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
CLAIMS = "/apis/resource.k8s.io/v1/resourceclaims"

# This prints how many bytes the first selector adds to a process that has imported the controller.
LIBRARY_PROBE = f"""
import os, pathlib
import reconciler.controller.controller
from reconciler.model.device_traits import Traits
from reconciler.placement.selectors import selects

def resident():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

before = resident()
assert selects({SELECTOR!r}, Traits({DRIVER!r}, (("{DRIVER}/type", "gpu"),), ()))
print(resident() - before)
"""


def measure(nodes):
    """Return the name and the figures of each of the two columns."""
    with ExitStack() as stack:
        sides = [Side(stack, nodes, has_devices) for has_devices in (False, True)]
        for side in sides:
            side.start(stack)
        chance = random.Random(0)
        for trial in range(TRIALS):
            for side in sides:
                time.sleep(0.5 + 0.2 * chance.random())
                side.drain(_node_name(trial))
        plain, claiming = (side.figures() for side in sides)
    cost, library = claiming["memory_mib"] - plain["memory_mib"], _library_mib()
    claiming |= {"cel_library_mib": library, "device_records_mib": cost - library}
    return [("no devices", plain), ("devices", claiming)]


class Side:
    """One of the two clusters, with its controller.

    The pods of the nodes that get tainted are the only replicas of Deployments, so each needs a destination.
    The others are bound and given their devices here, which is quicker than waiting for the scheduler.
    """

    def __init__(self, stack, nodes, has_devices):
        self.cluster = stack.enter_context(closing(Cluster(stack.enter_context(Sandbox()))))
        self._has_devices = has_devices
        self._spec = {"cpu": CPU} | ({"resourceClaims": devices.from_template()} if has_devices else {})
        self._first_ms, self._last_ms = [], []
        if has_devices:
            self._create([devices.device_class("gpu", SELECTOR), devices.claim_template()])
        self._add_nodes(range(TRIALS))
        self._add_deployments(sum(map(_pod_count, range(TRIALS))))
        self._add_nodes(range(TRIALS, nodes))
        self._add_bound_pods(range(TRIALS, nodes))

    def start(self, stack):
        self.subject = stack.enter_context(Subject(self.cluster.sandbox, None, policy(), EVERY_5_MINUTES))
        self.subject.until(lambda: self.subject.logs("Synced"), "the controller's first lists")
        self.subject.quiet()
        assert not self.cluster.recorder.evictions, "a pod was evicted before any taint"

    def drain(self, node):
        """Taint the node, note how long its first and last eviction take, and wait for the replacements."""
        cluster, patch = self.cluster, node_patcher(self.cluster.sandbox)
        victims = cluster.pods(node=node)

        def evicted():
            times = [each.at for each in cluster.recorder.evictions if each.node == node]
            return len(times) >= len(victims) and times

        sent = time.monotonic()
        patch(node, CHANGES["taint"])
        times = self.subject.until(evicted, f"{len(victims)} evictions from {node}", patience=120)
        self._first_ms.append((min(times) - sent) * 1000)
        self._last_ms.append((max(times) - sent) * 1000)
        for victim in victims:
            cluster.wait_ready(victim["metadata"]["labels"]["app"], 1)

    def figures(self):
        first, *later = self._first_ms
        return {
            "first_taint_ms": first,
            "taint_median_ms": statistics.median(later),
            "taint_worst_ms": max(later),
            "last_pod_median_ms": statistics.median(self._last_ms[1:]),
            "peak_memory_mib": self.subject.memory_mib(peak=True),
            "memory_mib": self.subject.memory_mib(),
        }

    def _add_nodes(self, numbers):
        self._create(objects.node(_node_name(number)) for number in numbers)
        if self._has_devices:
            self._create(map(_slice, numbers))

    def _add_deployments(self, count):
        self._create(objects.deployment(f"model-{index}", **self._spec) for index in range(count))
        self._wait_ready(count)

    def _add_bound_pods(self, numbers):
        places = {
            f"worker-{number}-{slot}": (_node_name(number), f"gpu-{slot}")
            for number in numbers
            for slot in range(_pod_count(number))
        }
        total = len(self.cluster.pods()) + len(places)
        self._create(pod(name, node, **self._spec) for name, (node, _) in places.items())
        if self._has_devices:
            self._allocate(places, total)
        self._wait_ready(total)

    def _allocate(self, places, total):
        """Give each bound pod's claim its device, once the control plane has made all `total` claims."""
        api = self.cluster.api

        def allocate(claim):
            [owner] = claim["metadata"]["ownerReferences"]
            if owner["name"] in places:
                node, device = places[owner["name"]]
                status = devices.allocated({}, node, [device], {"metadata": owner}, driver=DRIVER)
                api.patch(f"{path_of(claim)}/status", status)

        def are_made():
            page = api.get(CLAIMS, limit=1)
            return len(page["items"]) + page["metadata"].get("remainingItemCount", 0) >= total

        wait_until(are_made, f"{total} claims", PATIENCE, 1)
        in_parallel(allocate, api.list(CLAIMS))

    def _wait_ready(self, count):
        def are_ready():
            # Listing thousands of pods is slow, so that waits until none is pending.
            pending = self.cluster.api.list("/api/v1/pods", fieldSelector="status.phase=Pending", limit=1)
            return not pending and sum(map(objects.is_ready, self.cluster.pods())) == count

        wait_until(are_ready, f"{count} ready pods", PATIENCE, 2)

    def _create(self, objs):
        in_parallel(self.cluster.api.add, objs)


def in_parallel(work, items):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, items))


def _node_name(number):
    return f"node-{number}"


def _pod_count(number):
    return PODS_A_NODE[number % len(PODS_A_NODE)]


def _slice(number):
    """A node's GPUs, with attributes like those that NVIDIA's driver publishes."""

    def gpu(index):
        device = devices.device(
            f"gpu-{index}",
            {"capacity": {"memory": {"value": "80Gi"}}},
            uuid=f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{number}.{index}')}",
            productName="NVIDIA H100 80GB HBM3",
            brand="Nvidia",
            type="gpu",
            architecture="Hopper",
            pcieBusID=f"0000:{0x18 + 0x10 * index:02x}:00.0",
        )
        versions = {
            "cudaComputeCapability": "9.0.0",
            "cudaDriverVersion": "12.8.0",
            "driverVersion": "570.86.15",
        }
        device["attributes"] |= {name: {"version": text} for name, text in versions.items()}
        return device

    return devices.resource_slice(_node_name(number), list(map(gpu, range(DEVICES_A_NODE))), driver=DRIVER)


def _library_mib():
    return int(subprocess.check_output([sys.executable, "-c", LIBRARY_PROBE])) / 2**20
