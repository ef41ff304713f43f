"""The arguments of DefaultEvictor."""

from typing import Literal, Self

from pydantic import Field, model_validator

from reconciler.settings.section import Count, Duration, Integer, LabelSelector, Section, SelectorText

SYSTEM_CRITICAL_PRIORITY = 2_000_000_000


class PriorityThreshold(Section):
    """The priority from which pods are protected, as a number or a class."""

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
    """The name of a StorageClass."""

    name: str = Field(min_length=1)


class ProtectedClaims(Section):
    """The storage classes to which PodsWithPVC is narrowed."""

    protected_storage_classes: list[StorageClass] = []


class ProtectionConfig(Section):
    """The settings of single protections."""

    pods_with_pvc: ProtectedClaims = Field(default=ProtectedClaims(), alias="PodsWithPVC")


class PodProtections(Section):
    """The protections that are turned off and on."""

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
