"""The annotations and labels that a descheduler reads and writes."""

from typing import NamedTuple

EVICT = "descheduler.alpha.kubernetes.io/evict"
PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
REQUEST_EVICT_ONLY = "descheduler.alpha.kubernetes.io/request-evict-only"
EVICTION_IN_PROGRESS = "descheduler.alpha.kubernetes.io/eviction-in-progress"
WINDOW = "reconciler.descheduler.io/window"
PROFILE = "reconciler.descheduler.io/profile"
PAUSED = "reconciler.descheduler.io/paused"
PAUSED_UNTIL = "reconciler.descheduler.io/paused-until"
SURGE = "reconciler.descheduler.io/surge"
MOVE = "reconciler.descheduler.io/move"  # The annotation that holds an UndoRecord.
AVOID = "reconciler.descheduler.io/avoid"  # The key of our soft taint.
# A released pod has the value of its label TEMPLATE_HASH in the first of these annotations. The second lists
# the other pods that its ReplicaSet had then.
RELEASED_FROM = "reconciler.descheduler.io/released-from"
SIBLINGS = "reconciler.descheduler.io/siblings"
# A pod that is to go in place of a released one has its earlier DELETION_COST in this annotation.
COST_BEFORE = "reconciler.descheduler.io/cost-before"
TEMPLATE_HASH = "pod-template-hash"
MIRROR = "kubernetes.io/config.mirror"
SOURCE = "kubernetes.io/config.source"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
DAEMON_POD = "cluster-autoscaler.kubernetes.io/daemonset-pod"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
AUTOSCALER_MARKS = SAFE_TO_EVICT, DO_NOT_DISRUPT
# With the value "true", each keeps its autoscaler from removing a node. The first also covers its pods.
KEEP_NODE_MARKS = (DO_NOT_DISRUPT, "cluster-autoscaler.kubernetes.io/scale-down-disabled")
# An autoscaler puts one of these taints on a node that it is removing.
REMOVAL_TAINTS = "karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"
# The cluster autoscaler puts this soft taint on a node that it will remove if it stays unneeded.
DELETION_CANDIDATE = "DeletionCandidateOfClusterAutoscaler"
# These are read on pods. A pause is read on namespaces alone.
ANNOTATIONS = frozenset(
    [EVICT, PREFER_NO_EVICTION, REQUEST_EVICT_ONLY, EVICTION_IN_PROGRESS, WINDOW, PROFILE, SURGE, MOVE]
).union(
    [MIRROR, SOURCE, DELETION_COST, INDEX_FAILURES, RELEASED_FROM, COST_BEFORE],
    [*AUTOSCALER_MARKS, SAFE_VOLUMES, DAEMON_POD],
)

MAX_MARK_LENGTH = 4096


class UndoRecord(NamedTuple):
    """Who has tainted a node or released a pod, and for how long. By default, anyone may undo it now."""

    by: str = ""  # A controller gives its Lease's namespace and name. A drain gives `drain/NODE`.
    strategy: str = ""
    until: float = 0.0  # From then on, any installation may undo it.


class Author(NamedTuple):
    """The maker of writes: a controller's installation, or a drain of some nodes."""

    name: str
    nodes: frozenset[str] = frozenset()  # A drain signs for each node, so that a later one of it takes over.

    def name_on(self, node: str) -> str:
        return f"{self.name}/{node}" if self.nodes else self.name

    def may_undo(self, record: UndoRecord, node: str, now: float) -> bool:
        """Whether a write on this node, or on one of its pods, is ours to undo."""
        if not self.nodes:
            return record.by == self.name or now >= record.until
        signed_for = record.by.removeprefix(f"{self.name}/")
        return (signed_for != record.by and signed_for in self.nodes) or (
            node in self.nodes and now >= record.until
        )
