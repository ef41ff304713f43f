"""A validated policy, whatever it was written as."""

from dataclasses import dataclass, field
from typing import Any

from reconciler.settings.profile import Profile, Settings
from reconciler.strategies.base import CommonArgs, Strategy


@dataclass(frozen=True)
class Instance:
    """One strategy with its arguments. Equal instances keep their state over a reload."""

    strategy: type[Strategy[Any]]
    id: str
    args: CommonArgs
    profile: Profile


@dataclass(frozen=True)
class PrometheusProvider:
    url: str
    secret: tuple[str, str] | None  # Namespace and name.


@dataclass(frozen=True)
class Policy:
    instances: tuple[Instance, ...] = ()  # In the order of one pass: every `deschedule`, then `balance`.
    profiles: tuple[Profile, ...] = ()
    settings: Settings = field(default_factory=Settings)
    grace_seconds: int | None = None
    failure_events: bool = False
    prometheus: PrometheusProvider | None = None
