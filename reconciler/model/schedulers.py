"""What one profile of kube-scheduler does, as far as placement models it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from reconciler.model.nodes import ANY_NODE, NodeChoice, Preferences

TAINTS = "TaintToleration"
NODE_AFFINITY = "NodeAffinity"
SPREAD = "PodTopologySpread"
POD_AFFINITY = "InterPodAffinity"
RESOURCES = "NodeResourcesFit"
BALANCE = "NodeResourcesBalancedAllocation"
IMAGES = "ImageLocality"
CORDONS = "NodeUnschedulable"
PORTS = "NodePorts"
VOLUME_BINDING = "VolumeBinding"
VOLUME_ZONE = "VolumeZone"
VOLUME_RESTRICTIONS = "VolumeRestrictions"
ATTACH_LIMITS = "NodeVolumeLimits"
DEVICES = "DynamicResources"
DECLARED_FEATURES = "NodeDeclaredFeatures"
DEFAULT_WEIGHTS = {
    TAINTS: 3,
    NODE_AFFINITY: 2,
    SPREAD: 2,
    POD_AFFINITY: 2,
    RESOURCES: 1,
    BALANCE: 1,
    IMAGES: 1,
    VOLUME_BINDING: 1,
    DEVICES: 2,
}


class ScoringStrategy(StrEnum):
    """How NodeResourcesFit scores a node."""

    LEAST_ALLOCATED = "LeastAllocated"
    MOST_ALLOCATED = "MostAllocated"
    RATIO = "RequestedToCapacityRatio"


class DefaultSpread(NamedTuple):
    """A spread constraint for the pods that have none of their own."""

    key: str
    max_skew: int
    hard: bool = False
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


@dataclass(frozen=True, eq=False)
class SchedulerProfile:
    """A scheduler's plugins and their arguments. The defaults are those of the default profile."""

    weights: Mapping[str, int] = field(default_factory=DEFAULT_WEIGHTS.copy)  # Only these plugins score.
    strategy: ScoringStrategy = ScoringStrategy.LEAST_ALLOCATED
    resources: tuple[tuple[str, int], ...] = (("cpu", 1), ("memory", 1))  # Each has its weight.
    shape: tuple[tuple[int, int], ...] = ()  # Each point has a utilization to 100 and a score to 10.
    balanced_resources: tuple[str, ...] = ("cpu", "memory")
    default_spread: tuple[DefaultSpread, ...] | None = None  # None stands for the system's defaults.
    hard_pod_affinity_weight: int = 1
    ignores_preferred_terms_of_existing_pods: bool = False
    added_choice: NodeChoice = ANY_NODE  # This is the required part of NodeAffinity's addedAffinity.
    added_preferences: Preferences = ()
    percentage_scored: int = 0  # With zero, the share depends on the number of nodes.
    disabled_filters: frozenset[str] = frozenset()
    # If it asks for any of these, its pods cannot be judged. Each is worded to follow "the profile".
    unmodelled: tuple[str, ...] = ()

    @property
    def packs(self) -> bool:
        """Whether it prefers fuller nodes."""
        if RESOURCES not in self.weights:
            return False
        if self.strategy is ScoringStrategy.RATIO:
            return self.shape[-1][1] > self.shape[0][1]
        return self.strategy is ScoringStrategy.MOST_ALLOCATED


DEFAULT_PROFILE = SchedulerProfile()
# Where only CPU is requested, MostAllocated and BalancedAllocation cancel out. So profiles that are made for
# packing turn the second off.
PACKING_PROFILE = SchedulerProfile(
    weights={plugin: weight for plugin, weight in DEFAULT_WEIGHTS.items() if plugin != BALANCE},
    strategy=ScoringStrategy.MOST_ALLOCATED,
)
