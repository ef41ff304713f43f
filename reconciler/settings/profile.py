"""What a policy and a profile say for all of their strategies."""

from dataclasses import dataclass, field

from reconciler.model.selectors import EVERYTHING, Selector
from reconciler.settings.evictor import EvictorArgs
from reconciler.settings.guards import GuardSettings
from reconciler.settings.windows import Window


@dataclass(frozen=True)
class Settings:
    """What a policy says for all of its profiles."""

    pool: Selector = EVERYTHING
    max_per_node: int | None = None
    max_per_namespace: int | None = None
    max_total: int | None = None
    windows: tuple[Window, ...] = ()
    guards: GuardSettings = field(default_factory=GuardSettings)


@dataclass(frozen=True)
class Profile:
    """What a profile says for all of its strategies."""

    name: str
    evictors: tuple[EvictorArgs, ...]  # A pod must pass every one.
    windows: tuple[Window, ...] = ()
    team: str | None = None  # For a policy resource: the only namespace that it may touch.
