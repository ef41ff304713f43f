"""Reads which version of Kubernetes a cluster has, and says which kinds that version serves."""

import re
from collections.abc import Iterable

import structlog

from reconciler.cluster.store import Store
from reconciler.model.versions import SINCE, Feature
from reconciler.wire.kinds import AnyKind
from reconciler.wire.values import Raw

log = structlog.get_logger()

STORAGE_GROUP, DEVICE_GROUP = "storage.k8s.io", "resource.k8s.io"
# Only the pods that have volumes or devices need the kinds of these groups.
PLACEMENT_GROUPS = STORAGE_GROUP, DEVICE_GROUP
MODELLED_MINORS = range(33, 38)

_MINOR = re.compile(r"(\d{1,4})\+?")  # Some providers add a plus.
_RELEASE = re.compile(r"v?1\.(\d{1,4})\b")


def minor_of_server(info: Raw) -> int | None:
    """The minor version that an API server behaves as, from its `/version`. It may emulate an older one."""
    matches = (
        _MINOR.fullmatch(str(info.get("emulationMinor"))),
        _MINOR.fullmatch(str(info.get("minor"))),
        _RELEASE.match(str(info.get("gitVersion"))),
    )
    return min((int(match[1]) for match in matches if match), default=None)


def minor_of_newest_kubelet(nodes: Iterable[Raw]) -> int | None:
    """The least minor version that the API server can have, since no kubelet may be newer than it."""
    minors = []
    for node in nodes:
        try:
            match = _RELEASE.match(node["status"]["nodeInfo"]["kubeletVersion"])
        except (KeyError, TypeError):
            continue
        if match:
            minors.append(int(match[1]))
    return max(minors, default=None)


def set_minor(store: Store, minor: int | None) -> None:
    """Put a version in force, and warn if it is not modelled. With None, the last one stays."""
    if minor is None or minor == store.kubernetes_minor.get(""):
        return
    if minor not in MODELLED_MINORS:
        nearest = min(MODELLED_MINORS, key=lambda each: abs(each - minor))
        log.warning(
            "This version of Kubernetes is not modelled, so placement follows the nearest that is",
            kubernetes=f"1.{minor}",
            nearest=f"1.{nearest}",
        )
    store.kubernetes_minor.put("", minor)


def is_served(kind: AnyKind, minor: int | None) -> bool:
    """Whether this version may serve the kind.

    Asking the server would not tell: it refuses a request that lacks a rule before it looks for the kind.
    """
    if minor is None or kind.group != DEVICE_GROUP:
        return True
    return minor >= SINCE[Feature.DEVICE_TAINT_RULES if kind.name == "DeviceTaintRule" else Feature.DEVICES]
