"""Reads nodes, and the kinds that protections and placement consult."""

import sys
from array import array

import orjson

from reconciler.model.marks import AVOID, MOVE, WINDOW
from reconciler.model.nodes import Node, Taint
from reconciler.model.objects import Namespace, PodDisruptionBudget, PriorityClass, Service
from reconciler.model.quantities import read_resources
from reconciler.model.selectors import selector_of
from reconciler.wire import marks
from reconciler.wire.protobuf.conversion import as_json, message_of
from reconciler.wire.values import (
    MALFORMED,
    Raw,
    describe,
    equalities,
    is_zero,
    name_of,
    namespace_of,
    optional,
    read_map,
    read_quantities,
    read_selector,
    shared,
    shared_labels,
)

_OUR_TAINT = AVOID, "PreferNoSchedule"


def is_our_taint(taint: Raw) -> bool:
    return (taint["key"], taint["effect"]) == _OUR_TAINT


def read_node(raw: Raw) -> Node:
    """Read a node. This raises only if it has no name."""
    name = name_of(raw)
    try:
        node = message_of("Node", raw)
        metadata, spec, status = node.metadata, node.spec, node.status
        labels = shared_labels(metadata.labels)
        marked = {"labels": labels, "annotations": read_map(metadata.annotations)}
        readiness = [each for each in status.conditions if each.type == "Ready"]
        taints = [each for each in spec.taints if (each.key, each.effect) != _OUR_TAINT]
        steered = len(taints) < len(spec.taints)
        sizes = {sys.intern(image): each.sizeBytes for each in status.images[:] for image in each.names[:]}
        images = tuple(sorted(sizes))
        return Node(
            name,
            labels,
            tuple(
                Taint(each.key, each.value, each.effect, each.timeAdded.seconds or None) for each in taints
            ),
            cordoned=spec.unschedulable,
            ready=all(each.status == "True" for each in readiness),
            ready_since=float(max((each.lastTransitionTime.seconds for each in readiness), default=0)),
            allocatable=read_resources(read_quantities(status.allocatable or status.capacity)),
            opted_out=marks.opted_out(marked),
            keep_mark=marks.keep_mark(marked),
            created=float(metadata.creationTimestamp.seconds),
            features=shared(tuple(status.declaredFeatures)),
            images=images,
            packed_image_sizes=array("q", [sizes[image] for image in images]).tobytes(),
            steered=steered,
            move=marks.read_undo_record(marked) if steered or MOVE in marked["annotations"] else None,
            annotated=bool(marked["annotations"]),
        )
    except MALFORMED as error:
        return Node(name, {}, (), True, False, {}, True, unreadable=describe(error))


def read_namespace(raw: Raw) -> Namespace:
    metadata = message_of("Namespace", raw).metadata
    marked = as_json(metadata)
    return Namespace(
        name_of(raw),
        shared_labels(metadata.labels),
        marks.opted_out(marked),
        marks.annotation(marked, WINDOW),
        terminating=bool(marked.get("deletionTimestamp")),
        pause=marks.read_pause(marked),
    )


def read_pdb(raw: Raw) -> PodDisruptionBudget:
    pdb = message_of("PodDisruptionBudget", raw)
    spec, status = pdb.spec, pdb.status
    return PodDisruptionBudget(
        namespace_of(raw),
        name_of(raw),
        read_selector(optional(spec, "selector")),
        current=status.observedGeneration >= pdb.metadata.generation,
        allowed=status.disruptionsAllowed,
        healthy=status.currentHealthy,
        desired=status.desiredHealthy,
        always_allow_unready=spec.unhealthyPodEvictionPolicy == "AlwaysAllow",
        disrupted=shared(frozenset(each.key for each in status.disruptedPods)),
        expected=status.expectedPods,
        forbids=is_zero(optional(spec, "maxUnavailable")),
        sync_failed=any(each.reason == "SyncFailed" for each in status.conditions),
    )


def read_service(raw: Raw) -> Service | None:
    """Read a Service. Return None if it has no selector."""
    selector = selector_of(equalities(message_of("Service", raw).spec.selector))
    return Service(namespace_of(raw), name_of(raw), shared(selector)) if selector.requirements else None


def read_priority_class(raw: Raw) -> PriorityClass:
    return PriorityClass(name_of(raw), message_of("PriorityClass", raw).value)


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
