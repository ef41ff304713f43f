"""Terse builders of API objects and policies, as plain dicts."""

from reconciler.sandbox.kubelets import PREFIX
from reconciler.sandbox.objects import HOSTNAME, ZONE, deployment, node, node_affinity, pod_template, taint

__all__ = [
    "HOSTNAME",
    "ZONE",
    "anti_affinity",
    "daemonset",
    "deployment",
    "job",
    "kubelet",
    "namespace",
    "node",
    "node_affinity",
    "pdb",
    "pod",
    "policy",
    "preferring",
    "profile",
    "released",
    "replica_set",
    "service",
    "spread",
    "statefulset",
    "taint",
]

BALANCING = {
    "ConsolidateNodes",
    "MakeRoomForPendingPods",
    "RemoveDuplicates",
    "LowNodeUtilization",
    "HighNodeUtilization",
    "RemovePodsViolatingTopologySpreadConstraint",
}


def kubelet(**orders):
    """Annotations for the simulated kubelets, such as `kubelet(ready_after="never", restarts=5)`."""
    return {PREFIX + name.replace("_", "-"): str(value) for name, value in orders.items()}


def namespace(name, labels=None, annotations=None):
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def pod(name, node=None, *, namespace="default", owner=True, owner_kind="ReplicaSet", **template):
    """A pod whose controller does not exist, so nothing replaces it.

    `owner` names that controller; True makes the pod a workload of its own, and None leaves it bare.
    Other keywords go to `pod_template`: labels, annotations, cpu, memory and fields of the spec.
    """
    result = {"apiVersion": "v1", "kind": "Pod", **pod_template(**template)}
    result["metadata"] |= {"name": name, "namespace": namespace}
    if node:
        result["spec"]["nodeName"] = node
    if owner:
        owner = name if owner is True else owner
        result["metadata"]["ownerReferences"] = [
            {
                "apiVersion": "batch/v1" if owner_kind == "Job" else "apps/v1",
                "kind": owner_kind,
                "name": owner,
                "uid": f"{namespace}-{owner}",
                "controller": True,
            }
        ]
    return result


def statefulset(name, replicas=1, **keywords):
    result = deployment(name, replicas, **keywords) | {"kind": "StatefulSet"}
    result["spec"] |= {"serviceName": name, "podManagementPolicy": "Parallel"}
    return result


def replica_set(name, replicas=1, **keywords):
    return deployment(name, replicas, **keywords) | {"kind": "ReplicaSet"}


def daemonset(name, **keywords):
    result = deployment(name, **keywords) | {"kind": "DaemonSet"}
    del result["spec"]["replicas"]
    return result


def job(name, *, namespace="default", spec=None, **template):
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"template": pod_template(labels={"app": name}, restartPolicy="Never", **template)}
        | (spec or {}),
    }


def pdb(app, *, name=None, namespace="default", **spec):
    """Covers the pods labelled `app=APP`: `pdb("web", minAvailable=2)`."""
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name or app, "namespace": namespace},
        "spec": {"selector": {"matchLabels": {"app": app}}, **spec},
    }


def service(name, selector, namespace="default"):
    spec = {"selector": selector, "clusterIP": "None"}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec,
    }


def released(pod):
    """The pod as a surge leaves it, but for the undo record."""
    metadata, labels = pod["metadata"], dict(pod["metadata"]["labels"])
    labels["reconciler.descheduler.io/released-from"] = labels.pop("pod-template-hash")
    owners = [metadata["ownerReferences"][0] | {"controller": False}]
    return pod | {"metadata": metadata | {"labels": labels, "ownerReferences": owners}}


def anti_affinity(app, key=HOSTNAME):
    """A pod's `affinity` that keeps it away from pods labelled `app=APP`."""
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def preferring(value, key=HOSTNAME):
    """A pod's `affinity` that prefers a node label."""
    term = {
        "weight": 1,
        "preference": {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]},
    }
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}


def spread(app, key=ZONE, max_skew=1, when="DoNotSchedule"):
    """One of a pod's `topologySpreadConstraints`."""
    selector = {"matchLabels": {"app": app}}
    return {"topologyKey": key, "maxSkew": max_skew, "whenUnsatisfiable": when, "labelSelector": selector}


def profile(*strategies, name="default", evictor=None):
    """Each strategy is a name, or a dict of names to args. `evictor` is DefaultEvictor's args."""
    args = {}
    for strategy in strategies:
        args |= {strategy: {}} if isinstance(strategy, str) else strategy
    plugins = {}
    for strategy in args:
        point = "balance" if strategy in BALANCING else "deschedule"
        plugins.setdefault(point, {"enabled": []})["enabled"].append(strategy)
    if evictor is not None:
        args["DefaultEvictor"] = evictor
    config = [{"name": plugin, "args": values} for plugin, values in args.items()]
    return {"name": name, "pluginConfig": config, "plugins": plugins}


def policy(*strategies, evictor=None, **top_level):
    """A policy of one profile: `policy({"PodLifeTime": {...}}, guards={...})`. Or pass `profiles`."""
    profiles = [profile(*strategies, evictor=evictor)]
    return {
        "apiVersion": "descheduler/v1alpha2",
        "kind": "DeschedulerPolicy",
        "profiles": profiles,
        **top_level,
    }
