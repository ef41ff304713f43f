"""Reads the kinds of storage.k8s.io, and the volumes of pods."""

import sys
from collections.abc import Iterable
from typing import NamedTuple

from reconciler.model.nodes import NodeTerm
from reconciler.model.selectors import requirement, selector_of
from reconciler.model.storage import Attachment, CsiDriver, CsiNode, Disk, EphemeralVolume, StorageClass
from reconciler.wire.values import Raw, integer, name_of, read_time, shared, text

BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
DEFAULT_CLASS_MARKS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
# The scheduler counts these in-tree disks for the CSI driver that has taken them over. Each row has the
# volume's field, the field in it that names the disk, the in-tree provisioner, and that driver.
MIGRATED = (
    ("awsElasticBlockStore", "volumeID", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("gcePersistentDisk", "pdName", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("azureDisk", "diskURI", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "volumeID", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("portworxVolume", "volumeID", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
)
_DRIVERS = {provisioner: driver for _, _, provisioner, driver in MIGRATED}
_DRIVERS["kubernetes.io/no-provisioner"] = ""


class PodVolumes(NamedTuple):
    """The volumes of a pod, by kind."""

    claims: tuple[str, ...]
    ephemeral: tuple[EphemeralVolume, ...]
    inline_disks: tuple[Disk, ...]
    images: tuple[str, ...]
    local_storage: bool
    empty_dir: bool


def read_pod_volumes(volumes: Iterable[Raw]) -> PodVolumes:
    claims, ephemeral, disks, images = [], [], [], []
    local_storage = empty_dir = False
    for volume in volumes:
        if (source := volume.get("persistentVolumeClaim")) is not None:
            claims.append(text(source["claimName"]))
        elif "emptyDir" in volume or "hostPath" in volume:
            local_storage, empty_dir = True, empty_dir or "emptyDir" in volume
        elif (source := volume.get("ephemeral")) is not None:
            claim = source.get("volumeClaimTemplate") or {}
            storage_class = class_in_annotation(claim) or class_in_spec(claim)
            ephemeral.append(EphemeralVolume(text(volume["name"]), storage_class))
        elif (source := volume.get("image")) is not None:
            images.append(text(source.get("reference") or ""))
        elif (source := volume.get("iscsi")) is not None:  # Two pods on a node may not name one target.
            disks.append(Disk("iscsi", hash(text(source.get("iqn") or ""))))
        elif disk := _read_migrated_disk(volume):
            disks.append(disk)
    return PodVolumes(tuple(claims), tuple(ephemeral), tuple(disks), tuple(images), local_storage, empty_dir)


def class_in_spec(raw: Raw) -> str | None:
    name = (raw.get("spec") or {}).get("storageClassName")
    return None if name is None else shared(text(name))


def class_in_annotation(raw: Raw) -> str | None:
    """The class of an old claim or volume, from before the field existed."""
    name = ((raw.get("metadata") or {}).get("annotations") or {}).get(BETA_CLASS)
    return None if name is None else shared(text(name))


def _read_migrated_disk(source: Raw) -> Disk | None:
    """The in-tree disk that a pod's volume or a PersistentVolume's spec names, if it has one."""
    for field, name, _, driver in MIGRATED:
        if disk := source.get(field):
            return Disk(driver, hash(text(disk.get(name) or "")))
    return None


def read_disk(spec: Raw) -> Disk | None:
    """The disk of a PersistentVolume, if a CSI driver serves it."""
    if csi := spec.get("csi"):
        return Disk(sys.intern(csi.get("driver") or ""), hash(text(csi.get("volumeHandle") or "")))
    return _read_migrated_disk(spec)


def read_csi_node(raw: Raw) -> CsiNode:
    limits = []
    for driver in (raw.get("spec") or {}).get("drivers") or ():
        count = (driver.get("allocatable") or {}).get("count")
        limits.append((text(driver["name"]), None if count is None else integer(count)))
    return CsiNode(name_of(raw), shared(tuple(limits)))


def read_csi_driver(raw: Raw) -> CsiDriver:
    spec = raw.get("spec") or {}
    return CsiDriver(
        name_of(raw), bool(spec.get("storageCapacity")), bool(spec.get("preventPodSchedulingIfMissing"))
    )


def attachment_key(raw: Raw) -> int:
    """A hash of the attachment's name. The name is 68 characters long, and nothing refers to it."""
    return hash(text(raw["metadata"]["name"]))


def read_attachment(raw: Raw) -> Attachment | None:
    """Read a VolumeAttachment. Return None for that of an inline volume, which the scheduler skips."""
    spec = raw["spec"]
    if not (volume := (spec.get("source") or {}).get("persistentVolumeName")):
        return None
    return Attachment(sys.intern(spec["nodeName"]), sys.intern(spec["attacher"]), sys.intern(volume))


def read_storage_class(raw: Raw) -> StorageClass:
    provisioner, annotations = text(raw.get("provisioner") or ""), raw["metadata"].get("annotations") or {}
    return StorageClass(
        name_of(raw),
        _DRIVERS.get(provisioner, provisioner),
        waits_for_pod=raw.get("volumeBindingMode") == "WaitForFirstConsumer",
        topologies=tuple(map(_read_topology, raw.get("allowedTopologies") or ())),
        default=any(annotations.get(mark) == "true" for mark in DEFAULT_CLASS_MARKS),
        created=read_time(raw["metadata"].get("creationTimestamp")) or 0.0,
    )


def _read_topology(term: Raw) -> NodeTerm:
    labels = term.get("matchLabelExpressions") or ()
    return NodeTerm(
        selector_of([requirement(text(each["key"]), "In", map(text, each["values"])) for each in labels])
    )
