"""The records that the objects of `examples.yaml` stand for, written out without the reader."""

from array import array
from pathlib import Path

import yaml

from reconciler.model.devices import PodClaim
from reconciler.model.nodes import Node, NodeChoice, NodeTerm, Taint, Toleration
from reconciler.model.objects import Claim, PodDisruptionBudget, Volume
from reconciler.model.owners import Owner
from reconciler.model.pods import (
    TERMINATING,
    Condition,
    Containers,
    HostPort,
    Marks,
    Pod,
    PodTerm,
    SchedulingSpec,
    Spread,
    Status,
    Template,
    Topology,
    packed_times,
)
from reconciler.model.selectors import EVERYTHING, NOTHING, Requirement, Selector
from reconciler.model.storage import Disk, EphemeralVolume
from reconciler.model.workloads import JobRetries, Workload

OBJECTS = {each["kind"]: each for each in yaml.safe_load_all(Path(__file__).with_suffix(".yaml").read_text())}

_NEW_YEAR = 1_893_456_000
_MIB = 2**20
_WEB, _DB, _GPU_POOL = (
    Selector((Requirement(key, "In", (value,)),))
    for key, value in (("app", "web"), ("app", "db"), ("pool", "gpu"))
)
_SSD = NodeTerm(Selector((Requirement("ssd", "Exists"),)))
_TOLERATIONS = (Toleration("gpu", "Equal", "yes", "NoSchedule"),)
_NEEDS = SchedulingSpec(
    requests={"cpu": 2000 + 100 + 10, "memory": _MIB, "pods": 1},
    requested_names=("cpu", "memory"),
    assumed=(("assumed memory", 200 * _MIB),),
    scored_requests=(2110, 201 * _MIB),
    tolerations=_TOLERATIONS,
    choice=NodeChoice(_GPU_POOL, (NodeTerm(EVERYTHING, (Requirement("metadata.name", "NotIn", ("b",)),)),)),
    preferences=((7, _SSD),),
    affinity=(PodTerm("zone", _DB, (), EVERYTHING),),
    anti_affinity=(PodTerm("host", _WEB, ("examples",), None),),
    preferred_terms=((-9, PodTerm("rack", NOTHING, ("shop",), None)),),
    spread=(Spread("examples", _WEB, Topology("zone", ("zone",), NodeChoice(), _TOLERATIONS), 2, 3, True),),
    ports=(HostPort(8080, "UDP", "10.0.0.1"),),
    resource_claims=(PodClaim("", "one-gpu"),),
    other_scheduler="other",
    gated=True,
    preempts=False,
)
_TEMPLATE = Template(
    namespace="examples",
    labels={"app": "web", "pod-template-hash": "5d8"},
    needs=_NEEDS,
    marks=Marks(opted_out=True),
    owners=(
        Owner("examples", "ReplicaSet", "web-5d8", "set-uid", "apps"),
        Owner("examples", "ConfigMap", "other", "other-uid", ""),
    ),
    controlled=True,
    workload="examples/Deployment/web",
    revision="5d8",
    priority=-5,
    priority_class="low",
    qos=1,
    images=("web:1",),
    init_images=("proxy:1",),
    volume_images=("model:1",),
    claims=("data-0",),
    local_storage=True,
    empty_dir=True,
    local_disk=True,
    ephemeral_volumes=(EphemeralVolume("own", "fast"),),
    inline_disks=(Disk("pd.csi.storage.gke.io", hash("disk-1")),),
    restarts=False,
    preset_node="a",
)
_STATUS = Status(
    phase="Running",
    ready=True,
    reason="Odd",
    main=Containers(restarts=4, waiting=("CrashLoopBackOff",)),
    init=Containers(terminated=("Error",), exit_codes=(3,)),
    ephemeral=Containers(restarts=1),
    conditions=(Condition("Ready", "True", "Fine"),),
    nominated="b",
    job_tracked=True,
)
_TIMES = packed_times([_NEW_YEAR, _NEW_YEAR + 5, _NEW_YEAR + 9, _NEW_YEAR + 3600])
_ONE_SLOT = (("pods", 1),)
RECORDS = {
    "Pod": Pod("pod-uid", "web-5d8-x", "a", _TEMPLATE, _STATUS, TERMINATING, _TIMES),
    "Node": Node(
        name="example",
        labels={"pool": "gpu"},
        taints=(Taint("gpu", "yes", "NoExecute", _NEW_YEAR + 1),),
        cordoned=True,
        ready=False,
        ready_since=_NEW_YEAR + 2,
        allocatable={"cpu": 7500, "memory": 1024},
        opted_out=False,
        created=_NEW_YEAR,
        images=("web:1",),
        packed_image_sizes=array("q", [1000]).tobytes(),
    ),
    "PodDisruptionBudget": PodDisruptionBudget(
        namespace="examples",
        name="web",
        selector=_WEB,
        current=False,
        allowed=1,
        healthy=4,
        desired=3,
        expected=5,
        always_allow_unready=True,
        disrupted=frozenset({"web-0"}),
        forbids=True,
    ),
    "PersistentVolumeClaim": Claim(
        "examples", "data-0", "fast", "disk", one_node=True, one_pod=True, pod="pod-uid", lost=True
    ),
    "PersistentVolume": Volume(
        name="example",
        terms=(_SSD,),
        zones=(Requirement("topology.kubernetes.io/zone", "In", ("east", "west")),),
        many_nodes=True,
        disk=Disk("disk.example.com", hash("disk-1")),
        offered_in="fast",
    ),
    "Deployment": Workload(
        key="examples/Deployment/web",
        uid="web-uid",
        size=3,
        requests=(("cpu", 2000), ("pods", 1)),
        priority_class="low",
        rolling_out=True,
        allows_surge=True,
        min_ready=8,
        creation_failure="over quota",
    ),
    "StatefulSet": Workload(
        key="examples/StatefulSet/db",
        uid="db-uid",
        size=0,
        requests=_ONE_SLOT,
        node_name="a",
        rolling_out=True,
        parallel=True,
        first_ordinal=2,
        next_revision="two",
    ),
    "Job": Workload(
        key="examples/Job/train",
        uid="train-uid",
        size=10 - 2 - 3,
        requests=_ONE_SLOT,
        retries=JobRetries(20, 0, on_eviction="FailIndex", failed=3 + 1, uncounted=("pod-uid",)),
    ),
}
