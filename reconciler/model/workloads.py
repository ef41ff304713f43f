"""What the owners of pods declare: Deployments, ReplicaSets, StatefulSets, DaemonSets and Jobs."""

from typing import NamedTuple

from reconciler.model.marks import TEMPLATE_HASH
from reconciler.model.nodes import Tolerations
from reconciler.model.pods import Owner, Pod
from reconciler.model.selectors import Labels

DEPLOYMENT, REPLICA_SET, STATEFUL_SET = "Deployment", "ReplicaSet", "StatefulSet"
DAEMON_SET, JOB = "DaemonSet", "Job"


class JobRetries(NamedTuple):
    """How many failures a Job has had and can take, and what an eviction counts as."""

    limit: int
    limit_per_index: int | None
    on_eviction: str  # The action of its podFailurePolicy: Ignore, Count, FailIndex or FailJob.
    failed: int  # With those in `uncounted`.
    uncounted: tuple[str, ...]  # The UIDs of the failed pods that its controller is counting just now.


class Workload(NamedTuple):
    """An owner of pods, reduced to what its pods cannot tell."""

    key: str  # namespace/Kind/name
    size: int | None = None  # How many pods it wants now. None if it does not say.
    requests: tuple[tuple[str, int], ...] = ()  # Of its pod template.
    priority_class: str = ""  # Of its pod template.
    rolling_out: bool = False  # Some of its pods may come from an earlier template.
    parallel: bool = False  # For a StatefulSet: it does not wait for one pod before it starts the next.
    first_ordinal: int = 0  # For a StatefulSet.
    tolerations: Tolerations = ()  # For a DaemonSet: those of its pod template.
    deployment: str = ""  # For a ReplicaSet: the key of the Deployment that controls it.
    retries: JobRetries | None = None
    # For a Deployment:
    uid: str = ""
    allows_surge: bool = False  # Its strategy lets an old and a new pod run side by side.
    min_ready: int = 0  # Seconds for which a pod must be ready before it is available.


def workload_key(namespace: str, kind: str, name: str) -> str:
    return f"{namespace}/{kind}/{name}"


def workload_of(pod: Pod) -> str:
    """A pod with no owner is a workload of its own."""
    return pod.template.workload or workload_key(pod.namespace, "Pod", pod.name)


def kind_of(key: str) -> str:
    return key.partition("/")[2].partition("/")[0]


def occupies_node(pod: Pod) -> bool:
    """Whether the pod must be gone before its node counts as empty."""
    return not (pod.template.owner_kind == DAEMON_SET or pod.template.marks.static or pod.status.finished)


def infer_workload(controller: Owner, labels: Labels) -> tuple[str, str]:
    """The key of a pod's workload, and its revision, as far as the pod alone tells them.

    A Deployment names each of its ReplicaSets after itself and the hash that their pods carry.
    """
    if controller.kind == REPLICA_SET:
        for label, kind in ((TEMPLATE_HASH, DEPLOYMENT), ("rollouts-pod-template-hash", "Rollout")):
            name, _, revision = controller.name.rpartition("-")
            if name and labels.get(label) == revision:
                return workload_key(controller.namespace, kind, name), labels[label]
    revision = labels.get("controller-revision-hash", "")
    return workload_key(controller.namespace, controller.kind, controller.name), revision
