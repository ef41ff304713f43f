"""The scheduler's hard rules, one in each file."""

from reconciler.placement.filters.base import Filter
from reconciler.placement.filters.devices import Devices
from reconciler.placement.filters.host_ports import HostPorts
from reconciler.placement.filters.node_rules import NodeAdmits
from reconciler.placement.filters.nominated import NominatedPods
from reconciler.placement.filters.pod_affinity import PodAffinity
from reconciler.placement.filters.resources import EnoughRoom
from reconciler.placement.filters.topology_spread import TopologySpread
from reconciler.placement.filters.volumes import DisksAttach, UsableVolumes

# The first rule that refuses a node gives the reason.
FILTERS: list[type[Filter]] = [
    NodeAdmits,
    EnoughRoom,
    HostPorts,
    NominatedPods,
    UsableVolumes,
    TopologySpread,
    PodAffinity,
    Devices,
    DisksAttach,
]
