"""The scheduler's hard rules, one in each file."""

from reconciler.placement.filters.attach_limits import AttachLimits, InlineDisks
from reconciler.placement.filters.base import Filter
from reconciler.placement.filters.binding_labels import BindingLabels
from reconciler.placement.filters.declared_features import DeclaredFeatures
from reconciler.placement.filters.devices import Devices
from reconciler.placement.filters.host_ports import HostPorts
from reconciler.placement.filters.named_node import NamedNode
from reconciler.placement.filters.node_rules import NodeAdmits
from reconciler.placement.filters.nominated import NominatedPods
from reconciler.placement.filters.pod_affinity import PodAffinity
from reconciler.placement.filters.present_zone import PresentZone
from reconciler.placement.filters.resources import EnoughRoom
from reconciler.placement.filters.topology_spread import TopologySpread
from reconciler.placement.filters.unbound_claims import UnboundClaims
from reconciler.placement.filters.volumes import DisksAttach, UsableVolumes

# The first rule that refuses a node gives the reason.
FILTERS: list[type[Filter]] = [
    NamedNode,
    NodeAdmits,
    DeclaredFeatures,
    EnoughRoom,
    HostPorts,
    NominatedPods,
    UsableVolumes,
    UnboundClaims,
    PresentZone,
    TopologySpread,
    PodAffinity,
    Devices,
    DisksAttach,
    InlineDisks,
    AttachLimits,
    BindingLabels,
]
