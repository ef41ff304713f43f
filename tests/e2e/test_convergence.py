"""Random lopsided clusters under upstream's default Helm policy. CONVERGENCE_CLUSTERS lengthens it."""

import math
import os
import random
from collections import Counter

import pytest

from reconciler.model.quantities import thousandths
from reconciler.sandbox.objects import HOSTNAME, ZONE, deployment, node
from reconciler.testing.objects import anti_affinity, pdb, policy, spread
from tests.support.moves import MOVES, ReadyCounts
from tests.support.proxy import Proxy
from tests.support.rest import pending, settled_pods, wait_for_rest
from tests.support.wait import wait_until

CLUSTERS = int(os.environ.get("CONVERGENCE_CLUSTERS", 2))
SETTLE, WINDOW, TOTAL, PER_NODE = 1, 1, 5, 3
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


def imbalance(cluster):
    """Pods that share a node with a sibling, and the points by which nodes exceed their CPU target."""
    bound = [pod for pod in cluster.pods() if "nodeName" in pod["spec"]]
    places = {(pod["metadata"]["labels"]["app"], pod["spec"]["nodeName"]) for pod in bound}
    used, excess = Counter(), 0
    for pod in bound:
        used[pod["spec"]["nodeName"]] += thousandths(
            pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]
        )
    for each in cluster.api.list("/api/v1/nodes"):
        share = 100 * used[each["metadata"]["name"]] / thousandths(each["status"]["allocatable"]["cpu"])
        excess += max(0, round(share) - 50)
    return len(bound) - len(places), excess


def within_limit(times, limit):
    return all(later - earlier >= WINDOW for earlier, later in zip(times, times[limit:], strict=False))


@pytest.mark.parametrize("seed", range(CLUSTERS))
def test_lopsided_cluster_comes_to_rest_unharmed(cluster, controller, seed):
    sizes, floors = build(cluster, random.Random(seed))
    count = sum(sizes.values())
    before = pending(cluster.pods())
    with Proxy(cluster.sandbox) as proxy, ReadyCounts(cluster) as ready:
        process = controller(POLICY, f"--descheduling-interval={WINDOW}s", kubeconfig=proxy.kubeconfig)
        cluster.recorder.wait(1)
        after = pending(wait_for_rest(cluster, process, count, SETTLE + WINDOW))
        requests = proxy.seen(resource="eviction", status=201)
        futile = int(process.metrics().value(MOVES, outcome="futile"))
        assert process.stop() == 0

    evictions, backoffs = cluster.recorder.evictions, len(process.logs("Backing off"))
    duplicates, excess = imbalance(cluster)
    print(f"\n{seed=} pods={count} evictions={len(evictions)} {futile=} {backoffs=} {duplicates=} {excess=}")
    print(*(line["why"] for line in process.logs("Backing off")), sep="\n")
    assert after <= before
    assert futile <= 1  # The scheduler breaks ties at random, and our moves can race each other.
    assert len(requests) == len(evictions) == ready.losses <= count
    for app, lowest in ready.lowest.items():
        assert lowest >= floors.get(app, sizes[app] - math.ceil(sizes[app] / 4)), app
    node_of = {each.name: each.node for each in evictions}
    assert within_limit([each.at for each in requests], TOTAL)
    for name in set(node_of.values()):
        assert within_limit(
            [each.at for each in requests if node_of[each.path.split("/")[-2]] == name], PER_NODE
        )
