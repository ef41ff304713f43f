"""The keys of a policy outside `args`, in both versions."""

import re
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from reconciler.settings.autoscaler import AutoscalerSettings
from reconciler.settings.evictor import EvictorArgs
from reconciler.settings.exact import refuse_repeats
from reconciler.settings.guards import GuardSettings
from reconciler.settings.moves import MoveSettings
from reconciler.settings.prices import Prices
from reconciler.settings.schedulers import Scheduler
from reconciler.settings.section import (
    Count,
    Duration,
    Integer,
    LabelSelector,
    NameFilter,
    Section,
    SelectorText,
)
from reconciler.settings.spare import MAX_ENTRIES, SpareEntry
from reconciler.settings.windows import MAX_WINDOWS, Window
from reconciler.settings.workloads import WorkloadSettings
from reconciler.strategies.registry import STRATEGIES

V1ALPHA1 = "descheduler/v1alpha1"
V1ALPHA2 = "descheduler/v1alpha2"
EVICTOR = "DefaultEvictor"
METRICS_SOURCES = ("KubernetesMetrics", "Prometheus")

ARGS: dict[str, type[Section]] = {EVICTOR: EvictorArgs} | {
    name: each.Args for name, each in STRATEGIES.items()
}


class PluginConfig(Section):
    """One entry of `pluginConfig`."""

    name: str
    id: str = Field(default="", max_length=63)
    args: dict[str, Any] = {}


class PluginSet(Section):
    """The plugins that one extension point enables and disables."""

    enabled: list[str] = []
    disabled: list[str] = []


class Plugins(Section):
    """The extension points of a profile."""

    presort: PluginSet | None = None
    sort: PluginSet | None = None
    deschedule: PluginSet | None = None
    balance: PluginSet | None = None
    filter: PluginSet | None = None
    preevictionfilter: PluginSet | None = None

    def points(self) -> dict[str, PluginSet]:
        return {point: plugins for point, plugins in self if plugins}


class ProfileSpec(Section):
    """A profile without its name. It is also the spec of a DeschedulingPolicy."""

    plugin_config: list[PluginConfig] = []
    plugins: Plugins | None = None
    windows: list[Window] = Field(default=[], max_length=MAX_WINDOWS)
    paused: bool = False
    dry_run: bool = False
    moves: MoveSettings = MoveSettings()


class NamedProfile(ProfileSpec):
    """A profile of the policy file."""

    name: str = ""


class SecretReference(Section):
    """The namespace and name of a Secret."""

    namespace: str
    name: str

    @field_validator("namespace", "name")
    @classmethod
    def _object_name(cls, name: str) -> str:
        if not re.fullmatch(r"[a-z0-9][-a-z0-9.]{0,252}", name):
            raise ValueError("write a Kubernetes name, in lower-case letters, digits and dashes")
        return name


class AuthToken(Section):
    """The place of the bearer token for Prometheus."""

    secret_reference: SecretReference


class Prometheus(Section):
    """The `prometheus` section of a metrics provider."""

    url: str
    auth_token: AuthToken | None = None

    @property
    def secret(self) -> tuple[str, str] | None:
        """The namespace and name of the Secret with its token."""
        named = self.auth_token.secret_reference if self.auth_token else None
        return (named.namespace, named.name) if named else None

    @field_validator("url")
    @classmethod
    def _reachable(cls, url: str) -> str:
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            # The URL may hold a password, so it is not repeated.
            raise ValueError("this is not a usable URL; write it like https://prometheus.monitoring:9090")
        return url


class MetricsProvider(Section):
    """One entry of `metricsProviders`."""

    source: str = ""
    prometheus: Prometheus | None = None

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        if self.source == "Prometheus" and not self.prometheus:
            raise ValueError("source: Prometheus needs prometheus.url")
        return self


class MetricsCollector(Section):
    """The older spelling of a KubernetesMetrics provider."""

    enabled: bool = False


class TopLevel(Section):
    """The top-level keys that both versions have."""

    api_version: str
    kind: str = ""
    node_selector: SelectorText = ""
    max_no_of_pods_to_evict_per_node: Count | None = None
    max_no_of_pods_to_evict_per_namespace: Count | None = None
    max_no_of_pods_to_evict_total: Count | None = None
    windows: list[Window] = Field(default=[], max_length=MAX_WINDOWS)
    guards: GuardSettings = GuardSettings()
    paused: bool = False
    moves: MoveSettings = MoveSettings()
    schedulers: list[Scheduler] = []
    workloads: WorkloadSettings = WorkloadSettings()
    spare_capacity: list[SpareEntry] = Field(default=[], max_length=MAX_ENTRIES)
    prices: Prices = Prices()
    cluster_autoscaler: AutoscalerSettings = AutoscalerSettings()

    @field_validator("schedulers")
    @classmethod
    def _each_once(cls, schedulers: list[Scheduler]) -> list[Scheduler]:
        if len({each.name for each in schedulers}) < len(schedulers):
            raise ValueError("two entries have the same name; keep one")
        return schedulers

    @model_validator(mode="after")
    def _spare_names_differ(self) -> Self:
        refuse_repeats("spareCapacity", (each.name for each in self.spare_capacity), "name")
        return self


class Document(TopLevel):
    """A v1alpha2 policy file."""

    grace_period_seconds: Integer | None = None
    eviction_failure_event_notification: bool = False
    metrics_collector: MetricsCollector | None = None
    metrics_providers: list[MetricsProvider] = []
    profiles: list[NamedProfile] = []


# In v1alpha1, a value of type Any is checked later, as the argument that it becomes.


class OldThresholds(Section):
    """The `nodeResourceUtilizationThresholds` block of v1alpha1."""

    thresholds: Any = None
    target_thresholds: Any = None
    use_deviation_thresholds: Any = None
    number_of_nodes: Any = None


class OldRestarts(Section):
    """The `podsHavingTooManyRestarts` block of v1alpha1."""

    pod_restart_threshold: Any = None
    including_init_containers: Any = None


class OldDuplicates(Section):
    """The `removeDuplicates` block of v1alpha1."""

    exclude_owner_kinds: Any = None


class OldFailedPods(Section):
    """The `failedPods` block of v1alpha1."""

    exclude_owner_kinds: Any = None
    min_pod_lifetime_seconds: Any = None
    reasons: Any = None
    including_init_containers: Any = None


class OldAges(Section):
    """The lifetime keys of v1alpha1, which can stand in `params` or in its `podLifeTime`."""

    max_pod_life_time_seconds: Any = None
    extended_pod_life_time_seconds: Any = None
    extended_pod_life_time_eviction_probability: Any = None


class OldLifetime(OldAges):
    """The `podLifeTime` block of v1alpha1."""

    pod_status_phases: list[str] = []
    states: list[str] = []


class OldParams(OldAges):
    """The `params` of a v1alpha1 strategy."""

    threshold_priority: Integer | None = None
    threshold_priority_class_name: str = ""
    node_fit: bool = False
    namespaces: NameFilter | None = None
    label_selector: LabelSelector | None = None
    prefer_label_selector: LabelSelector | None = None
    node_selector: Any = None
    priority_class_names: Any = None
    exclude_owner_kinds: Any = None
    for_: Duration | None = Field(default=None, alias="for")
    node_affinity_type: Any = None
    include_prefer_no_schedule: Any = None
    excluded_taints: Any = None
    included_taints: Any = None
    include_soft_constraints: bool = False
    node_resource_utilization_thresholds: OldThresholds | None = None
    pods_having_too_many_restarts: OldRestarts | None = None
    remove_duplicates: OldDuplicates | None = None
    failed_pods: OldFailedPods | None = None
    pod_life_time: OldLifetime | None = None


class OldStrategy(Section):
    """One entry of v1alpha1's `strategies`."""

    enabled: bool = False
    weight: Integer = 0
    params: OldParams | None = None


class OldDocument(TopLevel):
    """A v1alpha1 policy file."""

    evict_local_storage_pods: bool = False
    evict_system_critical_pods: bool = False
    evict_failed_bare_pods: bool = False
    evict_daemon_set_pods: bool = False
    ignore_pvc_pods: bool = False
    strategies: dict[str, Any] = {}
