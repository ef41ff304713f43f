"""How `plan` and `explain` show devices, whether claimed or requested as an extended resource."""

import pytest

from reconciler.sandbox.objects import node
from reconciler.testing.objects import policy
from tests.cli.test_forecasts import flags_of
from tests.planners.test_consolidation import consolidating, pool
from tests.support.commands import input_flags, json_of, text_of
from tests.support.devices import (
    DRIVER,
    asking,
    claim_spec,
    claim_template,
    device,
    device_class,
    gpu_pod,
    made_for,
    resource_claim,
    resource_slice,
    taint_rule,
)
from tests.support.simulation import replica

TAINTS = policy("RemovePodsViolatingNodeTaints")
GPU, ENI = "nvidia.com/gpu", "vpc.amazonaws.com/pod-eni"
ON_EVERY_NODE = {ENI: "9", "devices.kubevirt.io/kvm": "110", "example.com/permits": "1k"}


def node_with(name, resources, **keywords):
    made = node(name, **keywords)
    made["status"]["allocatable"] |= resources
    return made


def requesting(resources):
    pod = replica("model", "a")
    pod["spec"]["containers"][0]["resources"]["requests"] |= resources
    return pod


def lines_of(*args):
    return [" ".join(line.split()) for line in text_of(*args).splitlines()]


def move_of(tmp_path, listed, requested):
    """The flags for a pod that must move from `a` to `b`, which both list these extended resources."""
    nodes = node_with("a", listed, taints=["repair"]), node_with("b", listed)
    return input_flags(tmp_path, TAINTS, *nodes, requesting(requested))


@pytest.fixture
def claimed(tmp_path):
    nodes = node("a", taints=["repair"]), node("b"), resource_slice("a", 2), resource_slice("b", 4)
    pods = *gpu_pod("model", "a", "gpu-1"), *gpu_pod("other", "b")
    return input_flags(tmp_path, TAINTS, *nodes, device_class(), claim_template(), *pods)


def test_plan_shows_claimed_devices_before_and_after(claimed):
    assert [each["devices"] for each in json_of("plan", *claimed)["nodes"]] == [
        {DRIVER: {"before": 1, "after": 0, "total": 2}},
        {DRIVER: {"before": 1, "after": 2, "total": 4}},
    ]
    lines = lines_of("plan", *claimed)
    assert "NODE CPU MEMORY PODS DEVICES IN USE" in lines
    assert f"b 1% -> 2% 0% -> 0% 1% -> 2% {DRIVER} 1 -> 2 of 4" in lines
    assert f"devices in use {DRIVER} 1 -> 0 of 2" in lines_of("explain", "node/a", *claimed)


def test_explain_shows_what_a_claim_holds(claimed):
    report = json_of("explain", "default/model", *claimed)
    claim = {
        "kind": "ResourceClaim",
        "name": "model-gpu",
        "asks": [[{"deviceClass": "gpu", "count": 1}]],
        "holds": [{"driver": DRIVER, "pool": "a", "device": "gpu-1"}],
    }
    assert report["requests"] == {"cpu": 0.1, "memory": 64 << 20, "devices": {DRIVER: 1}, "claims": [claim]}
    assert report["nodeDevices"] == {DRIVER: {"used": 1, "total": 2}}
    assert {
        f"it requests 0.1 CPU, 64 MiB, 1 {DRIVER}",
        f"its claim model-gpu holds gpu-1 of {DRIVER}",
        f"in use on its node {DRIVER} 1 of 2",
    } <= set(lines_of("explain", "default/model", *claimed))


def test_explain_shows_what_a_pending_pod_asks_for(tmp_path):
    entries = [{"name": each, "resourceClaimName": each} for each in ("shared", "lost")]
    entries += [{"name": each, "resourceClaimTemplateName": each} for each in ("gpu", "nic", "gone")]
    pod = replica("model", None, resourceClaims=entries)
    shared = resource_claim("shared", claim_spec([asking("All", of="big"), asking(2)], asking(of="nic")))
    templates = claim_template(), claim_template("nic", claim_spec(asking(3, of="nic")))
    flags = input_flags(tmp_path, TAINTS, node("a"), pod, made_for(pod), shared, *templates)
    assert [
        each for each in lines_of("explain", "default/model", *flags) if each.startswith("its claim")
    ] == [
        "its claim shared asks for all of the class big, or else 2 of the class gpu; and 1 of the class nic",
        "its claim lost was not found",
        "its claim model-gpu asks for 1 of the class gpu",
        "its claim template nic asks for 3 of the class nic",
        "its claim template gone was not found",
    ]


@pytest.mark.parametrize("kind", [GPU, ENI])
def test_a_requested_extended_resource_is_shown(tmp_path, kind):
    flags = move_of(tmp_path, ON_EVERY_NODE | {kind: "9"}, {kind: "2"})
    assert [each["devices"] for each in json_of("plan", *flags)["nodes"]] == [
        {kind: {"before": 2, "after": 0, "total": 9}},
        {kind: {"before": 0, "after": 2, "total": 9}},
    ]
    assert f"it requests 0.1 CPU, 64 MiB, 2 {kind}" in lines_of("explain", "default/model", *flags)


@pytest.mark.parametrize("command", [["plan"], ["explain", "default/model"], ["explain", "node/a"]])
def test_what_every_node_lists_and_no_pod_requests_is_not_shown(tmp_path, command):
    plain = text_of(*command, *move_of(tmp_path, {}, {}))
    assert text_of(*command, *move_of(tmp_path, ON_EVERY_NODE, {})) == plain
    assert "device" not in plain.lower()


def test_of_many_kinds_the_table_has_first_those_that_change(tmp_path):
    flags = move_of(tmp_path, {f"x.io/{each}": "2" for each in "abcdef"}, {"x.io/f": "1"})
    assert "x.io/f 1 -> 0 of 2, x.io/a 0 of 2, x.io/b 0 of 2, and 3 more kinds\n" in text_of("plan", *flags)
    assert "x.io/e 0 of 2" in text_of("plan", *flags, "--all")


def test_a_node_whose_device_plugin_has_failed_still_shows_its_pods_requests(tmp_path):
    nodes = node_with("a", {GPU: "0"}, taints=["repair"]), node_with("b", {GPU: "1"})
    flags = input_flags(tmp_path, TAINTS, *nodes, requesting({GPU: "1"}))
    assert f"{GPU} 1 -> 0 of 0" in text_of("plan", *flags)


def test_plan_says_how_many_devices_would_be_freed(tmp_path):
    gpus = node_with("spare", ON_EVERY_NODE | {GPU: "8"}), resource_slice("light", 2), resource_slice("spare")
    flags = flags_of(tmp_path, pool(*gpus), consolidating())
    freed = {each["name"]: each["devices"] for each in json_of("plan", *flags)["freed"]}
    assert freed == {"light": {DRIVER: 2}, "spare": {DRIVER: 1, GPU: 8}}
    text = "\n".join(lines_of("plan", *flags))
    assert f"2 nodes would be freed: 16 CPU, 64 GiB, 3 {DRIVER}, 8 {GPU}" in text
    assert f"spare 8 32 GiB already empty 1 {DRIVER}, 8 {GPU}" in text


def using(name, on, gpus, **keywords):
    pod = replica(name, on, name, **keywords)
    pod["spec"]["containers"][0]["resources"]["requests"] |= {GPU: str(gpus)}
    return pod


def terminating(pod):
    pod["metadata"]["deletionTimestamp"] = pod["metadata"]["creationTimestamp"]
    return pod


def supply_of(tmp_path, *objects):
    """The one kind of device in a plan whose policy has nothing to do with devices or taints."""
    [kind] = json_of("plan", *input_flags(tmp_path, policy("RemoveFailedPods"), *objects))["devices"]
    for each in kind["now"], kind["after"]:
        assert each["used"] + each["free"] + sum(part["count"] for part in each["unusable"]) == kind["total"]
    return kind


def gpu_node(name, allocatable=None, cordoned=False, ready=True, **keywords):
    made = node_with(name, {GPU: "8"} | (allocatable or {}), **keywords)
    made["spec"]["unschedulable"] = cordoned
    made["status"]["conditions"] = [{"type": "Ready", "status": str(ready)}]
    return made


def test_plan_says_how_many_devices_are_free_and_the_largest_request_that_would_start(tmp_path):
    nodes = [gpu_node(name, taints=[GPU]) for name in "ab"]
    nodes.append(gpu_node("c", cordoned=True))
    tolerant = {"tolerations": [{"key": GPU, "operator": "Exists"}]}
    pods = using("old", "a", 1, **tolerant), using("other", "b", 2, **tolerant)
    lines = lines_of("plan", *input_flags(tmp_path, TAINTS, *nodes, *pods))
    assert f"{GPU} 24 3 13 7 on a, if it tolerates {GPU}:NoSchedule" in lines
    assert "8 unusable: the node is cordoned" in lines
    assert not any(each.startswith("after the pass") for each in lines)


def test_plan_shows_the_largest_request_after_the_pass(claimed):
    assert f"{DRIVER} 6 2 3 3 on b" in (lines := lines_of("plan", *claimed))
    assert "after the pass 2 2 2 on b" in lines


@pytest.mark.parametrize(
    ("closed", "why"),
    [
        (gpu_node("b", cordoned=True), "is cordoned"),
        (gpu_node("b", taints=["ToBeDeletedByClusterAutoscaler"]), "is being removed"),
        (gpu_node("b", taints=["repair"]), "has the taint repair:NoSchedule"),
        (gpu_node("b", {"pods": "1"}), "has no free pod slot"),
        (gpu_node("b", {"cpu": "100m"}), "has no free CPU"),
        (gpu_node("b", {"memory": "64Mi"}), "has no free memory"),
        (gpu_node("b", ready=False), "is not ready"),
    ],
)
def test_devices_are_not_free_on_a_node_that_starts_nothing(tmp_path, closed, why):
    agent = using("agent", "b", 1, tolerations=[{"operator": "Exists"}])
    now = supply_of(tmp_path, gpu_node("a"), closed, using("model", "a", 5), agent)["now"]
    assert (now["free"], now["largestRequest"], now["node"]) == (3, 3, "a")
    assert now["unusable"] == [{"count": 7, "why": f"the node {why}"}]


@pytest.mark.parametrize(
    ("on_a", "on_b", "tolerated", "free"),
    [
        ([], [GPU], "", 15),
        (["ml"], ["ml"], "", 15),
        ([], ["ml"], "ml", 15),
        (["node.kubernetes.io/disk-pressure"], ["node.kubernetes.io/disk-pressure"], "", 0),
    ],
)
def test_the_taint_that_keeps_nodes_for_jobs_leaves_their_devices_free(tmp_path, on_a, on_b, tolerated, free):
    job = using("job", "a", 1, tolerations=[{"key": tolerated, "operator": "Exists"}])
    now = supply_of(tmp_path, gpu_node("a", taints=on_a), gpu_node("b", taints=on_b), job)["now"]
    assert (now["free"], now["taints"]) == (free, [f"{on_b[0]}:NoSchedule"] if free else [])


def test_the_devices_of_a_terminating_pod_are_free_only_afterwards(tmp_path):
    pod, claim = gpu_pod("model", "a", "gpu-0", "gpu-1")
    by_claim = node("a"), resource_slice("a", 8), device_class(), claim_template(), terminating(pod), claim
    for objects in by_claim, (gpu_node("a"), terminating(using("model", "a", 2))):
        kind = supply_of(tmp_path, *objects)
        assert (kind["now"]["largestRequest"], kind["after"]["largestRequest"]) == (6, 8)


def test_devices_that_a_nominated_pod_will_take_are_not_free(tmp_path):
    waiting = using("job", None, 6)
    waiting["status"] = {"phase": "Pending", "nominatedNodeName": "a"}
    assert supply_of(tmp_path, gpu_node("a"), waiting)["now"]["free"] == 2


def test_devices_that_are_tainted_or_in_an_incomplete_pool_are_not_free(tmp_path):
    broken = device("broken", {"taints": [{"key": "hot", "effect": "NoSchedule"}]})
    slices = resource_slice("a", [broken, device("ruled"), device("good")]), resource_slice("b", 4, size=2)
    now = supply_of(tmp_path, node("a"), node("b"), *slices, taint_rule("r", device="ruled"))["now"]
    assert (now["free"], now["node"]) == (1, "a")
    assert now["unusable"] == [
        {"count": 4, "why": "the pool is incomplete"},
        {"count": 2, "why": "the device is tainted"},
    ]
