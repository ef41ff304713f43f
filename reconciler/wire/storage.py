"""Reads claims and volumes, the kinds of storage.k8s.io, and the volumes of pods."""

import sys
from collections.abc import Iterable
from typing import Any

from reconciler.model.nodes import ZONE_LABELS, NodeTerm
from reconciler.model.objects import Claim, Volume
from reconciler.model.selectors import Requirement, requirement, selector_of
from reconciler.model.storage import Attachment, CsiDriver, CsiNode, Disk, EphemeralVolume, StorageClass
from reconciler.wire.protobuf.conversion import message_of
from reconciler.wire.scheduling import read_terms
from reconciler.wire.values import (
    Message,
    Raw,
    name_of,
    namespace_of,
    optional,
    read_controller,
    read_map,
    shared,
    text,
)

BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
DEFAULT_CLASS_MARKS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
# The scheduler counts these in-tree disks for the CSI driver that has taken them over. Each row has the
# volume's field, the field in it that names the disk, the in-tree provisioner, and that driver.
_MIGRATED = (
    ("awsElasticBlockStore", "volumeID", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("gcePersistentDisk", "pdName", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("azureDisk", "diskURI", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "volumeID", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("portworxVolume", "volumeID", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
)
_DRIVERS = {provisioner: driver for _, _, provisioner, driver in _MIGRATED}
_DRIVERS["kubernetes.io/no-provisioner"] = ""
_MANY_NODES = {"ReadWriteMany", "ReadOnlyMany"}


def read_pod_volumes(sources: Iterable[Message]) -> dict[str, Any]:
    """Return the fields of a Template that come from the sources of a pod's volumes."""
    claims, disks, images = [], [], []
    local_storage = empty_dir = local_disk = False
    for source in sources:
        if source.HasField("persistentVolumeClaim"):
            claims.append(source.persistentVolumeClaim.claimName)
        elif source.HasField("emptyDir") or source.HasField("hostPath"):
            local_storage, empty_dir = True, empty_dir or source.HasField("emptyDir")
            local_disk = local_disk or _is_on_node_disk(source)
        elif source.HasField("image"):
            images.append(source.image.reference)
        elif source.HasField("iscsi"):  # Two pods on a node may not name one target.
            disks.append(Disk("iscsi", hash(source.iscsi.iqn)))
        elif disk := _read_migrated_disk(source):
            disks.append(disk)
    return {
        "claims": tuple(claims),
        "inline_disks": tuple(disks),
        "volume_images": shared(tuple(images)),
        "local_storage": local_storage,
        "empty_dir": empty_dir,
        "local_disk": local_disk,
    }


def read_disk_volumes(volumes: Iterable[Message]) -> tuple[str, ...]:
    """Return the names of the volumes that are on the node's own disk."""
    return tuple([volume.name for volume in volumes if _is_on_node_disk(volume.source)])


def _is_on_node_disk(source: Message) -> bool:
    is_on_disk = source.HasField("emptyDir") and source.emptyDir.medium != "Memory"
    return bool(is_on_disk or source.HasField("hostPath"))


def read_ephemeral_volumes(volumes: Iterable[Message]) -> tuple[EphemeralVolume, ...]:
    found = []
    for volume in volumes:
        if volume.source.HasField("ephemeral"):
            claim = volume.source.ephemeral.volumeClaimTemplate
            storage_class = _class_in_annotation(claim) or optional(claim.spec, "storageClassName")
            found.append(EphemeralVolume(volume.name, storage_class))
    return shared(tuple(found))


def _class_in_annotation(claim_or_volume: Message) -> str:
    """The class of an old claim or volume, from before the field existed."""
    return read_map(claim_or_volume.metadata.annotations).get(BETA_CLASS, "")


def _read_migrated_disk(source: Message) -> Disk | None:
    """The in-tree disk that a pod's volume or a PersistentVolume names, if it has one."""
    for field, name, _, driver in _MIGRATED:
        if source.HasField(field):
            return Disk(driver, hash(getattr(getattr(source, field), name)))
    return None


def read_claim(raw: Raw) -> Claim:
    claim, namespace = message_of("PersistentVolumeClaim", raw), namespace_of(raw)
    metadata, spec, phase = claim.metadata, claim.spec, claim.status.phase
    modes, owner = spec.accessModes[:], read_controller(namespace, metadata)
    annotations, volume = read_map(metadata.annotations), sys.intern(spec.volumeName)
    # Once a claim is bound, its class matters only to protectedStorageClasses, which reads the field alone.
    storage_class = spec.storageClassName or ("" if volume else _class_in_annotation(claim))
    return Claim(
        namespace,
        name_of(raw),
        sys.intern(storage_class),
        volume,
        one_node=bool(modes) and _MANY_NODES.isdisjoint(modes),
        one_pod="ReadWriteOncePod" in modes,
        terminating=metadata.deletionTimestamp.HasField("seconds"),
        pod=owner.uid if owner and owner.kind == "Pod" else "",
        pending=bool(volume) and phase == "Pending" and BIND_COMPLETED not in annotations,
        lost=phase == "Lost",
        selected_node="" if volume else sys.intern(annotations.get(SELECTED_NODE, "")),
    )


def read_volume(raw: Raw) -> Volume:
    volume = message_of("PersistentVolume", raw)
    spec, csi = volume.spec, optional(volume.spec.source, "csi")
    terms = read_terms(optional(spec.nodeAffinity, "required"))
    if terms is not None:
        # The scheduler matches a volume's terms against labels alone, and skips their fields.
        unlabelled = any(term.names and not term.labels.requirements for term in terms)
        terms = None if unlabelled else tuple(NodeTerm(term.labels) for term in terms)
    labels = [each for each in volume.metadata.labels if each.key in ZONE_LABELS]
    zones = tuple(Requirement(each.key, "In", tuple(each.value.split("__"))) for each in labels)
    many_nodes = not _MANY_NODES.isdisjoint(spec.accessModes)
    disk = Disk(sys.intern(csi.driver), hash(csi.volumeHandle)) if csi else _read_migrated_disk(spec.source)
    is_taken = volume.status.phase in ("Bound", "Released", "Failed")
    offered_in = "" if is_taken else sys.intern(_class_in_annotation(volume) or spec.storageClassName)
    return Volume(name_of(raw), shared(terms), shared(zones), many_nodes, disk, csi is None, offered_in)


def read_csi_node(raw: Raw) -> CsiNode:
    drivers = message_of("CSINode", raw).spec.drivers
    limits = tuple((each.name, optional(each.allocatable, "count")) for each in drivers)
    return CsiNode(name_of(raw), shared(limits))


def read_csi_driver(raw: Raw) -> CsiDriver:
    spec = message_of("CSIDriver", raw).spec
    return CsiDriver(name_of(raw), spec.storageCapacity, spec.preventPodSchedulingIfMissing)


def attachment_key(raw: Raw) -> int:
    """A hash of the attachment's name. The name is 68 characters long, and nothing refers to it."""
    return hash(text(raw["metadata"]["name"]))


def read_attachment(raw: Raw) -> Attachment | None:
    """Read a VolumeAttachment. Return None for that of an inline volume, which the scheduler skips."""
    spec = message_of("VolumeAttachment", raw).spec
    if not (volume := spec.source.persistentVolumeName):
        return None
    return Attachment(sys.intern(spec.nodeName), sys.intern(spec.attacher), sys.intern(volume))


def read_storage_class(raw: Raw) -> StorageClass:
    found = message_of("StorageClass", raw)
    annotations = read_map(found.metadata.annotations)
    return StorageClass(
        name_of(raw),
        _DRIVERS.get(found.provisioner, found.provisioner),
        waits_for_pod=found.volumeBindingMode == "WaitForFirstConsumer",
        topologies=tuple(map(_read_topology, found.allowedTopologies)),
        default=any(annotations.get(mark) == "true" for mark in DEFAULT_CLASS_MARKS),
        created=float(found.metadata.creationTimestamp.seconds),
    )


def _read_topology(term: Message) -> NodeTerm:
    labels = term.matchLabelExpressions
    return NodeTerm(selector_of([requirement(each.key, "In", each.values) for each in labels]))
