"""Pods and nodes as large as a real cluster stores them."""

import uuid
from functools import cache

from reconciler.model.durations import parse_time, show_time
from reconciler.sandbox import objects

CREATED = "2025-01-01T00:00:00Z"
TOLERATED_TAINT = "bench/probe"
REVISION = "5d8f7c9b6"

_TOLERATIONS = [
    {
        "key": f"node.kubernetes.io/{key}",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 300,
    }
    for key in ("not-ready", "unreachable")
]
_TOKEN_VOLUME = {
    "name": "kube-api-access",
    "projected": {
        "defaultMode": 420,
        "sources": [
            {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        ],
    },
}
_MOUNT = {
    "name": "kube-api-access",
    "readOnly": True,
    "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount",
}
_CONDITIONS = [
    {"type": name, "status": "True", "lastProbeTime": None, "lastTransitionTime": CREATED}
    for name in ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
]


def uid(*parts):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, repr(parts)))


def node(name, zone):
    result = objects.node(name, zone=zone, labels={"pool": "general", "kubernetes.io/os": "linux"})
    result["metadata"] |= {"uid": uid(name), "creationTimestamp": CREATED}
    status = result["status"]
    status["conditions"] += [
        {"type": kind, "status": "False", "lastHeartbeatTime": CREATED, "lastTransitionTime": CREATED}
        for kind in ("MemoryPressure", "DiskPressure", "PIDPressure")
    ]
    status["images"] = [
        {"names": [f"app-{index}@sha256:{index:064}"], "sizeBytes": 10**8} for index in range(20)
    ]
    return result


def pod(name, namespace, app, node, *, generation=0, cpu=100, tolerant=True, **spec):
    """A running replica of `app`. `cpu` is in millicores. Each generation has a UID of its own."""
    result = _pod(name, namespace, app, node, generation, cpu, tolerant, spec)
    result["metadata"]["managedFields"] = _managed_fields()
    return result


def _pod(name, namespace, app, node, generation, cpu, tolerant, spec):
    identity = uid(namespace, name, generation)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-{REVISION}", "controller": True}
    probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
    container = {
        "name": "app",
        "image": f"{app}:1.0",
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "env": [{"name": f"SETTING_{index}", "value": f"{app}-value-{index}"} for index in range(8)],
        "resources": {"requests": {"cpu": f"{cpu}m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}},
        "volumeMounts": [_MOUNT],
        "livenessProbe": probe,
        "readinessProbe": probe,
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent",
    }
    running = {
        "name": "app",
        "state": {"running": {"startedAt": CREATED}},
        "ready": True,
        "started": True,
        "restartCount": 0,
        "image": f"{app}:1.0",
        "imageID": f"{app}@sha256:{0:064}",
        "containerID": f"containerd://{identity.replace('-', '') * 2}",
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "generateName": f"{owner['name']}-",
            "namespace": namespace,
            "uid": identity,
            "creationTimestamp": CREATED,
            "labels": {"app": app, "team": namespace, "pod-template-hash": REVISION},
            "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "8080"},
            "ownerReferences": [owner | {"uid": uid(namespace, app)}],
        },
        "spec": {
            "nodeName": node,
            "containers": [container],
            "volumes": [_TOKEN_VOLUME],
            "restartPolicy": "Always",
            "terminationGracePeriodSeconds": 30,
            "dnsPolicy": "ClusterFirst",
            "serviceAccountName": "default",
            "schedulerName": "default-scheduler",
            "priority": 0,
            "tolerations": _TOLERATIONS
            + ([{"key": TOLERATED_TAINT, "operator": "Exists"}] if tolerant else []),
            **spec,
        },
        "status": {
            "phase": "Running",
            "qosClass": "Burstable",
            "hostIP": "10.0.0.1",
            "podIP": "10.1.0.1",
            "startTime": CREATED,
            "conditions": _CONDITIONS,
            "containerStatuses": [running],
        },
    }


def owned_by(kind, pod):
    """Give a Deployment's pod the owner and the labels that it would have under this kind."""
    if kind == "Deployment":
        return pod
    metadata = pod["metadata"]
    [owner], labels = metadata["ownerReferences"], metadata["labels"]
    owner |= {"kind": kind, "name": labels["app"], "apiVersion": "batch/v1" if kind == "Job" else "apps/v1"}
    del labels["pod-template-hash"]
    if kind == "Job":
        own = {"controller-uid": owner["uid"], "job-name": owner["name"]}
        labels |= own | {f"batch.kubernetes.io/{key}": value for key, value in own.items()}
        metadata["finalizers"], pod["spec"]["restartPolicy"] = ["batch.kubernetes.io/job-tracking"], "Never"
    else:
        labels["controller-revision-hash"] = f"{owner['name']}-{REVISION}"
        labels["statefulset.kubernetes.io/pod-name"] = metadata["name"]
        labels["apps.kubernetes.io/pod-index"] = metadata["name"].rpartition("-")[2]
    return pod


def born(pod, seconds):
    """Give the pod times of its own, this long after CREATED."""
    created, started, ready = (show_time(parse_time(CREATED) + seconds + delay) for delay in (0, 1, 9))
    pod["metadata"]["creationTimestamp"], pod["status"]["startTime"] = created, started
    times = started, started, ready, ready, created
    pod["status"]["conditions"] = [
        each | {"lastTransitionTime": at} for each, at in zip(_CONDITIONS, times, strict=True)
    ]
    return pod


def owners_of(pod, replicas):
    """The objects that own this pod and its siblings."""
    [owner], labels = pod["metadata"]["ownerReferences"], pod["metadata"]["labels"]
    kind, app, namespace = owner["kind"], labels["app"], pod["metadata"]["namespace"]
    shared = {
        key: value for key, value in labels.items() if not key.endswith(("/zone", "/pod-name", "/pod-index"))
    }
    spec = {
        key: value for key, value in pod["spec"].items() if key not in ("nodeName", "priority", "volumes")
    }
    metadata = {"namespace": namespace, "labels": shared, "generation": 1, "creationTimestamp": CREATED}
    metadata["managedFields"] = _managed_fields()
    made = {
        "apiVersion": owner["apiVersion"],
        "kind": kind,
        "metadata": metadata | {"name": owner["name"], "uid": owner["uid"]},
        "spec": {
            "selector": {"matchLabels": {"app": app}},
            "template": {"metadata": {"labels": shared}, "spec": spec},
        },
        "status": {"active": 1} if kind == "Job" else {"observedGeneration": 1, "replicas": replicas},
    }
    if kind != "Job":
        made["spec"]["replicas"] = replicas
    if kind == "StatefulSet":
        made["status"] |= dict.fromkeys(("currentRevision", "updateRevision"), f"{app}-{REVISION}")
    if kind == "ReplicaSet":
        identity = {"name": app, "uid": uid(namespace, app, "Deployment")}
        status = made["status"] | {"updatedReplicas": replicas}
        yield made | {"kind": "Deployment", "metadata": metadata | identity, "status": status}
        reference = identity | {"apiVersion": "apps/v1", "kind": "Deployment", "controller": True}
        made["metadata"]["ownerReferences"] = [reference]
    yield made


def touched(pod, count):
    """The pod after a status update that no strategy reads."""
    pod["status"]["containerStatuses"][0]["imageID"] = f"app@sha256:{count:064}"
    return pod


@cache
def _managed_fields():
    """The same for every pod, so it is made once."""
    sample = _pod("name", "namespace", "app", "node", 0, 100, True, {})
    del sample["spec"]["nodeName"]  # Binding sets it, which managedFields do not record.
    owned = {"kube-controller-manager": ("metadata", "spec"), "kubelet": ("status",)}
    entry = {"operation": "Update", "apiVersion": "v1", "time": CREATED, "fieldsType": "FieldsV1"}
    return [
        entry | {"manager": manager, "fieldsV1": _fields({part: sample[part] for part in parts})}
        for manager, parts in owned.items()
    ]


def _fields(value):
    if isinstance(value, dict):
        return {f"f:{key}": _fields(each) for key, each in value.items()}
    if isinstance(value, list):
        keyed = [(key, each) for each in value for key in ("name", "type") if key in each]
        return {f'k:{{"{key}":"{each[key]}"}}': _fields(each) for key, each in keyed}
    return {}
