"""What we know of each system that makes or schedules pods. One more operator takes one more row.

Guards read these facts, and never a kind's name. The defaults describe an owner that we have never heard of.
"""

from dataclasses import dataclass

from reconciler.model.marks import TEMPLATE_HASH


@dataclass(frozen=True, eq=False, slots=True)
class System:
    """The facts about one built-in controller, operator or scheduler."""

    # The kind of owner that it adds, if that matters.
    group: str = ""
    kind: str = ""
    replaces_at_once: bool = False  # It does not wait for a terminating pod to exit.
    stable_names: bool = False  # A replacement has the name of the pod that it replaces.
    ordered: bool = False  # By default, it starts a pod only when those with lower ordinals are ready.
    skips_no_ordinal: bool = False  # A gap in its pods' ordinals means that one is missing.
    per_node: bool = False  # Each pod belongs to its node.
    runs_once: bool = False  # Its pods run to completion, whatever their restartPolicy.
    counts_retries: bool = False  # Its record says how many more failures it can take.
    migrates: bool = False  # It can answer an eviction with a live migration.
    spread_by_default: bool = False  # The scheduler's default spread constraints count its pods.
    revision_label: str = ""  # It has a ReplicaSet for each revision, named after itself and this label.
    splits_traffic: bool = False  # It points Services at single revisions.
    can_surge: bool = False  # A released pod of its ReplicaSet is replaced, and can be put back.

    # The signs that it leaves on pods, whoever owns them. A key can be that of a label or an annotation.
    named_by: str = ""  # The key that names this owner, where it controls its pods through other objects.
    named_only_with: str = ""  # A key that only its members have, where its other pods have `named_by` too.
    gang: tuple[str, ...] = ()  # Pods are a gang if they agree in the keys of one entry, split at spaces.
    gang_size: str = ""  # The key that says how many members the gang has.
    no_gang_if: tuple[str, str] | None = None  # A key, and the start of the value that lone pods get.
    restarts_gang: bool = False  # It restarts the whole gang when one member is lost.
    leader: str = ""  # A label selector for the pod that leads the others.
    leaving: str = ""  # The key that is "true" on a pod which it is about to remove.
    takes_over: str = ""  # Words in its refusal of an eviction, which mean that it removes the pod itself.


# The kinds that are watched.
DEPLOYMENT = System("apps", "Deployment", replaces_at_once=True, revision_label=TEMPLATE_HASH, can_surge=True)
REPLICA_SET = System("apps", "ReplicaSet", replaces_at_once=True, spread_by_default=True)
STATEFUL_SET = System(
    "apps", "StatefulSet", stable_names=True, ordered=True, skips_no_ordinal=True, spread_by_default=True
)
DAEMON_SET = System("apps", "DaemonSet", replaces_at_once=True, per_node=True)
JOB = System("batch", "Job", replaces_at_once=True, runs_once=True, counts_retries=True)

POD_GROUP = "spec.schedulingGroup"  # This key stands for the field of a pod that names its PodGroup.

_LWS, _CRUNCHY = "leaderworkerset.sigs.k8s.io", "postgres-operator.crunchydata.com"
_YUNIKORN = "yunikorn.apache.org"

# Where several rows would put a pod in a gang, the first counts.
SYSTEMS = (
    DEPLOYMENT,
    REPLICA_SET,
    STATEFUL_SET,
    DAEMON_SET,
    JOB,
    System("", "ReplicationController", replaces_at_once=True, spread_by_default=True),
    # Operators of services.
    System(
        "argoproj.io",
        "Rollout",
        replaces_at_once=True,
        revision_label="rollouts-pod-template-hash",
        splits_traffic=True,
    ),
    System("apps.kruise.io", "CloneSet", replaces_at_once=True),
    System("apps.kruise.io", "StatefulSet", stable_names=True, ordered=True),
    System("apps.kruise.io", "DaemonSet", replaces_at_once=True, per_node=True),
    System("datadoghq.com", "ExtendedDaemonSetReplicaSet", replaces_at_once=True, per_node=True),
    System(
        "kubevirt.io",
        "VirtualMachineInstance",
        replaces_at_once=True,
        migrates=True,
        takes_over="Eviction triggered evacuation",
    ),
    System(
        "core.strimzi.io",
        "StrimziPodSet",
        stable_names=True,
        leaving="strimzi.io/manual-rolling-update",
        takes_over="will be rolled by the Strimzi",
    ),
    # Operators of distributed work.
    System(
        "leaderworkerset.x-k8s.io",
        "LeaderWorkerSet",
        stable_names=True,
        named_by=f"{_LWS}/name",
        gang=(f"{_LWS}/name {_LWS}/group-index",),
        gang_size=f"{_LWS}/size",
        restarts_gang=True,
    ),
    System(
        "ray.io",
        "RayCluster",
        gang=("ray.io/cluster ray.io/worker-group-replica-name",),
        restarts_gang=True,
        leader="ray.io/node-type=head",
    ),
    System(
        "jobset.x-k8s.io",
        "JobSet",
        named_by="jobset.sigs.k8s.io/jobset-name",
        gang=("jobset.sigs.k8s.io/jobset-name",),
    ),
    System(
        gang=("training.kubeflow.org/job-name",), leader="training.kubeflow.org/job-role in (master,launcher)"
    ),
    System(leader="spark-role=driver"),
    System(leader="type=flink-native-kubernetes,component=jobmanager"),
    # Schedulers and queues.
    System(gang=(POD_GROUP,)),
    System(
        "batch.volcano.sh",
        "Job",
        runs_once=True,
        gang=("volcano.sh/job-name", "scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"),
        no_gang_if=("scheduling.k8s.io/group-name", "podgroup-"),
    ),
    System(
        gang=("kueue.x-k8s.io/pod-group-name",),
        gang_size="kueue.x-k8s.io/pod-group-total-count",
        no_gang_if=("kueue.x-k8s.io/pod-suspending-parent", "statefulset"),
    ),
    System(gang=("scheduling.x-k8s.io/pod-group",)),  # Coscheduling.
    System(gang=("pod-group-name",)),  # KAI.
    System(
        gang=(
            f"{_YUNIKORN}/app-id {_YUNIKORN}/task-group-name",
            f"applicationId {_YUNIKORN}/task-group-name",
            f"{_YUNIKORN}/task-group-name",
        )
    ),
    # Databases.
    System(
        _CRUNCHY,
        "PostgresCluster",
        named_by=f"{_CRUNCHY}/cluster",
        named_only_with=f"{_CRUNCHY}/instance",
        leader=f"{_CRUNCHY}/role in (master,primary)",
    ),
    System(leader="cnpg.io/instanceRole=primary"),
    System(leader="cnpg.io/cluster,role=primary"),
    System(leader="spilo-role in (master,primary)"),
    System(leader="cluster-name,role in (master,primary)"),  # Patroni.
    System(leader="k8s.mariadb.com/role=primary"),
    System(leader="redis-role=master"),
    System(leader="vault-active=true"),
)
