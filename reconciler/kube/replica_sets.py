"""Reads ReplicaSets and their pods from the API server, since a put-back cannot rest on a watch.

All raise ApiError.
"""

from reconciler.disruption.surplus import members
from reconciler.kube.client import Client, Raw
from reconciler.model.marks import TEMPLATE_HASH
from reconciler.model.pods import Pod
from reconciler.wire.values import controller_of

_DESIRED_REPLICAS = "deployment.kubernetes.io/desired-replicas"


async def is_in_surplus(client: Client, pod: Raw) -> bool:
    """Whether the pod still runs, and its ReplicaSet has more pods than it wants."""
    metadata = pod["metadata"]
    owner, digest = controller_of(pod), (metadata.get("labels") or {}).get(TEMPLATE_HASH)
    name = owner["name"] if owner else (metadata.get("generateName") or "").removesuffix("-")
    if metadata.get("deletionTimestamp") or not (name and digest):
        return False
    replica_set = await find_live(client, metadata["namespace"], name)
    if not replica_set:
        return False
    return bool(len(await pods_of(client, replica_set, digest)) > replica_set["spec"]["replicas"])


async def find_live(client: Client, namespace: str, name: str) -> Raw | None:
    """The ReplicaSet, unless it is gone or being deleted."""
    found = await find(client, namespace, name)
    return None if found and found["metadata"].get("deletionTimestamp") else found


async def find(client: Client, namespace: str, name: str) -> Raw | None:
    """The ReplicaSet, unless it is gone. Our role allows a list, but no get."""
    found = await _listed(client, namespace, {"fieldSelector": f"metadata.name={name}"})
    return found[0] if found else None


async def _listed(client: Client, namespace: str, query: dict[str, str]) -> list[Raw]:
    return [
        each async for each in client.list_all(f"/apis/apps/v1/namespaces/{namespace}/replicasets", query)
    ]


async def pods_of(client: Client, replica_set: Raw, digest: str) -> list[Pod]:
    path = f"/api/v1/namespaces/{replica_set['metadata']['namespace']}/pods"
    pods = [each async for each in client.list_all(path, {"labelSelector": f"{TEMPLATE_HASH}={digest}"})]
    return members(replica_set, pods)


async def has_all_replicas(client: Client, namespace: str, deployment_uid: str) -> bool:
    """Whether the Deployment's other ReplicaSets run all the pods that it wants, and those are ready."""
    listed = await _listed(client, namespace, {})
    own = [each for each in listed if (controller_of(each) or {}).get("uid") == deployment_uid]
    if not own or any(each["metadata"].get("deletionTimestamp") for each in own):
        return False
    if wanted := sum(each["spec"]["replicas"] for each in own):
        return bool(wanted <= sum(each["status"].get("readyReplicas", 0) for each in own))
    # The ReplicaSets of earlier revisions are empty too, so this alone shows a Deployment that wants no pods.
    newest = max((each["metadata"] for each in own), key=lambda each: each["creationTimestamp"])
    return (newest.get("annotations") or {}).get(_DESIRED_REPLICAS) == "0"


def is_orphaning(replica_set: Raw | None) -> bool:
    """Whether it is being deleted with `--cascade=orphan`."""
    metadata = replica_set["metadata"] if replica_set else {}
    return bool(metadata.get("deletionTimestamp")) and "orphan" in (metadata.get("finalizers") or ())
