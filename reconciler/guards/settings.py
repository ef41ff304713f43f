"""The parts of a policy that guards read."""

import math
import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from reconciler.guards.windows import Window
from reconciler.model.schema import Count, Duration, Integer, LabelSelector, Section, SelectorText
from reconciler.model.selectors import EVERYTHING, Selector

SYSTEM_CRITICAL_PRIORITY = 2_000_000_000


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
    for_: Duration = Field(default=300.0, alias="for")
    keys: list[str] = ["node.kubernetes.io/*", "*not-ready"]


class Backoff(Section):
    initial: Duration = 300.0
    max: Duration = 6 * 3600.0

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max < self.initial:
            raise ValueError("max must be at least initial (they default to 6h and 5m)")
        return self


class Rate(Section):
    per_second: float = Field(default=10, gt=0, allow_inf_nan=False)
    burst: Count = Field(default=110, ge=1)


class GuardSettings(Section):
    max_unavailable: Annotated[Share | None, PlainValidator(_share)] = Share(25, percent=True)
    settle: Annotated[Duration, _false_is(0)] = 30.0
    passing_taints: Annotated[PassingTaints | None, _false_is(None)] = PassingTaints()
    backoff: Annotated[Backoff | None, _false_is(None)] = Backoff()
    rate: Annotated[Rate | None, _false_is(None)] = Rate()
    max_unready_nodes: Annotated[Share | None, PlainValidator(_share)] = Share(45, percent=True)
    placement: bool = True
    honor_autoscaler_marks: bool = True

    def all_off(self) -> "GuardSettings":
        """Marks are not guards, so they stay."""
        off = dict.fromkeys(["max_unavailable", "passing_taints", "backoff", "rate", "max_unready_nodes"])
        return self.model_copy(update={**off, "settle": 0.0, "placement": False})


class PriorityThreshold(Section):
    value: Integer | None = None
    name: str = ""

    @model_validator(mode="after")
    def _valid(self) -> Self:
        if self.value is not None and self.name:
            raise ValueError("set only one of value and name")
        if (self.value or 0) > SYSTEM_CRITICAL_PRIORITY:
            raise ValueError(f"value cannot be above {SYSTEM_CRITICAL_PRIORITY}")
        return self


class StorageClass(Section):
    name: str = Field(min_length=1)


class ProtectedClaims(Section):
    protected_storage_classes: list[StorageClass] = []


class ProtectionConfig(Section):
    pods_with_pvc: ProtectedClaims = Field(default=ProtectedClaims(), alias="PodsWithPVC")


class PodProtections(Section):
    default_disabled: list[
        Literal["FailedBarePods", "DaemonSetPods", "PodsWithLocalStorage", "SystemCriticalPods"]
    ] = []
    extra_enabled: list[Literal["PodsWithPVC", "PodsWithoutPDB", "PodsWithResourceClaims"]] = []
    config: ProtectionConfig = ProtectionConfig()

    @model_validator(mode="after")
    def _no_repeats(self) -> Self:
        entries: list[str] = [*self.default_disabled, *self.extra_enabled]
        if repeated := [entry for entry in set(entries) if entries.count(entry) > 1]:
            raise ValueError(f"{min(repeated)} is listed twice")
        return self


class EvictorArgs(Section):
    """The arguments of DefaultEvictor."""

    node_selector: SelectorText = ""
    node_fit: bool = False
    label_selector: LabelSelector | None = None
    namespace_label_selector: LabelSelector | None = None
    priority_threshold: PriorityThreshold = PriorityThreshold()
    min_replicas: Count = 0
    min_pod_age: Duration | None = None
    no_eviction_policy: Literal["", "Preferred", "Mandatory"] = ""
    pod_protections: PodProtections = PodProtections()
    evict_failed_bare_pods: bool = False
    evict_daemon_set_pods: bool = False
    evict_local_storage_pods: bool = False
    evict_system_critical_pods: bool = False
    ignore_pvc_pods: bool = False
    ignore_pods_without_pdb: bool = Field(default=False, alias="ignorePodsWithoutPDB")

    @model_validator(mode="after")
    def _one_spelling(self) -> Self:
        lists = self.pod_protections
        if (lists.default_disabled or lists.extra_enabled) and any(self._switches().values()):
            raise ValueError("use either podProtections or the older evict*/ignore* booleans, not both")
        return self

    def protections(self) -> frozenset[str]:
        """The names of the protections that are on."""
        lists = self.pod_protections
        flipped = {name for name, on in self._switches().items() if on}
        flipped.update(lists.default_disabled, lists.extra_enabled)
        return frozenset(
            flipped ^ {"FailedBarePods", "DaemonSetPods", "PodsWithLocalStorage", "SystemCriticalPods"}
        )

    def _switches(self) -> dict[str, bool]:
        return {
            "FailedBarePods": self.evict_failed_bare_pods,
            "DaemonSetPods": self.evict_daemon_set_pods,
            "PodsWithLocalStorage": self.evict_local_storage_pods,
            "SystemCriticalPods": self.evict_system_critical_pods,
            "PodsWithPVC": self.ignore_pvc_pods,
            "PodsWithoutPDB": self.ignore_pods_without_pdb,
        }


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
