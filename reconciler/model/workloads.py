"""What the owners of pods declare: Deployments, ReplicaSets, StatefulSets, DaemonSets and Jobs."""

from typing import NamedTuple

from reconciler.model.devices import PodClaim
from reconciler.model.nodes import Tolerations
from reconciler.model.owners import workload_key
from reconciler.model.pods import Pod


class JobRetries(NamedTuple):
    """How many failures a Job has had and can take, and what an eviction counts as."""

    limit: int
    limit_per_index: int | None
    on_eviction: str  # The action of its podFailurePolicy: Ignore, Count, FailIndex or FailJob.
    failed: int  # This includes those in `uncounted`.
    uncounted: tuple[str, ...]  # The UIDs of the failed pods that its controller is counting just now.


class Workload(NamedTuple):
    """An owner of pods, reduced to what its pods cannot tell."""

    key: str  # namespace/Kind/name
    size: int | None = None  # It wants this many pods now, or it is None if it does not say.
    requests: tuple[tuple[str, int], ...] = ()  # These come from its pod template.
    priority_class: str = ""  # This comes from its pod template.
    node_name: str = ""  # This comes from its pod template, whose pods then skip the scheduler.
    resource_claims: tuple[PodClaim, ...] = ()  # These come from its pod template.
    rolling_out: bool = False  # Some of its pods may come from an earlier template.
    paused: bool = False  # For a Deployment. It counts as rolling out too.
    parallel: bool = False  # For a StatefulSet: it does not wait for one pod before it starts the next.
    first_ordinal: int = 0  # For a StatefulSet.
    next_revision: str = ""  # For a StatefulSet with OnDelete: the revision that a deleted pod returns as.
    tolerations: Tolerations = ()  # For a DaemonSet: those of its pod template.
    part_of: str = ""  # The key of the workload that its pods belong to, if that is another.
    retries: JobRetries | None = None
    allows_surge: bool = False  # For a Deployment: its strategy lets an old and a new pod run side by side.
    min_ready: int = 0  # A pod must be ready for this many seconds before it is available.
    creation_failure: str = ""  # For a Deployment: the API server's reason for refusing its new pods.
    uid: str = ""
    controller: str = ""  # For a StatefulSet: the key of the object that controls it.


def workload_of(pod: Pod) -> str:
    """Return the key of a pod's workload. A pod with no owner is a workload of its own."""
    return pod.template.workload or workload_key(pod.namespace, "Pod", pod.name)


def occupies_node(pod: Pod) -> bool:
    """Whether the pod must be gone before its node counts as empty."""
    return not (pod.template.is_daemon or pod.template.marks.static or pod.status.finished)
