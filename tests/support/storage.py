"""Objects of storage, as both the API server and a simulation take them."""

DRIVER = "disk.example.com"
ZONE = "topology.kubernetes.io/zone"


def _storage(kind, name, **fields):
    return {"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}, **fields}


def csi_node(node, limits):
    """`limits` has each driver's attach limit, or None for a driver that has none."""
    drivers = [
        {"name": name, "nodeID": node} | ({} if count is None else {"allocatable": {"count": count}})
        for name, count in limits.items()
    ]
    return _storage("CSINode", node, spec={"drivers": drivers})


def csi_driver(name=DRIVER, **spec):
    return _storage("CSIDriver", name, spec=spec)


def attachment(volume, node, driver=DRIVER):
    spec = {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": volume}}
    return _storage("VolumeAttachment", f"{volume}-on-{node}", spec=spec)


def storage_class(name, provisioner=DRIVER, waits=True, zones=(), default=False, **fields):
    mode = "WaitForFirstConsumer" if waits else "Immediate"
    made = _storage("StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, **fields)
    if zones:
        made["allowedTopologies"] = [{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}]
    if default:
        made["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    return made


def volume(name, mode="ReadWriteOnce", handle=None, source=None, **spec):
    """A PersistentVolume of DRIVER, unless it is given another `source`."""
    source = source or {"csi": {"driver": DRIVER, "volumeHandle": handle or name}}
    spec |= {"capacity": {"storage": "1Gi"}, "accessModes": [mode], **source}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}


def claim(name, storage_class=None, mode="ReadWriteOnce", namespace="default", annotations=None, **spec):
    """A claim that is not bound."""
    metadata = {"name": name, "namespace": namespace, "annotations": annotations or {}}
    spec |= _claim_spec(storage_class, mode)
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def disk(name, mode="ReadWriteOnce", namespace="default", **keywords):
    """A volume, and the claim of the same name that is bound to it."""
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    return volume(name, mode, **keywords), claim(name, None, mode, namespace, bound, volumeName=name)


def mounting(*claims):
    """A pod's `volumes` for these claims."""
    return [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]


def ephemeral(storage_class=None, name="scratch"):
    """A pod's `volumes` with one generic ephemeral volume."""
    return [{"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": _claim_spec(storage_class)}}}]


def _claim_spec(storage_class, mode="ReadWriteOnce"):
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    return spec if storage_class is None else spec | {"storageClassName": storage_class}
