"""Reads pods. Nothing keeps the dicts.

A pod's shared parts are looked up by a digest of the fields that they are read from, so a replica
costs two small hashes instead of a parse. A field that `scheduling.py` or `_template` reads must be in
the digest.
"""

import sys
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any
from weakref import WeakValueDictionary

import orjson

from reconciler.model.marks import TEMPLATE_HASH
from reconciler.model.owners import infer_workload
from reconciler.model.pods import (
    NO_MARKS,
    STAYING,
    TERMINATING,
    Condition,
    Containers,
    Pod,
    Presence,
    SchedulingSpec,
    Status,
    Template,
    packed_times,
    presence_of,
)
from reconciler.model.roles import role_of
from reconciler.model.systems import POD_GROUP
from reconciler.wire.marks import MARK_LABELS, POD_ANNOTATIONS, read_marks
from reconciler.wire.released import is_bystander, released_hash
from reconciler.wire.scheduling import WHOLE_POD, derived_qos, node_features, read_needs, requests_of
from reconciler.wire.storage import PodVolumes, read_pod_volumes
from reconciler.wire.values import (
    MALFORMED,
    Raw,
    compact,
    describe,
    integer,
    namespace_of,
    read_labels,
    read_owner,
    read_time,
    shared,
    shared_labels,
    text,
    uid_of,
)

SCHEDULING_FIELDS = (
    *("affinity", "topologySpreadConstraints", "tolerations", "nodeSelector", "resources", "overhead"),
    *("hostNetwork", "hostUsers", "schedulerName", "schedulingGates", "preemptionPolicy"),
)

_JOB_TRACKING = "batch.kubernetes.io/job-tracking"
_BUILT_IN_OWNERS = "v1", "apps/v1", "batch/v1"
QOS = {"BestEffort": 0, "Burstable": 1, "Guaranteed": 2}
_NO_CONTAINERS = Containers()
_ONE_SLOT = SchedulingSpec({"pods": 1})
# By digest: the specs that are in use, and the templates that were read lately. The store finds the twin of
# an older template. The protobuf reader keeps its parts here too.
RECENT_TEMPLATES = 2048
needs: WeakValueDictionary[bytes, SchedulingSpec] = WeakValueDictionary()
templates: WeakValueDictionary[bytes, Template] = WeakValueDictionary()


def read_pod(raw: Raw) -> Pod:
    """Read a pod. This raises only if it has no name, since even an unreadable pod takes room."""
    metadata = raw["metadata"]
    uid, name = uid_of(raw), text(metadata["name"])
    presence = TERMINATING if metadata.get("deletionTimestamp") else STAYING
    node = ""
    try:
        spec, status = raw["spec"], raw.get("status") or {}
        node = sys.intern(spec.get("nodeName") or "")
        conditions = status.get("conditions") or ()
        times = [metadata.get("creationTimestamp"), status.get("startTime")]
        times += [each.get("lastTransitionTime") for each in conditions]
        template, state = _template(metadata, spec, status), read_status(metadata, status)
        return Pod(
            uid,
            name,
            node,
            template,
            state,
            presence_of(presence is TERMINATING, template.marks, state),
            packed_times([read_time(each) or 0.0 for each in times]),
        )
    except MALFORMED as error:
        return unreadable_pod(raw, node, presence, error)


def unreadable_pod(raw: Raw, node: str, presence: Presence, error: Exception) -> Pod:
    try:
        labels = read_labels(raw["metadata"].get("labels"))
    except MALFORMED:
        labels = {}
    template = Template(namespace_of(raw), labels, _ONE_SLOT, unreadable=describe(error))
    return Pod(uid_of(raw), raw["metadata"]["name"], node, template, Status(), presence)


def _digest(*parts: Any) -> bytes:
    return blake2b(orjson.dumps(parts), digest_size=16).digest()


def _template(metadata: Raw, spec: Raw, status: Raw) -> Template:
    namespace, labels = metadata.get("namespace") or "default", metadata.get("labels") or {}
    containers, init = spec["containers"], spec.get("initContainers") or ()
    resized, claimed = held_resources(spec, status)
    spread = spec.get("topologySpreadConstraints")
    needs_key = _digest(
        list(map(spec.get, SCHEDULING_FIELDS)),
        [(each.get("resources"), each.get("ports")) for each in containers],
        [(each.get("resources"), each.get("ports"), each.get("restartPolicy")) for each in init],
        node_features(spec),
        resized and [resized.get(each.get("name")) for each in (*containers, *init)],
        resized.get(WHOLE_POD),
        claimed,
        spec.get("resourceClaims"),
        namespace if spread or spec.get("affinity") else None,
        spread and [labels.get(key) for each in spread for key in each.get("matchLabelKeys") or ()],
    )
    volumes = read_pod_volumes(spec.get("volumes") or ())
    annotations = {
        key: each for key, each in (metadata.get("annotations") or {}).items() if key in POD_ANNOTATIONS
    }
    restart_policy, pod_group = spec.get("restartPolicy") or "", pod_group_of(spec)
    images = [each.get("image") or "" for each in containers]
    init_images = init and [each.get("image") or "" for each in init]
    references = metadata.get("ownerReferences") or ()
    priority, priority_class = spec.get("priority"), spec.get("priorityClassName") or ""
    qos, preset_node = status.get("qosClass"), preset_node_of(metadata, spec)
    key = needs_key + _digest(
        (namespace, labels, references, priority, priority_class, qos, images, repr(volumes)),
        (init_images, annotations, restart_policy, pod_group, preset_node),
    )
    if template := templates.get(key):
        return template

    namespace, labels = sys.intern(namespace), shared_labels(labels)
    if not (its_needs := needs.get(needs_key)):
        its_needs = needs[needs_key] = read_needs(spec, namespace, labels, resized, claimed)
    template = templates[key] = new_template(
        namespace,
        {**metadata, "labels": labels, "annotations": annotations},
        its_needs,
        priority=None if priority is None else integer(priority),
        priority_class=priority_class,
        qos=QOS[qos] if qos in QOS else derived_qos(spec),
        images=images,
        init_images=init_images,
        volumes=volumes,
        restart_policy=restart_policy,
        pod_group=pod_group,
        preset_node=preset_node,
    )
    return template


def preset_node_of(metadata: Raw, spec: Raw) -> str:
    """The `nodeName` that the pod's controller created it with; empty if it had none.

    The API server lists that field in `managedFields` when a client writes it, and not when a pod is bound.
    """
    for entry in metadata.get("managedFields") or ():
        written = entry.get("fieldsV1") or {}
        if "f:nodeName" not in written.get("f:spec", ()):
            continue
        # Kubernetes' own controllers always write generateName. A pod without it was made by someone else.
        is_generated = "f:generateName" in written.get("f:metadata", ())
        for owner in metadata.get("ownerReferences") or ():
            if owner.get("controller") and (is_generated or owner.get("apiVersion") not in _BUILT_IN_OWNERS):
                return sys.intern(spec.get("nodeName") or "")
    return ""


def pod_group_of(spec: Raw) -> str:
    """The name of the pod's group in Kubernetes' own API; empty if it has none."""
    reference, group = spec.get("workloadRef") or {}, spec.get("schedulingGroup") or {}
    parts = [*map(reference.get, ("name", "podGroup", "podGroupReplicaKey")), group.get("podGroupName")]
    return "/".join(text(part) for part in parts if part)


def new_template(
    namespace: str,
    metadata: Raw,
    its_needs: SchedulingSpec,
    *,
    priority: int | None,
    priority_class: str,
    qos: int,
    images: Iterable[str],
    init_images: Iterable[str],
    volumes: PodVolumes,
    restart_policy: str,
    pod_group: str,
    preset_node: str,
) -> Template:
    if len(templates) >= RECENT_TEMPLATES:
        templates.clear()
    labels, references = metadata["labels"], metadata.get("ownerReferences") or ()
    annotations = metadata["annotations"]
    is_marked = annotations or not MARK_LABELS.isdisjoint(labels)
    marks = shared(read_marks(metadata)) if is_marked else NO_MARKS
    if marks.released:
        # Its Deployment only stands in as its controller.
        references = [each for each in references if not is_bystander(each)][:1]
    references = sorted(references, key=lambda each: not each.get("controller"))
    owners = tuple(read_owner(namespace, each) for each in references)
    signs = {key: str(each) for key, each in annotations.items()}
    role = role_of(namespace, labels, {**signs, POD_GROUP: pod_group} if pod_group else signs)
    workload = revision = ""
    if owners and marks.released:
        workload, revision = infer_workload(owners[0], {TEMPLATE_HASH: released_hash(metadata)})
    elif owners:
        workload, revision = infer_workload(owners[0], labels)
        if role.owner and owners[0].system.stable_names:  # Its StatefulSet is one part of that owner.
            workload = role.owner
    return Template(
        namespace=namespace,
        labels=compact(labels),
        needs=its_needs,
        marks=marks,
        owners=shared(owners),
        workload=sys.intern(workload),
        revision=shared(revision),
        priority=priority,
        priority_class=shared(text(priority_class)),
        qos=qos,
        images=shared(tuple(sorted(map(text, images)))),
        claims=volumes.claims,
        local_storage=volumes.local_storage,
        empty_dir=volumes.empty_dir,
        ephemeral_volumes=shared(volumes.ephemeral),
        inline_disks=volumes.inline_disks,
        volume_images=shared(volumes.images),
        init_images=shared(tuple(map(text, init_images))),
        controlled=bool(owners and (references[0].get("controller") or marks.released)),
        restarts=text(restart_policy) in ("", "Always"),
        role=shared(role),
        preset_node=preset_node,
    )


def held_resources(spec: Raw, status: Raw) -> tuple[dict[str, list[Raw]], list[str]]:
    """What the status adds to the spec's requests: the `resized` and `claimed` of `read_needs`."""
    containers = [*spec["containers"], *(spec.get("initContainers") or ())]
    return _resized(spec, containers, status), _claimed_resources(status)


def _resized(spec: Raw, containers: list[Raw], status: Raw) -> dict[str, list[Raw]]:
    """Return the requests that a container or the pod may hold, where status and spec disagree."""
    found = {}
    states = [*(status.get("containerStatuses") or ()), *(status.get("initContainerStatuses") or ())]
    if requests_of(spec) and status.get("resources") is not None:
        states.append({**status, "name": WHOLE_POD})
        containers = [*containers, {**spec, "name": WHOLE_POD}]
    for state in states:
        if not (held := [each for each in (requests_of(state), state.get("allocatedResources")) if each]):
            continue
        asked = next((requests_of(each) for each in containers if each["name"] == state["name"]), {})
        if held[0] != asked or held[-1] != asked:
            infeasible = any(
                each.get("type") == "PodResizePending" and each.get("reason") == "Infeasible"
                for each in status.get("conditions") or ()
            )
            found[state["name"]] = held if infeasible else [*held, asked]
    return found


def _claimed_resources(status: Raw) -> list[str]:
    claim = status.get("extendedResourceClaimStatus")
    return sorted({text(each["resourceName"]) for each in claim["requestMappings"]}) if claim else []


def read_status(metadata: Raw, raw: Raw) -> Status:
    phase, conditions = raw.get("phase") or "", raw.get("conditions") or ()
    states = tuple([Condition(each["type"], each["status"], each.get("reason") or "") for each in conditions])
    ready = False
    for state in states:
        if state[0] == "Ready":
            ready = text(state[1]) == "True"
    return shared(
        Status(
            phase,
            phase == "Succeeded" or phase == "Failed",
            ready,
            raw.get("reason") or "",
            _containers(raw.get("containerStatuses")),
            _containers(raw.get("initContainerStatuses")),
            _containers(raw.get("ephemeralContainerStatuses")),
            states,
            text(raw.get("nominatedNodeName") or ""),
            _JOB_TRACKING in (metadata.get("finalizers") or ()),
        )
    )


def _containers(raw: list[Raw] | None) -> Containers:
    if not raw:
        return _NO_CONTAINERS
    restarts, waiting, terminated, codes = 0, [], [], []
    for each in raw:
        restarts += each.get("restartCount") or 0
        state = each.get("state") or {}
        if reason := (state.get("waiting") or {}).get("reason"):
            waiting.append(reason)
        elif end := state.get("terminated"):
            terminated.append(end.get("reason") or "")
            codes.append(end.get("exitCode") or 0)
    if not (restarts or waiting or terminated):
        return _NO_CONTAINERS
    return Containers(restarts, tuple(waiting), tuple(terminated), tuple(codes))
