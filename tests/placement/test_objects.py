"""Parts of pods and nodes that the scheduler reads, and that few clusters have."""

import pytest

from reconciler.model.nodes import Taint, Toleration
from reconciler.sandbox.objects import HOSTNAME, node
from reconciler.testing.objects import anti_affinity, pod, policy, replica_set, replicas, spread
from reconciler.wire.pods import read_pod
from tests.guards.scene import TAINTS, change, enforcing, hold_of, loner
from tests.support.simulation import Simulation

NODE_FIT = {"nodeFit": True}
WEB = {"labels": {"app": "web"}}
PORT = {"containers": [{"name": "app", "ports": [{"hostPort": 80}]}]}
GPU = {"containers": [{"name": "app", "resources": {"requests": {"example.com/gpu": "1"}}}]}
SPREAD = {"topologySpreadConstraints": [spread("web", HOSTNAME)], **WEB}


def nominee(**keywords):
    return pod("nominee", **keywords) | {"status": {"phase": "Pending", "nominatedNodeName": "free"}}


@pytest.mark.parametrize(
    ("victim", "nominated", "fits"),
    [
        ({"cpu": "2"}, {"cpu": "6"}, True),
        ({"cpu": "2"}, {"cpu": "7"}, False),
        ({"cpu": "2", "priority": 5}, {"cpu": "7", "priority": 5}, False),
        ({"cpu": "2", "priority": 6}, {"cpu": "7", "priority": 5}, True),
        (PORT, PORT, False),
        ({"affinity": anti_affinity("web")}, WEB, False),
        (WEB, {"affinity": anti_affinity("web")}, False),
        ({}, {"affinity": anti_affinity("web")}, True),
        (SPREAD, WEB, False),
        (SPREAD, {}, True),
    ],
)
def test_nominated_pod_is_as_good_as_there_for_pods_of_no_higher_priority(victim, nominated, fits):
    sim = Simulation(node("bad", taints=["broken"]), node("free"), loner(**victim), nominee(**nominated))
    sim.start(policy(TAINTS, evictor=NODE_FIT, guards={"lastReplica": False}))
    assert sim.held == ({} if fits else {"victim": "nodeFit"})
    assert change(sim, "Pod", "nominee", status={"nominatedNodeName": ""}).evicted == ["victim"]


@pytest.mark.parametrize(
    ("spec", "status", "reason", "millicores"),
    [
        ("1", {}, "", 1000),
        ("1", {"resources": {"requests": {"cpu": "3"}}, "allocatedResources": {"cpu": "2"}}, "", 3000),
        ("1", {"resources": {}, "allocatedResources": {"cpu": "2"}}, "", 2000),
        ("4", {"resources": {"requests": {"cpu": "3"}}}, "Deferred", 4000),
        ("4", {"resources": {"requests": {"cpu": "3"}}}, "Infeasible", 3000),
        (None, {"resources": {"requests": {"cpu": "3"}}}, "", 100),
    ],
)
def test_pod_level_requests_follow_a_resize(spec, status, reason, millicores):
    raw = pod("one", resources={"requests": {"cpu": spec}} if spec else {})
    raw["status"] = status | {
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}]
    }
    assert read_pod(raw).template.needs.requests["cpu"] == millicores


def test_pod_level_status_counts_only_for_the_resources_that_the_spec_names():
    raw = pod("one", cpu="2", resources={"requests": {"memory": "1Gi"}})
    raw["status"] = {"resources": {"requests": {"memory": "2Gi", "cpu": "2m"}}}
    assert read_pod(raw).template.needs.requests == {"cpu": 2000, "memory": 2 << 30, "pods": 1}


def test_pod_whose_extended_resource_comes_from_a_claim_that_is_not_known_has_no_destination():
    [web] = replicas("web", "bad", **GPU)
    mappings = [{"containerName": "app", "resourceName": "example.com/gpu"}]
    web["status"]["extendedResourceClaimStatus"] = {"requestMappings": mappings}
    sim = enforcing(replica_set("web", 1, **GPU), web, evictor=NODE_FIT)
    assert sim.evicted == [] and "the claims that were made for it are not known" in hold_of(sim, "web-0").why


@pytest.mark.parametrize(
    ("taint", "toleration", "covers"),
    [
        ("10", "9", True),
        ("0", "-1", True),
        (str(2**63 - 1), str(-(2**63)), True),
        *((odd, "-9", False) for odd in ("010", "+10", "-0", "00", " 10", "1e1", "", str(2**63))),
        *(("10", odd, False) for odd in ("09", "+9", "-0", str(-(2**63) - 1))),
    ],
)
def test_gt_toleration_takes_only_canonical_integers(taint, toleration, covers):
    assert Toleration("sla", "Gt", toleration, "").covers(Taint("sla", taint, "NoSchedule")) == covers
