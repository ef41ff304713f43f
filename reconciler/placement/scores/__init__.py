"""The scheduler's score plugins, one in each file."""

from reconciler.placement.scores.balance import BalancedAllocation
from reconciler.placement.scores.base import Score
from reconciler.placement.scores.devices import DynamicResources
from reconciler.placement.scores.images import ImageLocality
from reconciler.placement.scores.node_affinity import NodeAffinity
from reconciler.placement.scores.pod_affinity import InterPodAffinity
from reconciler.placement.scores.resources import NodeResourcesFit
from reconciler.placement.scores.taints import TaintToleration
from reconciler.placement.scores.topology_spread import PodTopologySpread
from reconciler.placement.scores.volumes import VolumeBinding

# If two plugins favour a node equally, a hold names the first.
SCORES: list[type[Score]] = [
    NodeAffinity,
    PodTopologySpread,
    InterPodAffinity,
    NodeResourcesFit,
    BalancedAllocation,
    ImageLocality,
    VolumeBinding,
    DynamicResources,
    TaintToleration,
]
