"""The one list of the kinds that are watched, listed, read from snapshots and saved in them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Generic

from reconciler.cluster.store import Store
from reconciler.cluster.table import K, R, Table
from reconciler.model.devices import DeviceClass, TaintRule
from reconciler.model.nodes import Taint
from reconciler.model.objects import Namespace, Pause, PodDisruptionBudget
from reconciler.model.selectors import EVERYTHING
from reconciler.model.storage import CsiDriver, CsiNode
from reconciler.model.systems import DAEMON_SET, DEPLOYMENT, JOB, REPLICA_SET, STATEFUL_SET, System
from reconciler.model.workloads import Workload
from reconciler.wire import autoscaler, devices, fields, objects, storage, workloads
from reconciler.wire.pods import read_pod
from reconciler.wire.protobuf.decoding import Decoded
from reconciler.wire.protobuf.schema import MESSAGES
from reconciler.wire.values import Raw, name_of, namespaced_name, uid_of


@dataclass(frozen=True, eq=False, kw_only=True)
class Kind(Generic[K, R]):
    """One kind of object: where the API serves it, how it is read, and where it is kept."""

    name: str
    plural: str
    group: str = ""
    version: str = "v1"
    key: Callable[[Raw], K]
    identity: tuple[str, ...] = ("name",)  # A watch event must have these fields in its metadata.
    read: Callable[[Raw], R | None]  # It gives None for an object that is not worth keeping.
    table: Callable[[Store], Table[K, R]]
    json_fields: fields.Fields | None = None  # A snapshot saves these of a kind that the schema lacks.
    # This is turned off if the kind cannot be read. It is empty if we cannot do without the kind.
    off_without: str = ""
    # This says why `read` could understand only part of it.
    unreadable: Callable[[R], str] = lambda record: ""
    # This is stored if `read` fails. The default, nothing, suits kinds whose absence already holds pods.
    stand_in: Callable[[K], R | None] = lambda key: None
    inferable: bool = False  # Pods tell enough of it, so evictions go on while its watch is broken.

    @property
    def has_protobuf(self) -> bool:
        return self.name in MESSAGES

    def decode(self, data: bytes) -> Raw:
        """What `key` and `read` take, from an object in protobuf. Raises DecodeError."""
        return Decoded(self.name, data)

    @cached_property
    def saved(self) -> fields.Fields:
        return self.json_fields or fields.fields_in_schema(self.name)

    @property
    def optional(self) -> bool:
        return bool(self.off_without)

    @property
    def path(self) -> str:
        root = f"/apis/{self.group}" if self.group else "/api"
        return f"{root}/{self.version}/{self.plural}"

    @property
    def rule(self) -> str:
        """The RBAC rule that lets it be cached."""
        return f'{{apiGroups: ["{self.group}"], resources: ["{self.plural}"], verbs: ["list", "watch"]}}'


AnyKind = Kind[Any, Any]


PODS = Kind(
    name="Pod",
    plural="pods",
    key=uid_of,
    identity=("namespace", "name", "uid"),
    read=read_pod,
    table=lambda store: store.pods,
    unreadable=lambda pod: pod.template.unreadable,
)
NODES = Kind(
    name="Node",
    plural="nodes",
    key=name_of,
    read=objects.read_node,
    table=lambda store: store.nodes,
    unreadable=lambda node: node.unreadable,
)
NAMESPACES = Kind(
    name="Namespace",
    plural="namespaces",
    key=name_of,
    read=objects.read_namespace,
    table=lambda store: store.namespaces,
    stand_in=lambda name: Namespace(name, {}, opted_out=True, pause=Pause("it cannot be understood")),
)
PDBS = Kind(
    name="PodDisruptionBudget",
    plural="poddisruptionbudgets",
    group="policy",
    key=namespaced_name,
    identity=("namespace", "name"),
    read=objects.read_pdb,
    table=lambda store: store.pdbs,
    off_without="holding pods for their PDBs before asking (PodsWithoutPDB protects all)",
    stand_in=lambda key: PodDisruptionBudget(*key, EVERYTHING, False, 0, 0, 0, False, frozenset()),
)
SERVICES = Kind(
    name="Service",
    plural="services",
    key=namespaced_name,
    identity=("namespace", "name"),
    read=objects.read_service,
    table=lambda store: store.services,
    off_without="moves.surge, and the scheduler's default spread for the pods of a Service",
)
CLAIMS = Kind(
    name="PersistentVolumeClaim",
    plural="persistentvolumeclaims",
    key=namespaced_name,
    identity=("namespace", "name"),
    read=storage.read_claim,
    table=lambda store: store.claims,
    off_without="volume zones in placement, and protectedStorageClasses (every claim protects)",
)
VOLUMES = Kind(
    name="PersistentVolume",
    plural="persistentvolumes",
    key=name_of,
    read=storage.read_volume,
    table=lambda store: store.volumes,
    off_without="volume zones in placement",
)
CSI_NODES = Kind(
    name="CSINode",
    plural="csinodes",
    group="storage.k8s.io",
    key=name_of,
    read=storage.read_csi_node,
    table=lambda store: store.csi_nodes,
    off_without="nodes' attach limits (pods with CSI volumes have no destination)",
    stand_in=lambda name: CsiNode(name, (), unreadable=True),
)
CSI_DRIVERS = Kind(
    name="CSIDriver",
    plural="csidrivers",
    group="storage.k8s.io",
    key=name_of,
    read=storage.read_csi_driver,
    table=lambda store: store.csi_drivers,
    off_without="what CSI drivers ask of the scheduler (pods that need a new volume have no destination)",
    stand_in=lambda name: CsiDriver(name, tracks_capacity=True, must_be_on_node=True),
)
ATTACHMENTS = Kind(
    name="VolumeAttachment",
    plural="volumeattachments",
    group="storage.k8s.io",
    key=storage.attachment_key,
    read=storage.read_attachment,
    table=lambda store: store.attachments,
    off_without="counting attached disks (a node with an attach limit is no destination for more)",
)
STORAGE_CLASSES = Kind(
    name="StorageClass",
    plural="storageclasses",
    group="storage.k8s.io",
    key=name_of,
    read=storage.read_storage_class,
    table=lambda store: store.storage_classes,
    off_without="where new volumes can be made (a pod that needs one stays in its zone)",
)
PRIORITY_CLASSES = Kind(
    name="PriorityClass",
    plural="priorityclasses",
    group="scheduling.k8s.io",
    key=name_of,
    read=objects.read_priority_class,
    table=lambda store: store.priority_classes,
    off_without="priorityThreshold by name, and holding pods whose PriorityClass is gone",
)
POLICIES = Kind(
    name="DeschedulingPolicy",
    plural="deschedulingpolicies",
    group="reconciler.descheduler.io",
    version="v1alpha1",
    key=uid_of,
    identity=("namespace", "name", "uid"),
    read=objects.read_policy,
    table=lambda store: store.policies,
    json_fields=fields.POLICY,
    off_without="DeschedulingPolicy resources",
)
_RESOURCE_GROUP, _WITHOUT_DEVICES = "resource.k8s.io", "placing pods with resource claims (they are held)"
RESOURCE_SLICES = Kind(
    name="ResourceSlice",
    plural="resourceslices",
    group=_RESOURCE_GROUP,
    key=name_of,
    read=devices.read_slice,
    table=lambda store: store.devices.slices,
    json_fields=fields.RESOURCE_SLICE,
    off_without=_WITHOUT_DEVICES,
)
DEVICE_CLASSES = Kind(
    name="DeviceClass",
    plural="deviceclasses",
    group=_RESOURCE_GROUP,
    key=name_of,
    read=devices.read_device_class,
    table=lambda store: store.devices.classes,
    json_fields=fields.DEVICE_CLASS,
    off_without=_WITHOUT_DEVICES,
    stand_in=lambda name: DeviceClass(name, (), unmodelled="a part that cannot be understood"),
)
RESOURCE_CLAIMS = Kind(
    name="ResourceClaim",
    plural="resourceclaims",
    group=_RESOURCE_GROUP,
    key=namespaced_name,
    identity=("namespace", "name"),
    read=devices.read_resource_claim,
    table=lambda store: store.devices.claims,
    json_fields=fields.RESOURCE_CLAIM,
    off_without=_WITHOUT_DEVICES,
)
CLAIM_TEMPLATES = Kind(
    name="ResourceClaimTemplate",
    plural="resourceclaimtemplates",
    group=_RESOURCE_GROUP,
    key=namespaced_name,
    identity=("namespace", "name"),
    read=devices.read_claim_template,
    table=lambda store: store.devices.templates,
    json_fields=fields.CLAIM_TEMPLATE,
    off_without=_WITHOUT_DEVICES,
)
DEVICE_TAINT_RULES = Kind(
    name="DeviceTaintRule",
    plural="devicetaintrules",
    group=_RESOURCE_GROUP,
    key=name_of,
    read=devices.read_taint_rule,
    table=lambda store: store.devices.taint_rules,
    json_fields=fields.DEVICE_TAINT_RULE,
    off_without=_WITHOUT_DEVICES,
    stand_in=lambda name: TaintRule(name, ("", "", ""), Taint(name, "", "NoSchedule")),
)
DEVICE_KINDS: list[AnyKind] = [
    RESOURCE_SLICES,
    DEVICE_CLASSES,
    RESOURCE_CLAIMS,
    CLAIM_TEMPLATES,
    DEVICE_TAINT_RULES,
]


def _workloads(
    system: System, read: Callable[[Raw], Workload | None], off_without: str = ""
) -> Kind[str, Workload]:
    return Kind(
        name=system.kind,
        plural=f"{system.kind.lower()}s",
        group=system.group,
        key=partial(workloads.key_of, system),
        identity=("namespace", "name"),
        read=read,
        table=lambda store: store.workloads[system.kind],
        off_without=off_without or f"sizes and templates of {system.kind}s (inferred from pods)",
        inferable=True,
    )


WORKLOADS = [
    _workloads(DEPLOYMENT, workloads.read_deployment),
    _workloads(REPLICA_SET, workloads.read_replica_set),
    _workloads(STATEFUL_SET, workloads.read_stateful_set),
    _workloads(DAEMON_SET, workloads.read_daemon_set),
    _workloads(JOB, workloads.read_job, "retries of Jobs (their pods are held)"),
]

_ALL: list[AnyKind] = [PODS, NODES, NAMESPACES, PDBS, SERVICES, CLAIMS, VOLUMES, PRIORITY_CLASSES, POLICIES]
_ALL += WORKLOADS
_ALL += [CSI_NODES, CSI_DRIVERS, ATTACHMENTS, STORAGE_CLASSES]
_ALL += DEVICE_KINDS
KINDS = {kind.name: kind for kind in _ALL}

# This is not among KINDS: only the one ConfigMap that the policy names is read.
AUTOSCALER_STATUS = Kind(
    name="ConfigMap",
    plural="configmaps",
    key=autoscaler.config_map_key,
    read=autoscaler.read_status,
    table=lambda store: store.autoscaler,
)
