"""Records of the kinds that say where a disk can be made and attached."""

from typing import NamedTuple

from reconciler.model.nodes import NodeTerm


class Disk(NamedTuple):
    """A volume as a node's attach limit counts it."""

    driver: str
    handle: int  # This is a hash of the driver's name for it, which can be long.


class EphemeralVolume(NamedTuple):
    """A generic ephemeral volume. Its claim comes and goes with the pod."""

    name: str
    storage_class: str | None  # With None, the claim gets the cluster's default class.


class CsiNode(NamedTuple):
    """The CSI drivers that run on a node."""

    name: str
    limits: tuple[tuple[str, int | None], ...]  # Each driver can attach this many disks, or with None any.
    unreadable: bool = False


class CsiDriver(NamedTuple):
    """What a CSI driver asks of the scheduler."""

    name: str
    tracks_capacity: bool  # A new disk is made only where the driver reports enough free storage.
    must_be_on_node: bool  # This is `preventPodSchedulingIfMissing`.


class Attachment(NamedTuple):
    """A VolumeAttachment. It outlasts the pod that used the volume, until the driver has detached it."""

    node: str
    driver: str
    volume: str


class StorageClass(NamedTuple):
    """A StorageClass, reduced to when and where its volumes are made."""

    name: str
    driver: str  # It is empty if the class has no provisioner, so that its volumes are made by hand.
    waits_for_pod: bool  # Its binding mode is WaitForFirstConsumer.
    topologies: tuple[NodeTerm, ...] = ()  # With none, a volume can be made for any node.
    default: bool = False
    created: float = 0.0
