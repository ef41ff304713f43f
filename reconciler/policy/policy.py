"""A validated policy, whatever it was written as."""

from dataclasses import dataclass, field
from typing import Any

from reconciler.placement.search import Placement
from reconciler.policy.schema import Prometheus
from reconciler.settings.profile import Profile, Settings
from reconciler.strategies.base import CommonArgs, Strategy

READ_THE_AUTOSCALER = "ConsolidateNodes", "MakeRoomForPendingPods"


@dataclass(frozen=True)
class InstanceSpec:
    """One strategy with its arguments, as the policy gives it."""

    strategy: type[Strategy[Any]]
    id: str
    args: CommonArgs
    profile: Profile

    def build(self, settings: Settings, placement: Placement) -> Strategy[Any]:
        """Create the strategy, on the same view of the cluster as `placement`."""
        return self.strategy(self.args, self.profile, settings, placement.cluster, placement)


@dataclass(frozen=True)
class Policy:
    """A validated policy."""

    # They are in the order of one pass: every `deschedule`, then every `balance`.
    instances: tuple[InstanceSpec, ...] = ()
    profiles: tuple[Profile, ...] = ()
    settings: Settings = field(default_factory=Settings)
    grace_seconds: int | None = None
    failure_events: bool = False
    prometheus: Prometheus | None = None

    @property
    def autoscaler_config_map(self) -> str:
        """The NAMESPACE/NAME of the autoscaler's status. It is empty if no strategy reads that."""
        is_read = any(each.strategy.name in READ_THE_AUTOSCALER for each in self.instances)
        return self.settings.cluster_autoscaler.status_config_map if is_read else ""
