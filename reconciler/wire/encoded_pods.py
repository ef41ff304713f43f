"""Reads pods straight from their messages, as most of a cluster's bytes are pods.

Each shared part of a pod is looked up by the undecoded fields that it is read from. Only a part that is new
is decoded, by the readers that JSON uses.
"""

import sys
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from reconciler.model.pods import (
    STAYING,
    TERMINATING,
    Pod,
    SchedulingSpec,
    Status,
    Template,
    packed_times,
    presence_of,
)
from reconciler.wire import pods, values
from reconciler.wire.marks import POD_ANNOTATIONS
from reconciler.wire.protobuf.compiler import Message, compile_messages, known_part
from reconciler.wire.protobuf.invalid_text import with_valid_text
from reconciler.wire.protobuf.schema import DECLARED, MESSAGES
from reconciler.wire.protobuf.view import View, view_of
from reconciler.wire.scheduling import derived_qos, node_features, read_needs
from reconciler.wire.storage import read_pod_volumes
from reconciler.wire.values import MALFORMED, shared, text

_RULES = """
    nodeSelector=7:*bytes hostNetwork=11:bool affinity=18:bytes schedulerName=19 tolerations=22:*bytes
    preemptionPolicy=31 overhead=32:*bytes topologySpreadConstraints=33:*bytes schedulingGates=38:*Present
    resourceClaims=39:*bytes resources=40:bytes"""
_PARTS = {
    # These fields are read of every pod.
    "Own": "metadata=1:OwnMetadata spec=2:OwnSpec status=3:OwnStatus",
    "OwnMetadata": """
        name=1 namespace=3 uid=5 resourceVersion=6 creationTimestamp=8:Time deletionTimestamp=9:Time
        labels=11:*bytes annotations=12:*TextEntry ownerReferences=13:*bytes""",
    "OwnSpec": """
        volumes=1:*Volume containers=2:*KeyContainer restartPolicy=3 nodeName=10
        initContainers=20:*KeyContainer priorityClassName=24 priority=25:int
        workloadRef=42:WorkloadReference schedulingGroup=43:SchedulingGroup""",
    "OwnStatus": "conditions=2:*OwnCondition startTime=7:Time qosClass=9",
    "OwnCondition": "lastTransitionTime=4:Time",
    # These are the key of its SchedulingSpec.
    "NeedsKey": "spec=2:NeedsSpec",
    "NeedsSpec": f"containers=2:*NeedsContainer initContainers=20:*NeedsContainer {_RULES}",
    "NeedsContainer": "ports=6:*bytes resources=8:bytes restartPolicy=24",
    # These add the resources that the status says its containers hold, and the features that it uses.
    "HeldKey": "spec=2:HeldSpec status=3:HeldStatus",
    "HeldSpec": f"containers=2:*HeldContainer initContainers=20:*HeldContainer hostUsers=37:bool {_RULES}",
    "HeldContainer": """
        name=1 ports=6:*bytes resources=8:bytes volumeMounts=9:*Mount restartPolicy=24
        restartPolicyRules=25:*RestartRule""",
    "HeldStatus": """
        containerStatuses=8:*Held initContainerStatuses=10:*Held extendedResourceClaimStatus=18:Present""",
    "Held": "name=1 allocatedResources=10:*bytes resources=11:Requests",
    "Requests": "requests=2:*bytes",
    "SpreadKeys": "matchLabelKeys=8:*string",
    # These complete its Template's key. Volumes' names are left out, as the token's differs in each pod.
    "TemplateKey": "metadata=1:KeyMetadata spec=2:KeySpec status=3:KeyStatus",
    "KeyMetadata": "namespace=3 labels=11:*bytes ownerReferences=13:*bytes",
    "KeySpec": """
        volumes=1:*KeyVolume containers=2:*KeyContainer restartPolicy=3 initContainers=20:*KeyContainer
        priorityClassName=24 priority=25:int workloadRef=42:bytes schedulingGroup=43:bytes""",
    "KeyVolume": "source=2:VolumeSource",
    "KeyContainer": "image=2",
    "KeyStatus": "qosClass=9",
    # These are the key of its Status.
    "StatusKey": "metadata=1:StateMetadata status=3:State",
    "StateMetadata": "finalizers=14:*string",
    "State": """
        phase=1 conditions=2:*StateCondition reason=4 containerStatuses=8:*StateContainer
        initContainerStatuses=10:*StateContainer nominatedNodeName=11
        ephemeralContainerStatuses=13:*StateContainer""",
    "StateCondition": "type=1 status=2 reason=5",
    "StateContainer": "state=2:ContainerState restartCount=5:int",
}
_MESSAGES = compile_messages(DECLARED | _PARTS)
_OWN, _NEEDS, _HELD, _TEMPLATE, _STATUS = (
    _MESSAGES[name] for name in ("Own", "NeedsKey", "HeldKey", "TemplateKey", "StatusKey")
)


class EncodedPod(View):
    """A pod's bytes, with a view of its identity. Making one raises DecodeError."""

    __slots__ = ("data",)

    def __init__(self, data: bytes) -> None:
        try:
            super().__init__(_OWN.FromString(data))
        except DecodeError:
            super().__init__(_OWN.FromString(data := with_valid_text("Pod", data)))
        self.data = data


def uid_of(raw: EncodedPod) -> str:
    uid: str = raw.message.metadata.uid
    return uid or values.uid_of(raw)


def read_pod(raw: EncodedPod) -> Pod:
    try:
        return _read_pod(raw)
    except DecodeError:
        return _read_pod(EncodedPod(with_valid_text("Pod", raw.data)))


def _read_pod(raw: EncodedPod) -> Pod:
    own = raw.message
    metadata, status = own.metadata, own.status
    uid, name, node = metadata.uid, metadata.name, sys.intern(own.spec.nodeName)
    presence = TERMINATING if metadata.HasField("deletionTimestamp") else STAYING
    transitions = [each.lastTransitionTime.seconds for each in status.conditions]
    try:
        template = _template(raw.data, metadata, own.spec, status)
        state = _status(known_part(_STATUS, raw.data))
        return Pod(
            uid,
            name,
            node,
            template,
            state,
            presence_of(presence is TERMINATING, template.marks, state),
            packed_times([metadata.creationTimestamp.seconds, status.startTime.seconds, *transitions]),
        )
    except MALFORMED as error:
        return pods.unreadable_pod(view_of("Pod", raw.data), node, presence, error)


def _template(data: bytes, metadata: Message, spec: Message, status: Message) -> Template:
    needs_key = _needs_key(data, metadata)
    annotations = {each.key: each.value for each in metadata.annotations if each.key in POD_ANNOTATIONS}
    digest = blake2b(needs_key + known_part(_TEMPLATE, data), digest_size=16)
    if annotations:
        digest.update(repr(annotations).encode())
    if preset_node := _preset_node(data):
        digest.update(preset_node.encode())
    template = pods.templates.get(key := digest.digest())
    if template and not template.ephemeral_volumes:
        return template

    volumes = read_pod_volumes(View(each) for each in spec.volumes if each.source.ListFields())
    if volumes.ephemeral and (template := pods.templates.get(key := key + repr(volumes.ephemeral).encode())):
        return template

    namespace, labels = sys.intern(metadata.namespace), dict(map(_label, metadata.labels))
    if not (needs := pods.needs.get(needs_key)):
        needs = pods.needs[needs_key] = _read_needs(data, namespace, labels)
    qos = pods.QOS.get(status.qosClass)
    template = pods.templates[key] = pods.new_template(
        namespace,
        {
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": list(map(_owner, metadata.ownerReferences)),
        },
        needs,
        priority=spec.priority if spec.HasField("priority") else None,
        priority_class=spec.priorityClassName,
        qos=derived_qos(view_of("Pod", data)["spec"]) if qos is None else qos,
        images=[each.image for each in spec.containers],
        init_images=[each.image for each in spec.initContainers],
        volumes=volumes,
        restart_policy=spec.restartPolicy,
        pod_group=pods.pod_group_of(View(spec)),
        preset_node=preset_node,
    )
    return template


def _preset_node(data: bytes) -> str:
    if b'"f:nodeName"' not in data:  # This spares nearly every pod the decoding of its managedFields.
        return ""
    whole = view_of("Pod", data)
    return pods.preset_node_of(whole["metadata"], whole["spec"])


class _Asked(NamedTuple):
    """The key of what a pod's spec asks for, and what else its SchedulingSpec depends on."""

    key: bytes
    in_namespace: bool
    label_keys: list[str]
    may_hold_other_resources: bool


@lru_cache(maxsize=256)
def _asked(part: bytes) -> _Asked:
    pod = _HELD.FromString(part)
    spread, features = pod.spec.topologySpreadConstraints, " ".join(node_features(View(pod.spec)))
    return _Asked(
        blake2b(known_part(_NEEDS, part) + features.encode(), digest_size=16).digest(),
        bool(spread) or pod.spec.HasField("affinity"),
        [key for each in spread for key in _MESSAGES["SpreadKeys"].FromString(each).matchLabelKeys],
        _may_hold_other_resources(pod.spec, pod.status),
    )


def _needs_key(data: bytes, metadata: Message) -> bytes:
    key, in_namespace, label_keys, may_hold_other_resources = _asked(known_part(_HELD, data))
    more: list[Any] = [metadata.namespace] if in_namespace else []
    if label_keys:
        more.append(list(map(dict(map(_label, metadata.labels)).get, label_keys)))
    if may_hold_other_resources:
        whole = view_of("Pod", data)
        more += filter(None, pods.held_resources(whole["spec"], whole["status"]))
    return blake2b(key + repr(more).encode(), digest_size=16).digest() if more else key


def _may_hold_other_resources(spec: Message, status: Message) -> bool:
    """Whether the status may disagree with the spec, as it does only in a resize."""
    if spec.HasField("resources") or status.HasField("extendedResourceClaimStatus"):
        return True
    for containers, states in (
        (spec.containers, status.containerStatuses),
        (spec.initContainers, status.initContainerStatuses),
    ):
        if states:
            asked = {
                each.name: _MESSAGES["Requests"].FromString(each.resources).requests[:] for each in containers
            }
            for state in states:
                for held in state.resources.requests[:], state.allocatedResources[:]:
                    if held and held != asked.get(state.name):
                        return True
    return False


def _read_needs(data: bytes, namespace: str, labels: dict[str, str]) -> SchedulingSpec:
    whole = view_of("Pod", data)
    spec = whole["spec"]
    return read_needs(spec, namespace, labels, *pods.held_resources(spec, whole.get("status", {})))


@lru_cache(maxsize=1024)
def _status(key: bytes) -> Status:
    whole = view_of("Pod", key)
    return pods.read_status(whole.get("metadata", {}), whole.get("status", {}))


@lru_cache(maxsize=4096)
def _label(entry: bytes) -> tuple[str, str]:
    pair = MESSAGES["TextEntry"].FromString(entry)
    return shared(text(pair.key)), shared(text(pair.value))


@lru_cache(maxsize=256)
def _owner(reference: bytes) -> dict[str, Any]:
    owner = MESSAGES["OwnerReference"].FromString(reference)
    return {key: getattr(owner, key) for key in ("apiVersion", "kind", "name", "uid", "controller")}
