"""What a policy and a profile say for all of their strategies."""

from dataclasses import dataclass, field

from reconciler.model.schedulers import SchedulerProfile
from reconciler.model.selectors import EVERYTHING, Selector
from reconciler.settings.autoscaler import AutoscalerSettings
from reconciler.settings.evictor import EvictorArgs
from reconciler.settings.guards import GuardSettings
from reconciler.settings.moves import MoveSettings
from reconciler.settings.prices import Prices
from reconciler.settings.schedulers import DEFAULT_SCHEDULER, Scheduler
from reconciler.settings.spare import SpareEntry
from reconciler.settings.windows import Window
from reconciler.settings.workloads import WorkloadSettings


@dataclass(frozen=True)
class Settings:
    """The settings that a policy makes for all of its profiles."""

    pool: Selector = EVERYTHING
    max_per_node: int | None = None
    max_per_namespace: int | None = None
    max_total: int | None = None
    windows: tuple[Window, ...] = ()
    guards: GuardSettings = field(default_factory=GuardSettings)
    paused: bool = False
    moves: MoveSettings = field(default_factory=MoveSettings)
    schedulers: tuple[Scheduler, ...] = ()
    workloads: WorkloadSettings = field(default_factory=WorkloadSettings)
    spare_capacity: tuple[SpareEntry, ...] = ()
    prices: Prices = field(default_factory=Prices)
    cluster_autoscaler: AutoscalerSettings = field(default_factory=AutoscalerSettings)

    def scheduler(self, scheduler: str) -> SchedulerProfile | None:
        """Return the profile of a scheduler ("" for the default one), or None if it is not listed."""
        listed = (each for each in self.schedulers if each.name == (scheduler or DEFAULT_SCHEDULER))
        return next((each.model for each in listed), None)


@dataclass(frozen=True)
class Profile:
    """The settings that a profile makes for all of its strategies."""

    name: str
    evictors: tuple[EvictorArgs, ...]  # A pod must pass every one.
    windows: tuple[Window, ...] = ()
    team: str | None = None  # A team's profile may touch only this namespace.
    paused: bool = False
    dry_run: bool = False  # It is on trial: it reports what it would do, apart from all other profiles.
    # These include what it inherits from the top level.
    moves: MoveSettings = field(default_factory=MoveSettings)

    @property
    def remark(self) -> str:
        """A remark such as " (paused)", for a profile that evicts nothing."""
        return (" (dry run)" if self.dry_run else "") + (" (paused)" if self.paused else "")
