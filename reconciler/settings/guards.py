"""The `guards` section of a policy."""

import math
import re
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from reconciler.settings.section import Count, Duration, Section


class Share(NamedTuple):
    """A percentage or a fixed number."""

    amount: float
    percent: bool

    def of(self, total: int) -> float:
        return total * self.amount / 100 if self.percent else self.amount

    def rounded_up(self, total: int) -> int:
        return math.ceil(self.of(total))

    def __str__(self) -> str:
        return f"{self.amount:g}{'%' if self.percent else ''}"


def _share(value: Any) -> Share | None:
    if value is False:
        return None
    if type(value) is int and 0 <= value < 2**31:
        return Share(value, percent=False)
    if isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]+)?%", value) and float(value[:-1]) <= 100:
        return Share(float(value[:-1]), percent=True)
    raise ValueError("write a percentage like 25%, a whole number, or false to turn it off")


def _false_is(meaning: object) -> BeforeValidator:
    return BeforeValidator(lambda value: meaning if value is False else value)


class PassingTaints(Section):
    """The taints that often go by themselves, and how long to wait for that."""

    for_: Duration = Field(default=300.0, alias="for")
    keys: list[str] = ["node.kubernetes.io/*", "*not-ready"]


class BackoffSettings(Section):
    """The first and the longest wait after a futile eviction."""

    initial: Duration = 300.0
    max: Duration = 6 * 3600.0

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max < self.initial:
            raise ValueError("max must be at least initial (they default to 6h and 5m)")
        return self


class Rate(Section):
    """The cluster-wide rate of evictions."""

    per_second: float = Field(default=10, gt=0, allow_inf_nan=False)
    burst: Count = Field(default=110, ge=1)


class GuardSettings(Section):
    """The settings of all guards. None turns one off."""

    max_unavailable: Annotated[Share | None, PlainValidator(_share)] = Share(25, percent=True)
    settle: Annotated[Duration, _false_is(0)] = 30.0
    passing_taints: Annotated[PassingTaints | None, _false_is(None)] = PassingTaints()
    backoff: Annotated[BackoffSettings | None, _false_is(None)] = BackoffSettings()
    rate: Annotated[Rate | None, _false_is(None)] = Rate()
    max_unready_nodes: Annotated[Share | None, PlainValidator(_share)] = Share(45, percent=True)
    placement: bool = True
    jobs: bool = True
    gangs: bool = True
    leaders: bool = True
    last_replica: bool = True
    replacement: bool = True
    honor_autoscaler_marks: bool = True

    @property
    def spares_lone_pods(self) -> bool:
        """Whether balancing takes replicas first, and waits for one that is held for a moment."""
        return self.max_unavailable is not None or self.last_replica

    def all_off(self) -> "GuardSettings":
        """Return these settings with every guard off. Marks are not guards, so they stay."""
        off = dict.fromkeys(["max_unavailable", "passing_taints", "backoff", "rate", "max_unready_nodes"])
        switches = dict.fromkeys(
            ["placement", "jobs", "gangs", "leaders", "last_replica", "replacement"], False
        )
        return self.model_copy(update={**off, **switches, "settle": 0.0})
