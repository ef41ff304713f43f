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
