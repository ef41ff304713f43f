"""Our verdicts on pods with devices against the real kube-scheduler's. PLACEMENT_CLUSTERS lengthens it."""

import json
import os
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.store import Store
from reconciler.cluster.view import ClusterView
from reconciler.model.versions import SINCE, Feature
from reconciler.placement.filters import devices
from reconciler.placement.filters.base import Doubt
from reconciler.placement.search import OWN_NODE, NoFit, Placement
from reconciler.sandbox import Sandbox, path_of
from reconciler.testing.objects import pod as plain_pod
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import DEVICE_KINDS, DEVICE_TAINT_RULES, NAMESPACES, NODES, PODS, RESOURCE_CLAIMS
from tests.placement import oracle
from tests.placement.device_generator import EXTENDED, DeviceGenerator
from tests.support.cluster import Cluster, ignoring
from tests.support.devices import allocated, gpu_pod, made_for

CLUSTERS = int(os.environ.get("PLACEMENT_CLUSTERS", 1))
PROBES = 100
ALPHA_RULES = "/apis/resource.k8s.io/v1alpha3/devicetaintrules"
FITS, DOUBT = "fits", "doubt: "
VERDICTS = {
    *(FITS, devices.TOO_FEW, devices.ALLOCATED_ELSEWHERE, "its DeviceClass missing does not exist"),
    *("too little cpu", "untolerated taint reserved", DOUBT + devices.MAY_STAY),
    DOUBT + "cannot be judged: a selector cannot be evaluated",
}

pytestmark = pytest.mark.timeout(180 + 60 * CLUSTERS)


class GatedSandbox(Sandbox):
    """A control plane in which every API server and scheduler has the generator's feature gates on."""

    def spawn(self, command, log, env=None):
        if Path(command[0]).name in ("kube-apiserver", "kube-scheduler"):
            command = [
                *command,
                "--feature-gates=" + ",".join(f"{each}=true" for each in DeviceGenerator.GATES),
            ]
        return super().spawn(command, log, env)


def build(cluster, generator):
    """Create the cluster, and return its pods."""
    cluster.create(*generator.setting())
    for index in range(len(generator.zones)):
        pod, claim, status_for, leaving = generator.resident(f"resident-{index}")
        pod = cluster.create(claim, pod)
        cluster.api.patch(f"{path_of(claim)}/status", status_for(pod))
        if leaving:
            cluster.api.delete(path_of(pod), {"gracePeriodSeconds": 3600})
    return cluster.api.list("/api/v1/pods")


def feasible_nodes(cluster, probes, directory):
    """Each probe as stored, with its feasible nodes. It has none if the scheduler gave up with an error."""
    for pod, needed in probes:
        cluster.create(*needed, pod | {"spec": pod["spec"] | {"schedulerName": oracle.SCHEDULER}})
    with oracle._extender() as (url, shown):
        extender = {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True, "httpTimeout": "60s"}
        stored = oracle._schedule(cluster, directory, [oracle._EVERY_NODE], [extender])
    return [(pod, shown.get(pod["metadata"]["name"], set())) for pod in stored]


def ask(cluster, generator, directory):
    """The cluster's objects by kind, without the probes, and the scheduler's answers."""
    objects = {PODS.name: build(cluster, generator)}
    answers = feasible_nodes(cluster, [generator.probe(f"probe-{n}") for n in range(PROBES)], directory)
    for kind in (NODES, NAMESPACES, *DEVICE_KINDS):
        with ignoring(404):
            objects[kind.name] = cluster.api.list(ALPHA_RULES if kind is DEVICE_TAINT_RULES else kind.path)
    with ignoring(404):
        cluster.api.delete(ALPHA_RULES)
    cluster.reset()
    return objects, answers


def store_of(objects):
    store = Store(time.time)
    for kind in (NODES, NAMESPACES, *DEVICE_KINDS, PODS):
        kind.table(store).set_available(kind.name in objects)
        for raw in objects.get(kind.name, ()):
            Intake(store, kind).put(raw)
    return store


def asks_for_extended(pod):
    return EXTENDED in pod["spec"]["containers"][0]["resources"]["requests"]


def as_bound(pod, node, claims):
    """The pod on a node, and its claims as they would be then. Their devices are in no slice."""
    pod = pod | {"spec": pod["spec"] | {"nodeName": node}}
    entries = (*pod["spec"].get("resourceClaims", ()), *pod["status"].get("resourceClaimStatuses", ()))
    its_claims = [claims[each["resourceClaimName"]] for each in entries if "resourceClaimName" in each]
    if asks_for_extended(pod):
        served = {"extendedResourceClaimStatus": {"requestMappings": [{"resourceName": EXTENDED}]}}
        pod["status"] = pod["status"] | served
        its_claims.append(made_for(pod))

    def reserved(claim):
        fresh = allocated(claim, node, [claim["metadata"]["name"]], pod)
        if "allocation" not in (status := claim.get("status", {})):
            return fresh
        return claim | {
            "status": status | {"reservedFor": status["reservedFor"] + fresh["status"]["reservedFor"]}
        }

    return pod, list(map(reserved, its_claims))


def judge(store, placement, raw, node, claims):
    """Our verdicts and our destination, while the pod is on this node ("" for none)."""
    raw, changed = as_bound(raw, node, claims) if node else (raw, [])
    pods, claim_intake = Intake(store, PODS), Intake(store, RESOURCE_CLAIMS)
    pods.put(raw)
    for each in changed:
        claim_intake.put(each)
    pod = store.pods[raw["metadata"]["uid"]]
    assert not pod.template.unreadable
    found, refusals = placement.search(pod), placement.refusals(pod)
    pods.remove(raw)
    for each in changed:
        claim_intake.remove(each)
        if original := claims.get(each["metadata"]["name"]):
            claim_intake.put(original)
    assert not node or refusals.pop(node) == OWN_NODE
    return refusals, None if isinstance(found, NoFit) else found


def compare(objects, answers, counts):
    """Count our verdicts, and yield a description of each pod that we judge unlike the scheduler."""
    store = store_of(objects)
    if any(asks_for_extended(raw) for raw, _ in answers):
        store.kubernetes_minor.put("", SINCE[Feature.CLASSES_SERVE_EXTENDED_RESOURCES])  # Its gate is on.
    claims = {each["metadata"]["name"]: each for each in objects[RESOURCE_CLAIMS.name]}
    placement, nodes = Placement(ClusterView(Overlay(store))), sorted(store.nodes)
    for index, (raw, feasible) in enumerate(answers):
        home = nodes[index % len(nodes)]
        for source in ("", home):
            refusals, destination = judge(store, placement, raw, source, claims)
            counts["bound" if source else "pending"].update(map(verdict_name, refusals.values()))
            fitting = {node for node, rule in refusals.items() if rule is None}
            wrong = {
                node: rule
                for node, rule in refusals.items()
                if not isinstance(rule, Doubt) and (rule is None) != (node in feasible)
            }
            if wrong or destination not in (fitting or {None}):
                name, message = raw["metadata"]["name"], raw["status"]["conditions"][0]["message"]
                asked = [claims[each]["spec"] for each in claims if each.startswith(f"{name}-")]
                yield (
                    f"{name} on {source or 'no node'}: the scheduler takes {sorted(feasible)} "
                    f"({message}); we say {wrong}, and choose {destination}. "
                    f"{json.dumps([raw['spec']['containers'][0]['resources'], *asked])}"
                )


def verdict_name(refusal):
    return DOUBT + refusal.partition(" (")[0] if isinstance(refusal, Doubt) else refusal or FITS


def check_agreement(asked):
    counts, disagreements = {"pending": Counter(), "bound": Counter()}, []
    for seed, (objects, answers) in enumerate(asked):
        disagreements += (f"seed {seed}, {each}" for each in compare(objects, answers, counts))
    both = counts["pending"] + counts["bound"]
    doubts = sum(count for verdict, count in both.items() if verdict.startswith(DOUBT))
    print(f"\n{counts['pending'].total()} pod-node pairs, {len(disagreements)} disagreements")
    print(f"{both.total()} verdicts, {doubts} in doubt\npending   bound")
    for verdict, _ in both.most_common():
        print(f"{counts['pending'][verdict]:7} {counts['bound'][verdict]:7} {verdict}")
    assert not disagreements, "\n\n".join(disagreements[:10])
    assert both.keys() >= VERDICTS
    assert doubts < both.total() / 4 and both[FITS] > both.total() / 10


def test_every_verdict_is_the_schedulers(cluster, needs_devices, tmp_path):
    check_agreement(ask(cluster, DeviceGenerator(seed, gated=False), tmp_path) for seed in range(CLUSTERS))


def test_every_verdict_is_the_schedulers_with_alpha_features(sandbox, tmp_path):
    if sandbox.minor != 34:
        pytest.skip("The generator writes the alpha fields of Kubernetes 1.34")
    alpha = ["--runtime-config=resource.k8s.io/v1alpha3=true"]
    gated = GatedSandbox(controllers=["resourceclaim-controller"], kubelets=False, apiserver_args=alpha)
    with gated, closing(Cluster(gated)) as cluster:
        check_agreement(ask(cluster, DeviceGenerator(seed, gated=True), tmp_path) for seed in range(CLUSTERS))


def test_a_pod_with_a_claim_has_no_destination_where_claims_are_not_served(cluster):
    if cluster.sandbox.minor >= 34:
        pytest.skip("This control plane serves resource.k8s.io/v1")
    cluster.add_nodes("a", "b")
    objects = {}
    for kind in (NODES, NAMESPACES, *DEVICE_KINDS):
        with ignoring(404):
            objects[kind.name] = cluster.api.list(kind.path)
    # This server would drop a pod's claims. One with the beta API on would keep them, and serve no v1 either.
    objects[PODS.name] = [gpu_pod("model", "a")[0], cluster.create(plain_pod("plain", "a"))]
    store = store_of(objects)
    placement, pods = (
        Placement(ClusterView(Overlay(store))),
        {each.name: each for each in store.pods.values()},
    )
    assert placement.search(pods["plain"]) == "b"
    assert "ResourceSlices cannot be read" in placement.search(pods["model"]).why
