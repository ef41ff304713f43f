"""Terse builders of API objects and policies, as plain dicts."""

from collections.abc import Mapping
from typing import Any

import yaml

from reconciler.model.durations import show_time
from reconciler.model.owners import group_of
from reconciler.model.pods import PREFERRED, REQUIRED
from reconciler.sandbox.objects import HOSTNAME, ZONE, Object, deployment, pod_template
from reconciler.settings.autoscaler import STATUS_CONFIG_MAP
from reconciler.strategies.registry import STRATEGIES

START = 1_900_000_000.0  # A simulation's clock starts here.
Labels = Mapping[str, str] | None
Named = str | Mapping[str, Mapping[str, Any]]


def namespace(name: str, labels: Labels = None, annotations: Labels = None) -> Object:
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def pod(
    name: str,
    node: str | None = None,
    *,
    namespace: str = "default",
    owner: str | bool | None = True,
    owner_kind: str = "ReplicaSet",
    **template: Any,
) -> Object:
    """A pod whose controller does not exist, so nothing replaces it.

    `owner` names that controller; True makes the pod a workload of its own, and None leaves it bare.
    `owner_kind` can end in a group, as in `Cluster.example.com`.
    Other keywords go to `pod_template`: labels, annotations, cpu, memory and fields of the spec.
    """
    result: Object = {"apiVersion": "v1", "kind": "Pod", **pod_template(**template)}
    result["metadata"] |= {"name": name, "namespace": namespace}
    if node:
        result["spec"]["nodeName"] = node
    if owner:
        owner = name if owner is True else owner
        kind, _, group = owner_kind.partition(".")
        result["metadata"]["ownerReferences"] = [
            {
                "apiVersion": f"{group or group_of('', kind)}/v1".lstrip("/"),
                "kind": kind,
                "name": owner,
                "uid": f"{namespace}-{owner}",
                "controller": True,
            }
        ]
    return result


def replica_set(name: str, replicas: int = 1, **keywords: Any) -> Object:
    return deployment(name, replicas, **keywords) | {"kind": "ReplicaSet"}


def pdb(app: str, *, name: str | None = None, namespace: str = "default", **spec: Any) -> Object:
    """A PodDisruptionBudget for the pods labelled `app=APP`: `pdb("web", minAvailable=2)`."""
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name or app, "namespace": namespace},
        "spec": {"selector": {"matchLabels": {"app": app}}, **spec},
    }


def released(pod: Object) -> Object:
    """The pod as a surge leaves it, but for the undo record."""
    metadata, labels = pod["metadata"], dict(pod["metadata"]["labels"])
    digest, replica_set = labels.pop("pod-template-hash"), metadata["ownerReferences"][0]
    annotations = metadata.get("annotations", {}) | {"reconciler.descheduler.io/released-from": digest}
    deployment = {"kind": "Deployment", "name": replica_set["name"].rpartition("-")[0], "uid": "deployment"}
    owners = [replica_set | {"controller": False}, replica_set | deployment]
    changed = {"labels": labels, "annotations": annotations, "ownerReferences": owners}
    return pod | {"metadata": metadata | changed}


def anti_affinity(app: str, key: str = HOSTNAME) -> Object:
    """A pod's `affinity` that keeps it away from pods labelled `app=APP`."""
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def spread(app: str, key: str = ZONE, max_skew: int = 1, when: str = "DoNotSchedule") -> Object:
    """One of a pod's `topologySpreadConstraints`."""
    selector = {"matchLabels": {"app": app}}
    return {"topologyKey": key, "maxSkew": max_skew, "whenUnsatisfiable": when, "labelSelector": selector}


def profile(*strategies: Named, name: str = "default", evictor: Object | None = None) -> Object:
    """A profile. Each strategy is a name, or a dict of names to args. `evictor` is DefaultEvictor's args."""
    args: Object = {}
    for strategy in strategies:
        args |= {strategy: {}} if isinstance(strategy, str) else strategy
    plugins: Object = {}
    for strategy in args:
        point = "balance" if strategy in STRATEGIES and STRATEGIES[strategy].balancing else "deschedule"
        plugins.setdefault(point, {"enabled": []})["enabled"].append(strategy)
    if evictor is not None:
        args["DefaultEvictor"] = evictor
    config = [{"name": plugin, "args": values} for plugin, values in args.items()]
    return {"name": name, "pluginConfig": config, "plugins": plugins}


def policy(*strategies: Named, evictor: Object | None = None, **top_level: Any) -> Object:
    """A policy of one profile: `policy({"PodLifeTime": {...}}, guards={...})`. Or pass `profiles`."""
    profiles = [profile(*strategies, evictor=evictor)]
    return {
        "apiVersion": "descheduler/v1alpha2",
        "kind": "DeschedulerPolicy",
        "profiles": profiles,
        **top_level,
    }


def running(
    pod: Object, age: float = 3600, ready: bool = True, phase: str = "Running", **status: Any
) -> Object:
    """Give a pod the status of one that started `age` seconds before START."""
    born = show_time(START - age)
    pod["metadata"]["creationTimestamp"] = born
    conditions = [{"type": "Ready", "status": str(ready), "lastTransitionTime": born}]
    pod["status"] = {"phase": phase, "startTime": born, "conditions": conditions, **status}
    return pod


def replicas(
    app: str,
    *nodes: str | None,
    age: float = 3600,
    ready: bool = True,
    labels: Labels = None,
    **template: Any,
) -> list[Object]:
    """`app-0`, `app-1`... of one owner, one on each node named."""
    labels = {"app": app, **(labels or {})}
    pods = (pod(f"{app}-{i}", node, owner=app, labels=labels, **template) for i, node in enumerate(nodes))
    return [running(each, age, ready) for each in pods]


def budget(app: str, allowed: int, healthy: int = 9, desired: int = 1, **keywords: Any) -> Object:
    status = {"disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": desired}
    return pdb(app, **keywords) | {"status": status}


def beside(app: str, key: str = HOSTNAME) -> Object:
    """A pod's `affinity` that requires a partner."""
    return {"podAffinity": {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]}}


def preferably_apart(app: str) -> Object:
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAntiAffinity": {PREFERRED: [{"weight": 100, "podAffinityTerm": term}]}}


def unschedulable(pod: Object, since: float = START - 3600) -> Object:
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    pod["metadata"]["creationTimestamp"] = show_time(since)
    pod["status"] = {"phase": "Pending", "conditions": [condition | {"lastTransitionTime": show_time(since)}]}
    return pod


def autoscaler_status(
    groups: Mapping[str, tuple[int, int]],
    *,
    growing: Mapping[str, float] | None = None,
    nodes: int | None = None,
    config_map: str = STATUS_CONFIG_MAP,
) -> Object:
    """The cluster autoscaler's ConfigMap, with each group's size and minimum: `{"web": (5, 3)}`.

    `growing` has the time at which a group was asked for one more node. `nodes` counts the whole cluster.
    """
    listed = []
    for name, (size, minimum) in groups.items():
        counts = {"nodeCounts": {"registered": {"total": size}}, "minSize": minimum}
        target, scale_up = size, {"status": "NoActivity"}
        if growing and name in growing:
            target += 1
            scale_up = {"status": "InProgress", "lastTransitionTime": show_time(growing[name])}
        listed.append({"name": name, "health": counts | {"cloudProviderTarget": target}, "scaleUp": scale_up})
    status: Object = {"autoscalerStatus": "Running", "nodeGroups": listed}
    if nodes is not None:
        status["clusterWide"] = {"health": {"nodeCounts": {"registered": {"total": nodes}}}}
    metadata = dict(zip(("namespace", "name"), config_map.split("/"), strict=True))
    data = {"status": yaml.safe_dump(status)}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
