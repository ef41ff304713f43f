"""What a snapshot tells of the version, and of the kinds for disks and devices that it lacks."""

import json

import pytest

from reconciler.sandbox.objects import node
from reconciler.testing.objects import pod, policy, running
from tests.support.commands import input_flags, invoke
from tests.support.objects import GPU_CLAIM, one_gpu_on
from tests.support.snapshots import DEVICE_KINDS, DISK_KINDS
from tests.support.storage import DRIVER, csi_node, storage_class

LACKS = "The snapshot lacks objects"


@pytest.fixture
def read(tmp_path):
    """Gives the header that these objects are saved with, and the log. Saving it again keeps the header."""

    def run(*items):
        policy_file, snapshot, _ = input_flags(
            tmp_path, policy("RemovePodsViolatingNodeTaints"), node("a"), *items
        )
        first, second = tmp_path / "first.json", tmp_path / "second.json"
        done = invoke("plan", policy_file, snapshot, f"--save-snapshot={first}")
        assert done.exit_code == 0, done.stderr
        invoke("plan", policy_file, f"--snapshot={first}", f"--save-snapshot={second}")
        header, again = (json.loads(each.read_text())["reconcilerSnapshot"] for each in (first, second))
        assert again == header
        return header | {"unavailable": set(header["unavailable"]) & (DISK_KINDS | DEVICE_KINDS)}, done.stderr

    return run


def with_kubelet(version):
    made = node(f"node-{version}")
    made["status"]["nodeInfo"] = {"kubeletVersion": version}
    return made


@pytest.mark.parametrize(
    ("versions", "minor"),
    [
        ([], None),
        (["v1.9.0", "v1.36.1-gke.100", "v1.35.4+k3s1"], 36),
        (["unknown", 7, "v1.33.4-eks-99d6cc0"], 33),
        (["v1.32.9"], 32),
        (["v1.38.0"], 38),
    ],
)
def test_the_version_is_the_newest_kubelets(read, versions, minor):
    header, log = read(*map(with_kubelet, versions))
    assert header["kubernetesMinor"] == minor
    assert log.count("is not modelled") == (minor in (32, 38))


def database():
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    disk = {"csi": {"driver": DRIVER, "volumeHandle": "1"}}
    return [
        running(pod("db", "a", volumes=[claim])),
        {"kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": {"volumeName": "disk"}},
        {"kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": disk},
    ]


@pytest.mark.parametrize(
    ("items", "unknown", "warns"),
    [
        ([running(pod("web", "a"))], {"StorageClass"}, False),
        (database(), {"StorageClass"}, True),
        (database()[:1], {"StorageClass"}, True),
        ([*database(), storage_class("fast")], set(), True),
        ([*database(), csi_node("a", {DRIVER: 1})], {"StorageClass"}, False),
    ],
)
def test_without_csi_nodes_there_are_no_attach_limits_but_a_warning(read, items, unknown, warns):
    header, log = read(*items)
    assert (header["unavailable"] & DISK_KINDS, "attach limits are not checked" in log) == (unknown, warns)


CLASS, TEMPLATE, SLICE = one_gpu_on("a")


def model(name="model", on="a", phase="Running"):
    made = [{"name": "gpu", "resourceClaimName": f"{name}-gpu"}]
    return running(pod(name, on, resourceClaims=GPU_CLAIM), phase=phase, resourceClaimStatuses=made)


CLAIM = TEMPLATE | {
    "kind": "ResourceClaim",
    "metadata": {"name": "model-gpu", "namespace": "default"},
    "spec": TEMPLATE["spec"]["spec"],
}
WHOLE = [model(), CLASS, TEMPLATE, SLICE, CLAIM]
IN_BETA = CLAIM | {"apiVersion": "resource.k8s.io/v1beta1"}
BARE = {key: value for key, value in CLAIM.items() if key not in ("apiVersion", "kind")}
GAPS = {
    "no pod needs them": ([running(pod("web", "a"))], DEVICE_KINDS, False),
    "none of them": ([model()], DEVICE_KINDS, True),
    "all of them": (WHOLE, set(), False),
    "devices that nobody uses": ([CLASS, SLICE], set(), False),
    "no claims": ([model(), CLASS, TEMPLATE, SLICE], {"ResourceClaim"}, True),
    "not another pod's claim": ([*WHOLE, model("other")], {"ResourceClaim"}, True),
    "not an ended pod's claim": ([*WHOLE, model("other", phase="Succeeded")], set(), False),
    "not a pending pod's claim": ([*WHOLE, model("other", None, "Pending")], set(), False),
    "a broken claim": ([model(), CLASS, TEMPLATE, SLICE, CLAIM | {"status": 1}], {"ResourceClaim"}, True),
    "no templates": ([model(), CLASS, SLICE, CLAIM], {"ResourceClaimTemplate"}, True),
    "no slices": ([model(), CLASS, TEMPLATE, CLAIM], {"ResourceSlice"}, True),
    "no classes": ([model(), TEMPLATE, SLICE, CLAIM], {"DeviceClass"}, True),
    "a beta claim": ([*WHOLE, IN_BETA], DEVICE_KINDS, True),
    "a beta list": (
        [*WHOLE, {"apiVersion": "resource.k8s.io/v1beta2", "kind": "ResourceClaimList", "items": [BARE]}],
        DEVICE_KINDS,
        True,
    ),
    "a custom resource": ([*WHOLE, CLAIM | {"apiVersion": "example.com/v1", "spec": 1}], set(), False),
}


@pytest.mark.parametrize("case", GAPS)
def test_a_kind_for_devices_is_empty_only_if_no_pod_shows_otherwise(read, case):
    items, unknown, warns = GAPS[case]
    header, log = read(*items)
    assert (header["unavailable"] & DEVICE_KINDS, LACKS in log) == (unknown, warns)
    assert ("Only resource.k8s.io/v1 is read" in log) == ("beta" in case)
    assert ("Cannot understand" in log) == ("broken" in case)
