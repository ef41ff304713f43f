"""Random lopsided clusters under upstream's default Helm policy. CONVERGENCE_CLUSTERS lengthens it."""

import math
import os
import random
import time
from collections import defaultdict

import pytest

from reconciler.sandbox import Follower
from reconciler.sandbox.objects import is_ready
from tests.support.objects import HOSTNAME, ZONE, anti_affinity, deployment, node, pdb, policy, spread
from tests.support.proxy import Proxy
from tests.support.wait import wait_until

CLUSTERS = int(os.environ.get("CONVERGENCE_CLUSTERS", 2))
SETTLE, WINDOW, TOTAL, PER_NODE = 1, 1, 5, 3
LASTING_HOLDS = {"placement", "nodeFit", "backoff", "protection"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
RESOURCES = ("cpu", "memory", "pods")

# The limits are there to be checked, and `settle` is cut from 30 s to save time.
POLICY = policy(
    {
        "RemoveDuplicates": {},
        "RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 100, "includingInitContainers": True},
        "RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [REQUIRED]},
        "RemovePodsViolatingNodeTaints": {},
        "RemovePodsViolatingInterPodAntiAffinity": {},
        "RemovePodsViolatingTopologySpreadConstraint": {},
        "LowNodeUtilization": {
            "thresholds": dict.fromkeys(RESOURCES, 20),
            "targetThresholds": dict.fromkeys(RESOURCES, 50),
        },
    },
    evictor={"ignorePvcPods": True, "evictLocalStoragePods": True},
    maxNoOfPodsToEvictTotal=TOTAL,
    maxNoOfPodsToEvictPerNode=PER_NODE,
    guards={"settle": f"{SETTLE}s"},
)


def settled_pods(cluster, count):
    """Every pod, if each is ready or has been found unschedulable."""

    def refused(pod):
        return any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ()))

    pods = cluster.pods()
    return len(pods) == count and all(is_ready(pod) or refused(pod) for pod in pods) and pods


def build(cluster, chance):
    """Fill two nodes through the scheduler, then add others. Returns each app's size and its PDB's floor."""
    sizes, floors = {}, {}
    cluster.add_nodes("old-0", "old-1", zone="east", labels={"pool": "old"}, cpu="12", memory="24Gi")
    for app in (f"app-{index}" for index in range(chance.randint(4, 6))):
        sizes[app] = chance.randint(3, 7)
        rules = [
            {},
            {"topologySpreadConstraints": [spread(app, ZONE)]},
            {"topologySpreadConstraints": [spread(app, HOSTNAME, chance.randint(1, 2))]},
            {"topologySpreadConstraints": [spread(app, ZONE, when="ScheduleAnyway")]},
            {"affinity": anti_affinity(app)},
            {"nodeSelector": {"pool": "old"}},
        ]
        rule = chance.choice(rules) if len(sizes) > 1 else {}
        cpu, memory = chance.choice(["100m", "500m", "1", "1500m"]), chance.choice(["128Mi", "1Gi", "2Gi"])
        cluster.create(deployment(app, sizes[app], cpu=cpu, memory=memory, **rule))
        wait_until(lambda: settled_pods(cluster, sum(sizes.values())), timeout=60, interval=0.1)
        if "affinity" not in rule and chance.random() < 0.5:
            floors[app] = sizes[app] - chance.randint(1, 2)
            cluster.create(pdb(app, minAvailable=floors[app]))
    for index in range(chance.randint(2, 5)):
        shape = (
            chance.choice([("2", "4Gi"), ("4", "16Gi"), ("8", "8Gi"), ("16", "32Gi")])
            if index
            else ("16", "32Gi")
        )
        taints = ["reserved"] if index and chance.random() < 0.25 else []
        zone = chance.choice(["east", "west", "north"])
        cluster.create(node(f"new-{index}", zone=zone, cpu=shape[0], memory=shape[1], taints=taints))
    return sizes, floors


class Readiness:
    """For each eviction of a ready pod: its app, and how many of the app's pods that left ready."""

    def __init__(self):
        self.left, self._ready = [], defaultdict(set)

    def note(self, change, pod):
        uid, app = pod["metadata"]["uid"], pod["metadata"]["labels"]["app"]
        if change != "DELETED" and is_ready(pod):
            self._ready[app].add(uid)
        elif uid in self._ready[app]:
            self._ready[app].remove(uid)
            self.left.append((app, len(self._ready[app])))


def wait_for_rest(cluster, process, pod_count):
    """Rest: no eviction for longer than any timer, and no hold that time alone will lift soon."""
    last = {"evictions": None, "at": 0}

    def resting():
        metrics = process.metrics()
        holds = {each.labels["guard"] for each in metrics.series("descheduler_held_pods") if each.value}
        pods = settled_pods(cluster, pod_count)
        # A budget, like a workload's share, stays shut for good if some of its pods fit nowhere.
        lasting = LASTING_HOLDS | ({"pdb", "maxUnavailable"} if pods and pending(pods) else set())
        if not pods or holds - lasting or last["evictions"] != len(cluster.recorder.names):
            last.update(evictions=len(cluster.recorder.names), at=time.monotonic())
        return time.monotonic() - last["at"] > SETTLE + WINDOW + 0.5 and pods

    return wait_until(resting, "the cluster to come to rest", timeout=120, interval=0.2)


def pending(pods):
    return sum("nodeName" not in pod["spec"] for pod in pods)


def within_limit(times, limit):
    return all(later - earlier >= WINDOW for earlier, later in zip(times, times[limit:], strict=False))


@pytest.mark.parametrize("seed", range(CLUSTERS))
def test_lopsided_cluster_comes_to_rest_unharmed(cluster, controller, seed, request):
    sizes, floors = build(cluster, random.Random(seed))
    count, readiness = sum(sizes.values()), Readiness()
    before = pending(cluster.pods())
    request.addfinalizer(Follower(cluster.api, "/api/v1/pods", readiness.note).stop)
    with Proxy(cluster.sandbox) as proxy:
        process = controller(POLICY, f"--descheduling-interval={WINDOW}s", kubeconfig=proxy.kubeconfig)
        cluster.recorder.wait(1)
        after = pending(wait_for_rest(cluster, process, count))
        requests = proxy.seen(resource="eviction", status=201)
        assert process.stop() == 0

    evictions, backoffs = cluster.recorder.evictions, len(process.logs("Backing off"))
    print(f"\n{seed=} pods={count} evictions={len(evictions)} {backoffs=} pending={before}->{after}")
    assert after <= before
    assert len(requests) == len(evictions) == len(readiness.left) <= count
    for app, ready in readiness.left:
        assert ready >= floors.get(app, sizes[app] - math.ceil(sizes[app] / 4)), app
    node_of = {each.name: each.node for each in evictions}
    assert within_limit([each.at for each in requests], TOTAL)
    for name in set(node_of.values()):
        assert within_limit(
            [each.at for each in requests if node_of[each.path.split("/")[-2]] == name], PER_NODE
        )
