"""The patches that take a pod out of its ReplicaSet, and give it back."""

from collections.abc import Iterable

from reconciler.disruption.steps.json_patch import Patch, Raw, metadata_path, remove, require, set_annotations
from reconciler.model.marks import COST_BEFORE, RELEASED_FROM, SIBLINGS, TEMPLATE_HASH
from reconciler.model.systems import DEPLOYMENT, REPLICA_SET
from reconciler.wire.released import is_bystander, owner_reference, released_hash, replica_set_name

_OWNERS = "/metadata/ownerReferences"


def short_name(pod: str) -> str:
    """The random end of a pod's name, which tells it from the other pods of its ReplicaSet."""
    return pod[-5:]


def release(pod: Raw, deployment_uid: str, siblings: Iterable[str]) -> Patch | None:
    """The operations that release the pod; None if it cannot be released. `siblings` are pods' names.

    Its Deployment becomes its controller, since `kubectl drain` refuses a pod that has none. It gains no
    label, since that would change its identity in Cilium.
    """
    metadata = pod["metadata"]
    owners, digest = metadata.get("ownerReferences") or [], (metadata.get("labels") or {}).get(TEMPLATE_HASH)
    is_controlled = [(each["kind"], each.get("controller")) for each in owners] == [(REPLICA_SET.kind, True)]
    is_going = metadata.get("deletionTimestamp") or COST_BEFORE in (metadata.get("annotations") or {})
    if is_going or not (is_controlled and digest):
        return None
    deployment = {
        "apiVersion": "apps/v1",
        "kind": DEPLOYMENT.kind,
        "name": owners[0]["name"].removesuffix(f"-{digest}"),
        "uid": deployment_uid,
        "controller": True,
    }
    return [
        *_unchanged(metadata),
        *remove(pod, "labels", TEMPLATE_HASH),
        {"op": "add", "path": _OWNERS, "value": [owners[0] | {"controller": False}, deployment]},
        *set_annotations({RELEASED_FROM: digest, SIBLINGS: " ".join(sorted(map(short_name, siblings)))}),
    ]


def put_back(pod: Raw) -> Patch | None:
    """The operations that give the pod back to its ReplicaSet; None if it is not released.

    A pod that has lost its reference gets only its label, and is adopted by that. A copy of a released pod
    only loses our marks.
    """
    metadata = pod["metadata"]
    if not (digest := released_hash(metadata)) or metadata.get("deletionTimestamp"):
        return None
    patch = _unchanged(metadata)
    if replica_set_name(metadata):
        owner = owner_reference(metadata, REPLICA_SET.kind)
        owners = [{**owner, "controller": True}] if owner else []
        owners += filter(is_bystander, metadata.get("ownerReferences") or ())
        patch.append({"op": "add", "path": _OWNERS, "value": owners})
        if not metadata.get("labels"):
            patch.append({"op": "add", "path": "/metadata/labels", "value": {}})
        patch.append({"op": "add", "path": metadata_path("labels", TEMPLATE_HASH), "value": digest})
    return [
        *patch,
        *remove(pod, "labels", RELEASED_FROM),
        *remove(pod, "annotations", RELEASED_FROM, SIBLINGS),
    ]


def _unchanged(metadata: Raw) -> Patch:
    return [
        require("/metadata/uid", metadata["uid"]),
        require("/metadata/deletionTimestamp", None),
        require(_OWNERS, metadata.get("ownerReferences")),
    ]
