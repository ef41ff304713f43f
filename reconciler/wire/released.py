"""Reads what a release leaves on a pod."""

import re

from reconciler.model.marks import MOVE, RELEASED_FROM, TEMPLATE_HASH
from reconciler.model.systems import DEPLOYMENT, REPLICA_SET
from reconciler.wire.values import Raw

_HASH = re.compile(r"[a-z0-9]{1,63}")


def released_hash(metadata: Raw) -> str:
    """The `pod-template-hash` that a release took from the pod; empty if it is not as a release leaves one.

    A release gives it two owners. Deleting one of them with `--cascade=orphan` takes that reference away.
    """
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    # The first format of the undo record had the hash in a label.
    digest = str(annotations.get(RELEASED_FROM) or labels.get(RELEASED_FROM) or "")
    if TEMPLATE_HASH in labels or not _HASH.fullmatch(digest):
        return ""
    references = metadata.get("ownerReferences") or []
    owners = [each for each in references if not is_bystander(each)]
    match [(each["kind"], bool(each.get("controller"))) for each in owners]:
        case []:
            is_released = MOVE in annotations and not references
        case [(DEPLOYMENT.kind, True)]:
            is_released = True
        case [(REPLICA_SET.kind, False)] | [(REPLICA_SET.kind, False), (DEPLOYMENT.kind, True)]:
            is_released = owners[0]["name"].endswith(f"-{digest}")
        case _:
            is_released = False
    return digest if is_released else ""


def is_bystander(owner: Raw) -> bool:
    """Whether it is an owner that somebody else has added, and that does not control the pod."""
    return owner["kind"] not in (REPLICA_SET.kind, DEPLOYMENT.kind) and not owner.get("controller")


def owner_reference(metadata: Raw, kind: str) -> Raw | None:
    return next((each for each in metadata.get("ownerReferences") or () if each["kind"] == kind), None)


def replica_set_name(metadata: Raw) -> str:
    """The ReplicaSet that a released pod came from. It is empty for a copy, such as `kubectl debug` makes."""
    digest = released_hash(metadata)
    if owner := owner_reference(metadata, REPLICA_SET.kind):
        return str(owner["name"])
    if owner := owner_reference(metadata, DEPLOYMENT.kind):
        return f"{owner['name']}-{digest}"
    prefix: str = metadata.get("generateName") or ""
    return prefix.removesuffix("-") if prefix.endswith(f"-{digest}-") else ""
