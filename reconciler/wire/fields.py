"""The fields that a saved snapshot holds, by kind: those that decisions read, and nothing else.

A dict names the keys to keep, a list of one shape applies it to each item, and WHOLE keeps a value
as it is. DIGEST keeps a digest of a text that may be private, and is only compared with others.
"""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

from reconciler.model import marks
from reconciler.model.nodes import ZONE_LABELS
from reconciler.wire.marks import POD_ANNOTATIONS
from reconciler.wire.objects import read_policy
from reconciler.wire.protobuf.schema import INLINE, MAPS, SCHEMA
from reconciler.wire.storage import BETA_CLASS, BIND_COMPLETED, DEFAULT_CLASS_MARKS, SELECTED_NODE

Fields = dict[str, Any]

WHOLE, DIGEST = object(), object()


def _whole(*keys: str) -> Fields:
    return dict.fromkeys(keys, WHOLE)


# Only this much is kept of the fields that may hold something private. None keeps nothing.
_PRIVATE = {
    "PodMetadata.annotations": _whole(*POD_ANNOTATIONS),
    "PodManager.fieldsV1": {"f:metadata": _whole("f:generateName"), "f:spec": _whole("f:nodeName")},
    "Annotated.annotations": _whole(BETA_CLASS),
    "NodeMetadata.annotations": _whole(*marks.ANNOTATIONS, *marks.KEEP_NODE_MARKS),
    "NamespaceMetadata.annotations": _whole(*marks.ANNOTATIONS, marks.PAUSED, marks.PAUSED_UNTIL),
    "NamespaceManager.fieldsV1": {
        "f:metadata": {"f:annotations": _whole(f"f:{marks.PAUSED}", f"f:{marks.PAUSED_UNTIL}")}
    },
    "ClaimMetadata.annotations": _whole(BETA_CLASS, BIND_COMPLETED, SELECTED_NODE),
    "VolumeMetadata.annotations": _whole(BETA_CLASS),
    "VolumeMetadata.labels": _whole(*ZONE_LABELS),
    "ClassMetadata.annotations": _whole(*DEFAULT_CLASS_MARKS),
    "Failure.message": None,
    **dict.fromkeys(("GceDisk.pdName", "DiskId.volumeID", "AzureDisk.diskURI"), DIGEST),
    **dict.fromkeys(("CsiDisk.volumeHandle", "IscsiDisk.iqn"), DIGEST),
}


def fields_in_schema(message: str) -> Fields:
    """The fields to save of a kind that the schema declares."""
    fields: Fields = {}
    for field in SCHEMA[message]:
        if (path := f"{message}.{field.name}") in _PRIVATE or field.type in ("Annotation", "Json"):
            fields[field.name] = _PRIVATE[path]
        elif field.type in INLINE:
            fields |= fields_in_schema(field.type)
        elif field.type in SCHEMA and field.type not in (*MAPS, "Time", "IntOrString"):
            inner = fields_in_schema(field.type)
            fields[field.name] = [inner] if field.repeats else inner
        elif field.name != "resourceVersion":
            fields[field.name] = WHOLE
    return {name: shape for name, shape in fields.items() if shape is not None}


# The other kinds come only in JSON.
_NAMED = _whole("name", "namespace")
_OWNED = {"ownerReferences": [fields_in_schema("OwnerReference")]}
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
