"""Reads nodes, and the kinds that protections and placement consult."""

import sys
from array import array

import orjson

from reconciler.model.marks import AVOID, MOVE, WINDOW
from reconciler.model.nodes import ZONE_LABELS, Node, NodeTerm, Taint
from reconciler.model.objects import Claim, Namespace, PodDisruptionBudget, PriorityClass, Service, Volume
from reconciler.model.quantities import read_resources
from reconciler.model.selectors import Requirement, selector_of
from reconciler.wire import marks
from reconciler.wire.scheduling import read_terms
from reconciler.wire.storage import class_in_annotation, class_in_spec, read_disk
from reconciler.wire.values import (
    MALFORMED,
    Raw,
    controller_of,
    describe,
    equalities,
    integer,
    is_zero,
    name_of,
    namespace_of,
    read_labels,
    read_selector,
    read_time,
    shared,
    shared_labels,
    text,
)

BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
_MANY_NODES = {"ReadWriteMany", "ReadOnlyMany"}


def is_our_taint(taint: Raw) -> bool:
    return bool(taint["key"] == AVOID and taint["effect"] == "PreferNoSchedule")


def read_node(raw: Raw) -> Node:
    """Read a node. This raises only if it has no name."""
    name = name_of(raw)
    try:
        spec, status = raw.get("spec") or {}, raw.get("status") or {}
        readiness = [each for each in status.get("conditions") or () if each["type"] == "Ready"]
        taints = spec.get("taints") or ()
        steered = any(map(is_our_taint, taints))
        noted = marks.annotation(raw["metadata"], MOVE) is not None
        sizes = {
            sys.intern(image): integer(each.get("sizeBytes", 0))
            for each in status.get("images") or ()
            for image in each.get("names") or ()
        }
        images = tuple(sorted(sizes))
        return Node(
            name,
            shared_labels(raw["metadata"].get("labels")),
            tuple(
                Taint(
                    text(t["key"]),
                    text(t.get("value") or ""),
                    text(t["effect"]),
                    read_time(t.get("timeAdded")),
                )
                for t in taints
                if not is_our_taint(t)
            ),
            cordoned=bool(spec.get("unschedulable")),
            ready=all(text(each["status"]) == "True" for each in readiness),
            ready_since=max(
                (read_time(each.get("lastTransitionTime")) or 0.0 for each in readiness), default=0.0
            ),
            allocatable=read_resources(status.get("allocatable") or status.get("capacity")),
            opted_out=marks.opted_out(raw["metadata"]),
            keep_mark=marks.keep_mark(raw["metadata"]),
            created=read_time(raw["metadata"].get("creationTimestamp")) or 0.0,
            features=shared(tuple(map(text, status.get("declaredFeatures") or ()))),
            images=images,
            packed_image_sizes=array("q", [sizes[image] for image in images]).tobytes(),
            steered=steered,
            move=marks.read_undo_record(raw["metadata"]) if steered or noted else None,
        )
    except MALFORMED as error:
        return Node(name, {}, (), True, False, {}, True, unreadable=describe(error))


def read_namespace(raw: Raw) -> Namespace:
    metadata = raw["metadata"]
    return Namespace(
        name_of(raw),
        shared_labels(metadata.get("labels")),
        marks.opted_out(metadata),
        marks.annotation(metadata, WINDOW),
        terminating=bool(metadata.get("deletionTimestamp")),
        pause=marks.read_pause(metadata),
    )


def read_pdb(raw: Raw) -> PodDisruptionBudget:
    spec, status = raw.get("spec") or {}, raw.get("status") or {}
    return PodDisruptionBudget(
        namespace_of(raw),
        name_of(raw),
        read_selector(spec.get("selector")),
        current=status.get("observedGeneration", 0) >= raw["metadata"].get("generation", 0),
        allowed=integer(status.get("disruptionsAllowed", 0)),
        healthy=integer(status.get("currentHealthy", 0)),
        desired=integer(status.get("desiredHealthy", 0)),
        always_allow_unready=spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
        disrupted=shared(frozenset(status.get("disruptedPods") or ())),
        expected=integer(status.get("expectedPods", 0)),
        forbids=is_zero(spec.get("maxUnavailable")),
    )


def read_service(raw: Raw) -> Service | None:
    """Read a Service. Return None if it has no selector."""
    selector = selector_of(equalities((raw.get("spec") or {}).get("selector")))
    return Service(namespace_of(raw), name_of(raw), shared(selector)) if selector.requirements else None


def read_claim(raw: Raw) -> Claim:
    spec = raw.get("spec") or {}
    modes, owner = spec.get("accessModes") or (), controller_of(raw)
    annotations, phase = raw["metadata"].get("annotations") or {}, (raw.get("status") or {}).get("phase")
    volume = sys.intern(spec.get("volumeName") or "")
    # Once a claim is bound, its class matters only to protectedStorageClasses, which reads the field alone.
    storage_class = class_in_spec(raw) or ("" if volume else class_in_annotation(raw)) or ""
    return Claim(
        namespace_of(raw),
        name_of(raw),
        storage_class,
        volume,
        one_node=bool(modes) and _MANY_NODES.isdisjoint(modes),
        one_pod="ReadWriteOncePod" in modes,
        terminating=bool(raw["metadata"].get("deletionTimestamp")),
        pod=text(owner.get("uid") or "") if owner and owner["kind"] == "Pod" else "",
        pending=bool(volume) and phase == "Pending" and BIND_COMPLETED not in annotations,
        lost=phase == "Lost",
        selected_node="" if volume else sys.intern(annotations.get(SELECTED_NODE) or ""),
    )


def read_volume(raw: Raw) -> Volume:
    spec = raw.get("spec") or {}
    terms = read_terms((spec.get("nodeAffinity") or {}).get("required"))
    if terms is not None:
        # The scheduler matches a volume's terms against labels alone, and skips their fields.
        unlabelled = any(term.names and not term.labels.requirements for term in terms)
        terms = None if unlabelled else tuple(NodeTerm(term.labels) for term in terms)
    zones = tuple(
        Requirement(key, "In", tuple(value.split("__")))
        for key, value in read_labels(raw["metadata"].get("labels")).items()
        if key in ZONE_LABELS
    )
    many_nodes = not _MANY_NODES.isdisjoint(spec.get("accessModes") or ())
    is_taken = (raw.get("status") or {}).get("phase") in ("Bound", "Released", "Failed")
    offered_in = "" if is_taken else class_in_annotation(raw) or class_in_spec(raw) or ""
    return Volume(
        name_of(raw), shared(terms), shared(zones), many_nodes, read_disk(spec), "csi" not in spec, offered_in
    )


def read_priority_class(raw: Raw) -> PriorityClass:
    return PriorityClass(name_of(raw), integer(raw.get("value", 0)))


def read_policy(raw: Raw) -> Raw:
    """Return a DeschedulingPolicy without the fields that we do not read. The policy package validates it."""
    bulk = ("managedFields", "annotations")
    kept = {**raw, "metadata": {key: value for key, value in raw["metadata"].items() if key not in bulk}}
    try:
        orjson.dumps(kept)
    except orjson.JSONEncodeError:  # Merely comparing it could overflow the stack.
        return {
            "metadata": kept["metadata"],
            "status": kept.get("status"),
            "spec": "one that nests too deeply",
        }
    return kept
