"""Terse builders of API objects and policies, as plain dicts."""

from reconciler.sandbox.kubelets import PREFIX
from reconciler.sandbox.objects import HOSTNAME, ZONE, deployment, node, node_affinity, pod_template, taint
from reconciler.testing.objects import (
    anti_affinity,
    namespace,
    pdb,
    pod,
    policy,
    profile,
    released,
    replica_set,
    spread,
)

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


def kubelet(**orders):
    """Annotations for the simulated kubelets, such as `kubelet(ready_after="never", restarts=5)`."""
    return {PREFIX + name.replace("_", "-"): str(value) for name, value in orders.items()}


def statefulset(name, replicas=1, **keywords):
    result = deployment(name, replicas, **keywords) | {"kind": "StatefulSet"}
    result["spec"] |= {"serviceName": name, "podManagementPolicy": "Parallel"}
    return result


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


def service(name, selector, namespace="default"):
    spec = {"selector": selector, "clusterIP": "None"}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec,
    }


def preferring(value, key=HOSTNAME):
    """A pod's `affinity` that prefers a node label."""
    term = {
        "weight": 1,
        "preference": {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]},
    }
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
