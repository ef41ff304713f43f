"""Our hard rules against the real kube-scheduler's, under pasted profiles. PROFILE_CLUSTERS lengthens it."""

import json
import os
import random
import time
from collections import Counter

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.store import Store
from reconciler.cluster.view import ClusterView
from reconciler.model.pods import REQUIRED
from reconciler.placement.filters import node_rules, pod_affinity, topology_spread
from reconciler.placement.schedulers import set_schedulers
from reconciler.placement.search import Placement
from reconciler.sandbox import binaries
from reconciler.sandbox.objects import HOSTNAME, ZONE, node
from reconciler.testing import objects
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import KINDS
from tests.placement.oracle import _extender
from tests.policy.policies import load, v2
from tests.support.objects import service
from tests.support.wait import wait_until

CLUSTERS = int(os.environ.get("PROFILE_CLUSTERS", 1))
NODES = [f"n{index}" for index in range(8)]
APPS = [f"app{index}" for index in range(16)]


def hard(key, max_skew=1, **more):
    return {"topologyKey": key, "maxSkew": max_skew, "whenUnsatisfiable": "DoNotSchedule", **more}


def by_default(*constraints):
    return {
        "name": "PodTopologySpread",
        "args": {"defaultingType": "List", "defaultConstraints": constraints},
    }


ADDED_TERMS = [
    {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["a"]}]},
    {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n0"]}]},
]
ADDED = {"name": "NodeAffinity", "args": {"addedAffinity": {REQUIRED: {"nodeSelectorTerms": ADDED_TERMS}}}}
PROFILES = {
    "no-spread": {
        "plugins": {"filter": {"disabled": [{"name": "PodTopologySpread"}]}},
        "pluginConfig": [by_default(hard(ZONE))],
    },
    "no-pod-affinity": {"plugins": {"multiPoint": {"disabled": [{"name": "InterPodAffinity"}]}}},
    "added": {"pluginConfig": [ADDED, by_default(hard(ZONE))]},
    "two-keys": {"pluginConfig": [by_default(hard(ZONE, nodeTaintsPolicy="Honor"), hard(HOSTNAME, 2))]},
    "few-domains": {
        "pluginConfig": [
            by_default(
                hard(ZONE, 2, minDomains=4, nodeAffinityPolicy="Ignore", matchLabelKeys=["app"]),
                hard("absent") | {"whenUnsatisfiable": "ScheduleAnyway"},
            )
        ]
    },
}
RULES = {
    None,
    node_rules.ADDED_AFFINITY,
    topology_spread.SPREAD,
    topology_spread.DEFAULT_SPREAD,
    pod_affinity.REPELLED,
}


def some_nodes(chance):
    for name in NODES:
        zone, taints = chance.choice([*"xxyyzz", None]), chance.choice([[], [], [], ["spot"]])
        yield node(name, zone=zone, labels={"pool": chance.choice("ab")}, taints=taints)


def some_workload(chance, app):
    """The keywords of its pods. The scheduler reads a ReplicaSet's selector, but not a Widget's."""
    rules = [
        {},
        {},
        {"nodeSelector": {"pool": "a"}},
        {"tolerations": [{"key": "spot", "operator": "Exists"}]},
        {"affinity": objects.anti_affinity(chance.choice(APPS))},
        {"topologySpreadConstraints": [objects.spread(app)]},
        {"topologySpreadConstraints": [objects.spread(app, when="ScheduleAnyway")]},
    ]
    return {
        "owner": app,
        "owner_kind": chance.choice(["ReplicaSet", "ReplicaSet", "Widget.example.com"]),
        "labels": {"app": app, "tier": chance.choice(["front", "back", "none"])},
        **chance.choice(rules),
    }


def build(cluster, chance):
    """Each workload has a few bound pods, and one that waits for each profile."""
    cluster.create(*some_nodes(chance), *(service(each, {"tier": each}) for each in ("front", "back")))
    for app in APPS:
        keywords = some_workload(chance, app)
        if keywords["owner_kind"] == "ReplicaSet":
            # Its UID is not the one that the pods name, so its controller leaves them alone.
            cluster.create(objects.replica_set(app, 0))
        for index in range(chance.randint(0, 4)):
            cluster.create(objects.pod(f"{app}-{index}", chance.choice(NODES), **keywords))
        cluster.create(*(objects.pod(f"{app}-{name}", schedulerName=name, **keywords) for name in PROFILES))


def feasible_nodes(cluster, directory):
    """Run a scheduler with all the profiles. Its extender sees the feasible nodes, and refuses them."""
    with _extender() as (url, shown):
        configuration = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(cluster.kubeconfig), "qps": 2000, "burst": 4000},
            "leaderElection": {"leaderElect": False},
            "profiles": [{"schedulerName": name, **profile} for name, profile in PROFILES.items()],
            "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}],
        }
        file, log = directory / "scheduler.json", directory / "scheduler.log"
        file.write_text(json.dumps(configuration))
        command = binaries.control_plane()["kube-scheduler"], f"--config={file}", "--secure-port=0"
        process = cluster.sandbox.spawn(command, log, {})

        def all_judged():
            assert process.poll() is None, log.read_text()
            waiting = cluster.api.list("/api/v1/pods", fieldSelector="spec.nodeName=")
            reasons = {each["reason"] for pod in waiting for each in pod["status"].get("conditions", ())}
            return reasons == {"Unschedulable"} and all("conditions" in pod["status"] for pod in waiting)

        try:
            wait_until(all_judged, "the scheduler's verdicts", timeout=120, interval=0.3)
        finally:
            process.kill()
            process.wait()
    return shown


def placement_of(cluster):
    store = Store(time.time)
    for kind in ("Node", "Namespace", "Service", "Pod"):
        intake = Intake(store, KINDS[kind])
        for raw in cluster.api.list(f"/api/v1/{kind.lower()}s"):
            intake.put(raw)
    view = ClusterView(Overlay(store))
    schedulers = [{"name": name, "profile": profile} for name, profile in PROFILES.items()]
    set_schedulers(store, load(json.dumps(v2(schedulers=schedulers))).policy.settings)
    return Placement(view)


def test_every_verdict_under_a_profile_is_the_schedulers(cluster, tmp_path):
    counts, disagreements = Counter(), []
    for seed in range(CLUSTERS):
        build(cluster, random.Random(seed))
        feasible, placement = feasible_nodes(cluster, tmp_path), placement_of(cluster)
        for pod in placement.cluster.pods_on(""):
            ours, theirs = placement.refusals(pod), feasible.get(pod.name, set())
            counts.update(ours.values())
            if {name for name, refusal in ours.items() if not refusal} != theirs:
                disagreements.append(f"seed {seed}, {pod.name}: it takes {sorted(theirs)}; we say {ours}")
        cluster.reset()
    print(f"\n{counts.total()} pod-node pairs, {len(disagreements)} disagreements: {counts}")
    assert not disagreements, "\n".join(disagreements[:10])
    assert counts.keys() >= RULES
