"""Reads pods, from either encoding.

The schema divides a pod into parts. Each part that pods can share is a function of its bytes alone, behind a
small cache. A list has a workload's pods next to each other, so most pods find their parts there.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from google.protobuf.message import DecodeError

from reconciler.model.marks import SAFE_VOLUMES, TEMPLATE_HASH
from reconciler.model.owners import Owner, infer_workload
from reconciler.model.pods import (
    NO_MARKS,
    Condition,
    Containers,
    Pod,
    SchedulingSpec,
    Status,
    Template,
    packed_times,
    presence_of,
)
from reconciler.model.roles import NO_ROLE, role_of
from reconciler.model.selectors import Labels
from reconciler.model.storage import EphemeralVolume
from reconciler.model.systems import POD_GROUP
from reconciler.wire.marks import MARK_LABELS, POD_ANNOTATIONS, read_marks
from reconciler.wire.protobuf.compiler import known_bytes
from reconciler.wire.protobuf.conversion import as_json, message_of
from reconciler.wire.protobuf.decoding import Decoded, decode, with_valid_text
from reconciler.wire.protobuf.schema import MESSAGES
from reconciler.wire.released import is_bystander, released_hash
from reconciler.wire.requests import derived_qos, read_requests
from reconciler.wire.scheduling import read_node_rules, read_peer_rules
from reconciler.wire.storage import read_disk_volumes, read_ephemeral_volumes, read_pod_volumes
from reconciler.wire.values import (
    MALFORMED,
    Message,
    Raw,
    compact,
    describe,
    name_of,
    namespace_of,
    optional,
    read_owner,
    shared,
    shared_text,
    uid_of,
)

_JOB_TRACKING = "batch.kubernetes.io/job-tracking"
_POD_NAME = "statefulset.kubernetes.io/pod-name"
_BUILT_IN_OWNERS = "v1", "apps/v1", "batch/v1"
_QOS = {"BestEffort": 0, "Burstable": 1, "Guaranteed": 2}
_ONE_SLOT = SchedulingSpec({"pods": 1})
_SHARED, _STATUS, _BODY, _NEEDS, _REQUESTS, _NODES, _PEERS, _RARE = (
    MESSAGES[f"{name}Part"].FromString
    for name in ("Shared", "Status", "Body", "Needs", "Requests", "Nodes", "Peers", "Rare")
)
# The specs that are in use, by the hash of their values. Equal ones are then one object, however far apart.
_specs: WeakValueDictionary[int, SchedulingSpec] = WeakValueDictionary()


@dataclass(slots=True, eq=False)
class _Body:
    """What a pod's template has from its spec. Replicas share it even if their labels differ."""

    fields: dict[str, Any]  # These go into the Template as they are.
    needs_part: bytes
    resize_is_infeasible: bool
    spread_keys: list[str]  # Its spread constraints read these of its labels.
    pod_group: str
    has_ephemeral_volumes: bool


def read_pod(raw: Raw) -> Pod:
    """Read a pod. This raises only if it has no name, since even an unreadable pod takes room."""
    if not raw["metadata"]["name"]:
        raise KeyError("name")
    try:
        pod = raw if type(raw) is Decoded else Decoded("Pod", message_of("Pod", raw).SerializeToString())
        try:
            return _read(pod, pod.data)
        except DecodeError:
            return _read(pod, with_valid_text("Pod", pod.data))
    except MALFORMED as error:
        return _unreadable(as_json(decode("Pod", raw.data)) if type(raw) is Decoded else raw, describe(error))


def _read(pod: Decoded, data: bytes) -> Pod:
    own, identity = pod.message, pod["metadata"]
    metadata, own_status, node = own.metadata, own.status, sys.intern(own.spec.nodeName)
    status, body = _status_and_body(known_bytes(_SHARED(data)))
    annotations = _annotations(*metadata.annotations[:])
    names_volumes = annotations and SAFE_VOLUMES in dict(annotations)
    template = _template(
        body,
        identity["namespace"],
        tuple(metadata.labels[:]),
        annotations,
        tuple(metadata.ownerReferences[:]),
        read_ephemeral_volumes(_RARE(data).spec.volumes) if body.has_ephemeral_volumes else (),
        read_disk_volumes(_RARE(data).spec.volumes) if names_volumes else (),
        # Searching the bytes spares nearly every pod the decoding of its managedFields.
        node if b'"f:nodeName"' in data and _was_created_on_node(_RARE(data).metadata) else "",
    )
    transitions = own_status.conditions.lastTransitionTime.seconds[:]
    if len(transitions) != len(status.conditions):  # Some condition has no time.
        transitions = [each.lastTransitionTime.seconds for each in _RARE(data).status.conditions]
    is_terminating = metadata.deletionTimestamp.HasField("seconds")
    if is_terminating:
        transitions = [*transitions, metadata.deletionTimestamp.seconds]
    name, name_in_label = identity["name"], template.labels.get(_POD_NAME, "")
    return Pod(
        identity["uid"] or uid_of(pod),
        name_in_label if name_in_label == name else name,  # The two then take the memory of one.
        node,
        template,
        status,
        presence_of(is_terminating, template.marks, status),
        packed_times([metadata.creationTimestamp.seconds, own_status.startTime.seconds, *transitions]),
    )


def _unreadable(raw: Raw, why: str) -> Pod:
    metadata, spec = raw["metadata"], raw.get("spec")
    node, labels = spec.get("nodeName") if isinstance(spec, dict) else None, metadata.get("labels")
    if not (isinstance(labels, dict) and all(isinstance(each, str) for each in (*labels, *labels.values()))):
        labels = {}
    template = Template(namespace_of(raw), labels, _ONE_SLOT, unreadable=why)
    presence = presence_of(bool(metadata.get("deletionTimestamp")), NO_MARKS, Status())
    return Pod(uid_of(raw), name_of(raw), node if isinstance(node, str) else "", template, Status(), presence)


def _was_created_on_node(metadata: Message) -> bool:
    """Whether the pod's controller created it with a `nodeName`.

    The API server lists that field in `managedFields` when a client writes it, and not when a pod is bound.
    """
    for entry in metadata.managedFields:
        written = as_json(entry.fieldsV1)
        if "f:nodeName" not in written.get("f:spec", ()):
            continue
        # Kubernetes' own controllers always write generateName. A pod without it was made by someone else.
        is_generated = "f:generateName" in written.get("f:metadata", ())
        for owner in metadata.ownerReferences:
            if owner.controller and (is_generated or owner.apiVersion not in _BUILT_IN_OWNERS):
                return True
    return False


@lru_cache(maxsize=256)
def _status_and_body(part: bytes) -> tuple[Status, _Body]:
    status, resize_is_infeasible = _status(known_bytes(_STATUS(part)))
    return status, _body(known_bytes(_BODY(part)), resize_is_infeasible)


@lru_cache(maxsize=256)
def _body(part: bytes, resize_is_infeasible: bool) -> _Body:
    pod = _BODY(part)
    spec, qos = pod.spec, _QOS.get(pod.status.qosClass)
    if not (images := [each.image for each in spec.containers[:]]):
        raise KeyError("containers")
    volumes = [each.source for each in spec.volumes[:] if each.source.ListFields()]
    fields = {
        "priority": optional(spec, "priority"),
        "priority_class": shared_text(spec.priorityClassName),
        "qos": derived_qos(spec) if qos is None else qos,
        "images": shared(tuple(sorted(images))),
        "init_images": shared(tuple([each.image for each in spec.initContainers[:]])),
        "restarts": spec.restartPolicy in ("", "Always"),
    }
    return _Body(
        fields=fields | read_pod_volumes(volumes) if volumes else fields,
        needs_part=known_bytes(_NEEDS(part)),
        resize_is_infeasible=resize_is_infeasible,
        spread_keys=[key for each in spec.topologySpreadConstraints[:] for key in each.matchLabelKeys],
        pod_group=_pod_group(spec),
        has_ephemeral_volumes=any(each.HasField("ephemeral") for each in volumes),
    )


@lru_cache(maxsize=256)  # The store finds the twin of a template that has dropped out of this cache.
def _template(
    body: _Body,
    namespace: str,
    encoded_labels: tuple[bytes, ...],
    annotation_pairs: tuple[tuple[str, str], ...],
    references: tuple[bytes, ...],
    ephemeral_volumes: tuple[EphemeralVolume, ...],
    disk_volumes: tuple[str, ...],
    preset_node: str,
) -> Template:
    namespace = sys.intern(namespace or "default")
    labels, annotations = dict(map(_label, encoded_labels)), dict(annotation_pairs)
    marks, released_from = NO_MARKS, ""
    if annotations or not MARK_LABELS.isdisjoint(labels):
        owned_by = [as_json(decode("OwnerReference", each)) for each in references]
        marked = {"labels": labels, "annotations": annotations, "ownerReferences": owned_by}
        marks, released_from = shared(read_marks(marked, disk_volumes)), released_hash(marked)
    owners, controlled = _owners(namespace, references, bool(released_from))
    signs = {**annotations, POD_GROUP: body.pod_group} if body.pod_group else annotations
    role, workload, revision = role_of(namespace, labels, signs), "", ""
    if owners and released_from:
        workload, revision = infer_workload(owners[0], {TEMPLATE_HASH: released_from})
    elif owners:
        workload, revision = infer_workload(owners[0], labels)
        if role.owner and owners[0].system.stable_names:  # Its StatefulSet is one part of that owner.
            workload = role.owner
    spread_labels = tuple([(key, labels[key]) for key in body.spread_keys if key in labels])
    return Template(
        namespace,
        compact(labels),
        _needs(body.needs_part, body.resize_is_infeasible, namespace, spread_labels),
        marks,
        owners,
        sys.intern(workload),
        shared_text(revision),
        controlled=controlled,
        role=role if role is NO_ROLE else shared(role),
        ephemeral_volumes=ephemeral_volumes,
        preset_node=preset_node,
        **body.fields,
    )


@lru_cache(maxsize=16)  # One pod's annotations can take 256 KiB.
def _annotations(*entries: bytes) -> tuple[tuple[str, str], ...]:
    """The annotations that we read."""
    pairs = [decode("Annotation", each) for each in entries]
    return tuple([(each.key, each.value) for each in pairs if each.key in POD_ANNOTATIONS])


@lru_cache(maxsize=512)
def _label(entry: bytes) -> tuple[str, str]:
    pair = decode("TextEntry", entry)
    return shared_text(pair.key), shared_text(pair.value)


@lru_cache(maxsize=256)
def _owners(namespace: str, encoded: tuple[bytes, ...], is_released: bool) -> tuple[tuple[Owner, ...], bool]:
    """Return the owners with the controller first, and whether the first one controls the pod."""
    references = [decode("OwnerReference", each) for each in encoded]
    if is_released:  # Its Deployment only stands in as its controller.
        references = [each for each in references if not is_bystander(as_json(each))][:1]
    references.sort(key=lambda each: not each.controller)
    owners = tuple([read_owner(namespace, each) for each in references])
    return owners, bool(references) and (is_released or references[0].controller)


def _pod_group(spec: Message) -> str:
    """The name of the pod's group in Kubernetes' own API; empty if it has none."""
    if not (spec.HasField("workloadRef") or spec.HasField("schedulingGroup")):
        return ""
    reference, group = spec.workloadRef, spec.schedulingGroup
    names = reference.name, reference.podGroup, reference.podGroupReplicaKey, group.podGroupName
    return "/".join(filter(None, names))


@lru_cache(maxsize=256)
def _needs(
    part: bytes, resize_is_infeasible: bool, namespace: str, spread_labels: tuple[tuple[str, str], ...]
) -> SchedulingSpec:
    fields = _requests(known_bytes(_REQUESTS(part)), resize_is_infeasible) | _nodes(known_bytes(_NODES(part)))
    if (peers := _PEERS(part).spec).topologySpreadConstraints or peers.affinity.ListFields():
        labels: Labels = dict(spread_labels)
        fields |= read_peer_rules(peers, namespace, labels, fields["choice"], fields["tolerations"])
    needs = SchedulingSpec(**fields)
    known = _specs.setdefault(needs.hash_of_values(), needs)
    return known if known.equals(needs) else needs


@lru_cache(maxsize=256)
def _requests(part: bytes, resize_is_infeasible: bool) -> dict[str, Any]:
    return read_requests(_REQUESTS(part), resize_is_infeasible)


@lru_cache(maxsize=256)
def _nodes(part: bytes) -> dict[str, Any]:
    return read_node_rules(_NODES(part).spec)


@lru_cache(maxsize=1024)
def _status(part: bytes) -> tuple[Status, bool]:
    """Return the status, and whether the kubelet has refused a resize for good."""
    pod = _STATUS(part)
    status = pod.status
    conditions = tuple(Condition(each.type, each.status, each.reason) for each in status.conditions)
    record = Status(
        phase=status.phase,
        finished=status.phase in ("Succeeded", "Failed"),
        ready={each.type: each.status for each in conditions}.get("Ready") == "True",
        reason=status.reason,
        main=_containers(status.containerStatuses),
        init=_containers(status.initContainerStatuses),
        ephemeral=_containers(status.ephemeralContainerStatuses),
        conditions=conditions,
        nominated=status.nominatedNodeName,
        job_tracked=_JOB_TRACKING in pod.metadata.finalizers,
    )
    is_infeasible = any(
        each.type == "PodResizePending" and each.reason == "Infeasible" for each in conditions
    )
    return shared(record), is_infeasible


def _containers(statuses: Iterable[Message]) -> Containers:
    restarts, waiting, terminated, codes = 0, [], [], []
    for each in statuses:
        restarts += each.restartCount
        if reason := each.state.waiting.reason:
            waiting.append(reason)
        elif each.state.HasField("terminated"):
            terminated.append(each.state.terminated.reason)
            codes.append(each.state.terminated.exitCode)
    return shared(Containers(restarts, tuple(waiting), tuple(terminated), tuple(codes)))
