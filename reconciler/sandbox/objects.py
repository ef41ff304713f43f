"""Builds and reads the objects of a sandbox cluster, as plain dicts."""

from collections.abc import Mapping, Sequence
from typing import Any

Object = dict[str, Any]

ZONE = "topology.kubernetes.io/zone"
HOSTNAME = "kubernetes.io/hostname"


def path_of(obj: Object, *, collection: bool = False) -> str:
    """Return an object's path. It is taken to be namespaced if its metadata names a namespace."""
    version, kind, metadata = obj["apiVersion"], obj["kind"].lower(), obj["metadata"]
    plural = kind[:-1] + "ies" if kind.endswith("y") else kind + ("es" if kind.endswith("s") else "s")
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    scope = f"/namespaces/{metadata['namespace']}" if metadata.get("namespace") else ""
    return f"{root}{scope}/{plural}" + ("" if collection else f"/{metadata['name']}")


def items_of(listing: Object) -> list[Object]:
    """Return a list's items, with the kind and version that the server leaves out."""
    kind = {"apiVersion": listing["apiVersion"], "kind": listing["kind"].removesuffix("List")}
    return [kind | item for item in listing["items"] or ()]


def taint(text: str) -> Object:
    """Build a taint from kubectl's `key[=value][:effect]`. The effect defaults to NoSchedule."""
    pair, _, effect = text.partition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "effect": effect or "NoSchedule"} | ({"value": value} if value else {})


def node(
    name: str,
    *,
    labels: Mapping[str, str] | None = None,
    zone: str | None = None,
    taints: Sequence[str] = (),
    cpu: str = "8",
    memory: str = "32Gi",
    pods: int = 110,
    ready: bool = True,
    **spec: Any,
) -> Object:
    resources = {"cpu": cpu, "memory": memory, "pods": str(pods)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {HOSTNAME: name, **({ZONE: zone} if zone else {}), **(labels or {})},
        },
        "spec": {"taints": [taint(text) for text in taints], **spec},
        "status": {
            "capacity": resources,
            "allocatable": dict(resources),
            "conditions": [{"type": "Ready", "status": str(ready)}],
        },
    }


def node_affinity(key: str, *values: str) -> Object:
    """A pod's `affinity` that requires a node label."""
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def pod_template(
    *,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    cpu: str | None = "100m",
    memory: str | None = "64Mi",
    **spec: Any,
) -> Object:
    """Build a pod template. Other keywords are fields of the pod's spec, such as `nodeSelector`."""
    requests = {name: amount for name, amount in (("cpu", cpu), ("memory", memory)) if amount}
    return {
        "metadata": {"labels": dict(labels or {}), "annotations": dict(annotations or {})},
        "spec": {
            "containers": [{"name": "app", "image": "app", "resources": {"requests": requests}}],
            **spec,
        },
    }


def deployment(
    name: str,
    replicas: int = 1,
    *,
    namespace: str = "default",
    labels: Mapping[str, str] | None = None,
    **template: Any,
) -> Object:
    """Build a Deployment whose pods carry the label `app=NAME`. Other keywords go to `pod_template`."""
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": pod_template(labels={"app": name, **(labels or {})}, **template),
        },
    }


def is_ready(pod: Object) -> bool:
    conditions = pod["status"].get("conditions", ())
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]
