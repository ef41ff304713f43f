"""The annotations and labels that speak to a descheduler."""

EVICT = "descheduler.alpha.kubernetes.io/evict"
PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
REQUEST_EVICT_ONLY = "descheduler.alpha.kubernetes.io/request-evict-only"
EVICTION_IN_PROGRESS = "descheduler.alpha.kubernetes.io/eviction-in-progress"
WINDOW = "reconciler.descheduler.io/window"
PROFILE = "reconciler.descheduler.io/profile"
PAUSED = "reconciler.descheduler.io/paused"
PAUSED_UNTIL = "reconciler.descheduler.io/paused-until"
MIRROR = "kubernetes.io/config.mirror"
SOURCE = "kubernetes.io/config.source"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
AUTOSCALER_MARKS = SAFE_TO_EVICT, DO_NOT_DISRUPT
# With the value "true", each keeps its autoscaler from removing a node. The first also covers its pods.
KEEP_NODE_MARKS = (DO_NOT_DISRUPT, "cluster-autoscaler.kubernetes.io/scale-down-disabled")
# Those that are read on pods. A pause is read on namespaces alone.
ANNOTATIONS = frozenset(
    [EVICT, PREFER_NO_EVICTION, REQUEST_EVICT_ONLY, EVICTION_IN_PROGRESS, WINDOW, PROFILE]
).union([MIRROR, SOURCE, DELETION_COST, INDEX_FAILURES], AUTOSCALER_MARKS)

MAX_MARK_LENGTH = 4096
