"""Builders of the API objects that only our own tests need, as plain dicts."""

from reconciler.sandbox.kubelets import PREFIX
from reconciler.sandbox.objects import HOSTNAME, deployment, pod_template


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


GPU_CLAIM = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]


def one_gpu_on(*nodes):
    """A device on each node, its class, and the template that a pod with `resourceClaims=GPU_CLAIM` uses."""

    def obj(kind, spec, **metadata):
        return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}

    def slice_of(node):
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": "gpu.example.com", "nodeName": node, "pool": pool, "devices": [{"name": "gpu-0"}]}
        return obj("ResourceSlice", spec, name=node)

    claim = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}
    return [
        obj("DeviceClass", {}, name="gpu"),
        obj("ResourceClaimTemplate", {"spec": claim}, name="gpu", namespace="default"),
        *map(slice_of, nodes),
    ]
