"""Objects in which every field of the protobuf schema is set, and copies that differ from them in one."""

import copy

from reconciler.model import marks
from reconciler.wire.protobuf.schema import MESSAGES

# Two values for each field whose text means something. Any other gets two made from its name.
TEXTS = {
    "operator": ["In", "NotIn"],
    "effect": ["NoSchedule", "PreferNoSchedule"],
    "whenUnsatisfiable": ["DoNotSchedule", "ScheduleAnyway"],
    "nodeAffinityPolicy": ["Ignore", "Honor"],
    "nodeTaintsPolicy": ["Honor", "Ignore"],
    "restartPolicy": ["Always", "Never"],
    "preemptionPolicy": ["Never", "PreemptLowerPriority"],
    "qosClass": ["Burstable", "Guaranteed"],
    "phase": ["Running", "Failed"],
    "type": ["Ready", "PodResizePending"],
    "status": ["True", "False"],
    "kind": ["ReplicaSet", "StatefulSet"],
    "finalizers": ["batch.kubernetes.io/job-tracking", "other"],
    "matchLabelKeys": ["key", "other"],
    "accessModes": ["ReadWriteOnce", "ReadWriteMany"],
    "volumeBindingMode": ["WaitForFirstConsumer", "Immediate"],
    "action": ["Ignore", "FailJob"],
    "RestartRule.action": ["RestartAllContainers", "Restart"],
    "failedIndexes": ["1-2", "4"],
    "podManagementPolicy": ["Parallel", "OrderedReady"],
    "unhealthyPodEvictionPolicy": ["AlwaysAllow", "IfHealthyBudget"],
}
VALUES = {
    "Time": ["2029-01-02T03:04:05Z", "2028-01-01T00:00:00Z"],
    "Json": [{}, {"f:metadata": {}}],
    "IntOrString": ["25%", 0],
    "TextEntry": [{"key": "value"}, {"key": "other", marks.EVICT: "false"}],
    "Annotation": [{"key": "value"}, {"key": "other", marks.EVICT: "false"}],
    "QuantityEntry": [{"cpu": "250m", "memory": "1Gi"}, {"cpu": "3"}],
    "TimeEntry": [{"one": "2029-01-02T03:04:05Z"}, {"two": "2029-01-02T03:04:05Z"}],
}


def variants(kind):
    """The filled object, then each copy with one field changed or left out."""
    whole = _filled(MESSAGES[kind.name].DESCRIPTOR, 0) | {"kind": kind.name}
    other = _filled(MESSAGES[kind.name].DESCRIPTOR, 1)
    whole["apiVersion"] = f"{kind.group}/{kind.version}".lstrip("/")
    yield whole
    for path in _paths(other):
        for value in (_at(other, path), None):
            if path[0] != "metadata" or path[1:] not in ((), ("name",), ("namespace",), ("uid",)):
                changed = copy.deepcopy(whole)
                holder = _at(changed, path[:-1])
                if value is not None or isinstance(holder, dict):
                    holder[path[-1]] = value
                    yield changed


def _filled(message, choice):
    found = {}
    for field in message.fields:
        kind = field.message_type and field.message_type.name
        if kind in VALUES:
            found[field.name] = VALUES[kind][choice]
            continue
        if kind == "Volume":  # JSON has the source's fields in the volume, and a volume has one source.
            sources = _filled(MESSAGES["VolumeSource"].DESCRIPTOR, choice)
            found[field.name] = [
                {"name": f"{name}-{choice}".lower(), name: each} for name, each in sources.items()
            ]
            continue
        if kind == "PersistentVolumeSource":
            found |= _filled(field.message_type, choice)
            continue
        if kind:
            value = _filled(field.message_type, choice)
        elif field.type == field.TYPE_STRING:
            texts = TEXTS.get(field.full_name) or TEXTS.get(field.name, [field.name.lower(), "other"])
            value = texts[choice]
        else:
            value = [True, False][choice] if field.type == field.TYPE_BOOL else [field.number + 2, 1][choice]
        if field.name == "matchFields":
            value["key"] = "metadata.name"
        found[field.name] = [value] if field.is_repeated else value
    found.pop("resourceVersion", None)
    return found


def _paths(value, path=()):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        if not any(value is each for both in VALUES.values() for each in both):
            yield (*path, key)
            yield from _paths(value[key], (*path, key))


def _at(value, path):
    for key in path:
        value = value[key]
    return value
