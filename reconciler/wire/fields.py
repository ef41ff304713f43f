"""The fields that decisions read, by kind. A saved snapshot holds these and nothing else.

A dict names the keys to keep, a list of one shape applies it to each item, and WHOLE keeps a value
as it is. DIGEST keeps a digest of a text that may be private, and is only compared with others. A field that
a reader in this package starts to read must be added here; a test checks that.
"""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

from reconciler.model import marks
from reconciler.model.nodes import ZONE_LABELS
from reconciler.wire.marks import POD_ANNOTATIONS
from reconciler.wire.objects import BIND_COMPLETED, SELECTED_NODE, read_policy
from reconciler.wire.pods import SCHEDULING_FIELDS
from reconciler.wire.storage import BETA_CLASS, DEFAULT_CLASS_MARKS, MIGRATED

Fields = dict[str, Any]

WHOLE, DIGEST = object(), object()


def _whole(*keys: str) -> Fields:
    return dict.fromkeys(keys, WHOLE)


_NAMED = _whole("name", "namespace")
_MARKED = _NAMED | _whole("labels") | {"annotations": _whole(*marks.ANNOTATIONS)}
_OWNED = {"ownerReferences": [_whole("apiVersion", "kind", "name", "uid", "controller")]}
_MIGRATED_DISKS = {field: {name: DIGEST} for field, name, _, _ in MIGRATED}
_CONTAINER = _whole("name", "image", "restartPolicy") | {
    "resources": _whole("requests", "limits"),
    "ports": [_whole("containerPort", "hostPort", "hostIP", "protocol")],
    "restartPolicyRules": [_whole("action")],
    "volumeMounts": [_whole("bindMountOptions")],
}
_CLAIM_TEMPLATE = {"metadata": {"annotations": _whole(BETA_CLASS)}, "spec": _whole("storageClassName")}
_POD_CLAIM = _whole("name", "resourceClaimName", "resourceClaimTemplateName")
_POD_VOLUME = _MIGRATED_DISKS | {
    "name": WHOLE,
    "persistentVolumeClaim": _whole("claimName"),
    "emptyDir": {},
    "iscsi": {"iqn": DIGEST},
    "hostPath": {},
    "ephemeral": {"volumeClaimTemplate": _CLAIM_TEMPLATE},
    "image": _whole("reference"),
}
_CONTAINER_STATUS = _whole("name", "restartCount", "allocatedResources") | {
    "resources": _whole("requests"),
    "state": {"waiting": _whole("reason"), "terminated": _whole("reason", "exitCode")},
}
_CREATION_FIELDS = {"f:metadata": _whole("f:generateName"), "f:spec": _whole("f:nodeName")}
POD = {
    "metadata": _MARKED
    | _whole("uid", "creationTimestamp", "deletionTimestamp", "finalizers")
    | _OWNED
    | {"annotations": _whole(*POD_ANNOTATIONS), "managedFields": [{"fieldsV1": _CREATION_FIELDS}]},
    "spec": _whole("nodeName", "priority", "priorityClassName", *SCHEDULING_FIELDS)
    | _whole("restartPolicy", "workloadRef", "schedulingGroup")
    | {
        "containers": [_CONTAINER],
        "initContainers": [_CONTAINER],
        "resourceClaims": [_POD_CLAIM],
        "volumes": [_POD_VOLUME],
    },
    "status": _whole("phase", "reason", "startTime", "qosClass", "nominatedNodeName")
    | {
        "conditions": [_whole("type", "status", "reason", "lastTransitionTime")],
        "resources": _whole("requests"),
        "allocatedResources": WHOLE,
        "extendedResourceClaimStatus": {"requestMappings": [_whole("resourceName")]},
        "containerStatuses": [_CONTAINER_STATUS],
        "initContainerStatuses": [_CONTAINER_STATUS],
        "ephemeralContainerStatuses": [_CONTAINER_STATUS],
    },
}
NODE = {
    "metadata": _MARKED
    | _whole("creationTimestamp", "deletionTimestamp")
    | {"annotations": _whole(*marks.ANNOTATIONS, *marks.KEEP_NODE_MARKS)},
    "spec": _whole("taints", "unschedulable"),
    "status": _whole("allocatable", "capacity", "images", "declaredFeatures")
    | {"conditions": [_whole("type", "status", "lastTransitionTime")]},
}
_PAUSE_FIELDS = {"f:metadata": {"f:annotations": _whole(f"f:{marks.PAUSED}", f"f:{marks.PAUSED_UNTIL}")}}
NAMESPACE = {
    "metadata": _MARKED
    | _whole("deletionTimestamp")
    | {"annotations": _whole(*marks.ANNOTATIONS, marks.PAUSED, marks.PAUSED_UNTIL)}
    | {"managedFields": [_whole("time") | {"fieldsV1": _PAUSE_FIELDS}]}
}
PDB = {
    "metadata": _NAMED | _whole("generation"),
    "spec": _whole("selector", "unhealthyPodEvictionPolicy", "maxUnavailable"),
    "status": _whole("observedGeneration", "disruptionsAllowed", "disruptedPods")
    | _whole("currentHealthy", "desiredHealthy", "expectedPods"),
}
SERVICE = {"metadata": _NAMED, "spec": _whole("selector")}
CLAIM = {
    "metadata": _NAMED
    | _whole("deletionTimestamp")
    | _OWNED
    | {"annotations": _whole(BETA_CLASS, BIND_COMPLETED, SELECTED_NODE)},
    "spec": _whole("storageClassName", "volumeName", "accessModes"),
    "status": _whole("phase"),
}
VOLUME = {
    "metadata": _NAMED | {"labels": _whole(*ZONE_LABELS), "annotations": _whole(BETA_CLASS)},
    "spec": _whole("nodeAffinity", "accessModes", "storageClassName")
    | _MIGRATED_DISKS
    | {"csi": {"driver": WHOLE, "volumeHandle": DIGEST}},
    "status": _whole("phase"),
}
CSI_NODE = {"metadata": _NAMED, "spec": {"drivers": [{"name": WHOLE, "allocatable": _whole("count")}]}}
CSI_DRIVER = {"metadata": _NAMED, "spec": _whole("storageCapacity", "preventPodSchedulingIfMissing")}
ATTACHMENT = {
    "metadata": _NAMED,
    "spec": _whole("attacher", "nodeName") | {"source": _whole("persistentVolumeName")},
}
STORAGE_CLASS = _whole("provisioner", "volumeBindingMode", "allowedTopologies") | {
    "metadata": _NAMED | _whole("creationTimestamp") | {"annotations": _whole(*DEFAULT_CLASS_MARKS)}
}
PRIORITY_CLASS = {"metadata": _NAMED, "value": WHOLE}
# Specs are kept whole, so that what we do not model still shows. Drivers' own configuration is left out.
_CLAIM_SPEC = {"devices": _whole("requests", "constraints")}
_RESULT = _whole("driver", "pool", "device", "adminAccess")
RESOURCE_SLICE = {"metadata": _NAMED, "spec": WHOLE}
DEVICE_CLASS = {
    "metadata": _NAMED | _whole("creationTimestamp"),
    "spec": _whole("selectors", "extendedResourceName"),
}
DEVICE_TAINT_RULE = {"metadata": _NAMED, "spec": _whole("deviceSelector", "taint")}
CLAIM_TEMPLATE = {"metadata": _NAMED, "spec": {"spec": _CLAIM_SPEC}}
RESOURCE_CLAIM = {
    "metadata": _NAMED | _whole("deletionTimestamp") | _OWNED,
    "spec": _CLAIM_SPEC,
    "status": {
        "allocation": _whole("nodeSelector") | {"devices": {"results": [_RESULT]}},
        "reservedFor": [_whole("apiGroup", "resource", "uid")],
    },
}
_TEMPLATE_CONTAINER = _whole("name", "restartPolicy") | {"resources": _whole("requests", "limits")}
WORKLOAD = {
    "metadata": _NAMED | _whole("uid", "generation", "deletionTimestamp") | _OWNED,
    "spec": _whole(
        "replicas", "podManagementPolicy", "parallelism", "completions", "suspend", "paused", "ordinals"
    )
    | _whole("backoffLimit", "backoffLimitPerIndex", "podFailurePolicy", "strategy", "minReadySeconds")
    | {
        "updateStrategy": _whole("type"),
        "template": {
            "metadata": _whole("labels"),
            "spec": _whole("nodeName", "priorityClassName", "resources", "overhead", "tolerations")
            | {"containers": [_TEMPLATE_CONTAINER], "initContainers": [_TEMPLATE_CONTAINER]}
            | {"resourceClaims": [_POD_CLAIM]},
        },
    },
    "status": _whole("observedGeneration", "replicas", "updatedReplicas", "currentRevision", "updateRevision")
    | _whole("desiredNumberScheduled", "succeeded", "failed", "failedIndexes", "uncountedTerminatedPods")
    | {"conditions": [_whole("type", "status", "reason")]},
}
POLICY = {"metadata": _NAMED | _whole("uid", "creationTimestamp", "deletionTimestamp"), "spec": WHOLE}


def trim(raw: Mapping[str, Any], fields: Fields) -> dict[str, Any]:
    if fields is POLICY:
        raw = read_policy(raw)  # It may nest too deeply to be written.
    kept: dict[str, Any] = _keep(raw, fields)
    if fields is POLICY:
        # A key beside `spec` gets the policy refused, whatever it holds.
        kept |= dict.fromkeys(key for key in raw if key not in (*kept, "apiVersion", "kind", "status"))
    return kept


def _keep(value: Any, shape: Any) -> Any:
    if shape is WHOLE or not value:
        return value
    if shape is DIGEST and isinstance(value, str):
        return blake2b(value.encode(errors="replace"), digest_size=8).hexdigest()
    if isinstance(shape, dict) and isinstance(value, dict):
        return {key: _keep(each, shape[key]) for key, each in value.items() if key in shape}
    if isinstance(shape, list) and isinstance(value, list):
        return [_keep(each, shape[0]) for each in value]
    return "malformed"  # It could hold anything. This stays as unreadable as it was.
