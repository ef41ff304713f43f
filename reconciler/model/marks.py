"""The annotations and labels that speak to a descheduler."""

from collections.abc import Mapping
from typing import Any

from reconciler.model.pods import Marks

EVICT = "descheduler.alpha.kubernetes.io/evict"
PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
REQUEST_EVICT_ONLY = "descheduler.alpha.kubernetes.io/request-evict-only"
EVICTION_IN_PROGRESS = "descheduler.alpha.kubernetes.io/eviction-in-progress"
WINDOW = "reconciler.descheduler.io/window"
PROFILE = "reconciler.descheduler.io/profile"
MIRROR = "kubernetes.io/config.mirror"
SOURCE = "kubernetes.io/config.source"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
AUTOSCALER_MARKS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
ANNOTATIONS = frozenset(
    [EVICT, PREFER_NO_EVICTION, REQUEST_EVICT_ONLY, EVICTION_IN_PROGRESS, WINDOW, PROFILE]
).union([MIRROR, SOURCE, DELETION_COST], AUTOSCALER_MARKS)

MAX_MARK_LENGTH = 4096


def _says(metadata: Mapping[str, Any], key: str, word: str) -> bool:
    # Quotes too: a value quoted twice by a template still means what it says.
    return any(
        str((metadata.get(place) or {}).get(key)).strip(" \t\r\n\"'").lower() == word
        for place in ("annotations", "labels")
    )


def opted_out(metadata: Mapping[str, Any]) -> bool:
    return _says(metadata, EVICT, "false")


def annotation(metadata: Mapping[str, Any], key: str) -> str | None:
    """Cut one past the limit, so that its reader can tell that it was too long."""
    annotations = metadata.get("annotations") or {}
    return str(annotations[key])[: MAX_MARK_LENGTH + 1] if key in annotations else None


def read_marks(metadata: Mapping[str, Any]) -> Marks:
    annotations = metadata.get("annotations") or {}
    try:
        cost = int(annotations.get(DELETION_COST, 0))
    except ValueError:
        cost = 0
    return Marks(
        opted_out=opted_out(metadata),
        autoscaler=next((key for key, word in AUTOSCALER_MARKS.items() if _says(metadata, key, word)), ""),
        forced=EVICT in annotations and not opted_out(metadata),
        prefers_to_stay=PREFER_NO_EVICTION in annotations,
        static=MIRROR in annotations or annotations.get(SOURCE, "api") != "api",
        window=annotation(metadata, WINDOW),
        profile=annotation(metadata, PROFILE),
        request_only=REQUEST_EVICT_ONLY in annotations,
        in_progress=EVICTION_IN_PROGRESS in annotations,
        deletion_cost=cost,
    )
