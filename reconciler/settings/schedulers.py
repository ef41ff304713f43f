"""The `schedulers` section of a policy."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import Field, ValidationInfo, WithJsonSchema, field_validator, model_validator

from reconciler.model.schedulers import DEFAULT_WEIGHTS, VOLUME_BINDING, SchedulerProfile, ScoringStrategy
from reconciler.settings.exact import ExactSection, mistake_at, refuse_repeats
from reconciler.settings.scheduler_args import (
    PLUGIN_ARGS,
    InterPodAffinityArgs,
    NodeAffinityArgs,
    NodeResourcesBalancedAllocationArgs,
    NodeResourcesFitArgs,
    PluginArgs,
    PodTopologySpreadArgs,
    UpTo100,
    VolumeBindingArgs,
)
from reconciler.settings.scheduler_plugins import SchedulerPlugins

A = TypeVar("A", bound=PluginArgs)

DEFAULT_SCHEDULER = "default-scheduler"

_DEFAULT_VOLUME_SHAPE = ((0, 10), (100, 0))
_WHOLE_CONFIGURATION = (
    "this key belongs to a whole KubeSchedulerConfiguration; paste only one entry of its profiles under "
    "`profile`, and copy a top-level percentageOfNodesToScore into that entry unless it has its own"
)


class SchedulerPluginConfig(ExactSection):
    """One entry of a scheduler's `pluginConfig`. The arguments of an unknown plugin stay unread."""

    name: str = Field(min_length=1)
    args: Annotated[Any, WithJsonSchema({"type": "object"})] = None

    @field_validator("args")
    @classmethod
    def _by_name(cls, args: Any, info: ValidationInfo) -> Any:
        model = PLUGIN_ARGS.get(info.data.get("name", ""))
        return model.model_validate(args) if model else None


class KubeSchedulerProfile(ExactSection):
    """One entry of a KubeSchedulerConfiguration's `profiles`."""

    misplaced: ClassVar = dict.fromkeys(
        ["apiVersion", "kind", "profiles", "leaderElection", "clientConnection", "parallelism", "extenders"],
        _WHOLE_CONFIGURATION,
    )

    scheduler_name: str | None = None
    percentage_of_nodes_to_score: UpTo100 = 0
    plugins: SchedulerPlugins = SchedulerPlugins.model_construct()
    plugin_config: list[SchedulerPluginConfig] = []

    @property
    def model(self) -> SchedulerProfile:
        scoring = self._args(NodeResourcesFitArgs).scoring_strategy
        between_pods = self._args(InterPodAffinityArgs)
        added = self._args(NodeAffinityArgs).added_affinity
        weights = self.plugins.running_at("score")
        return SchedulerProfile(
            weights={name: weights[name] for name in DEFAULT_WEIGHTS if name in weights},
            strategy=ScoringStrategy(scoring.type),
            resources=scoring.weighted_resources,
            shape=scoring.shape,
            balanced_resources=self._args(NodeResourcesBalancedAllocationArgs).names,
            default_spread=self._args(PodTopologySpreadArgs).listed,
            hard_pod_affinity_weight=between_pods.hard_pod_affinity_weight,
            ignores_preferred_terms_of_existing_pods=between_pods.ignore_preferred_terms_of_existing_pods,
            added_choice=added.choice,
            added_preferences=added.preferences,
            percentage_scored=self.percentage_of_nodes_to_score,
            disabled_filters=self.plugins.disabled_filters,
            unmodelled=(*self.plugins.unmodelled(), *self._unmodelled_args()),
        )

    def _args(self, model: type[A]) -> A:
        written = (each.args for each in self.plugin_config if isinstance(each.args, model))
        return next(written, model.model_construct())

    def _unmodelled_args(self) -> Iterator[str]:
        fit = self._args(NodeResourcesFitArgs)
        if fit.ignored_resources:
            yield "gives NodeResourcesFit ignoredResources"
        if fit.ignored_resource_groups:
            yield "gives NodeResourcesFit ignoredResourceGroups"
        has_own_shape = self._args(VolumeBindingArgs).points not in ((), _DEFAULT_VOLUME_SHAPE)
        if has_own_shape and VOLUME_BINDING in self.plugins.running_at("score"):
            yield "gives VolumeBinding a shape"

    @model_validator(mode="after")
    def _configures_each_once(self) -> Self:
        refuse_repeats("pluginConfig", (each.name for each in self.plugin_config), "name")
        return self


class Scheduler(ExactSection):
    """One entry of `schedulers`. With only a name, the scheduler has the default profile."""

    misplaced: ClassVar = {
        **KubeSchedulerProfile.misplaced,
        **dict.fromkeys(
            ["schedulerName", "percentageOfNodesToScore", "plugins", "pluginConfig"],
            "it belongs one level down; write the entry like {name: NAME, profile: {plugins: ...}}",
        ),
    }

    name: str = Field(min_length=1)
    scoring: Literal["LeastAllocated", "MostAllocated"] | None = None
    profile: KubeSchedulerProfile | None = None

    @cached_property
    def model(self) -> SchedulerProfile:
        if self.profile:
            return self.profile.model
        return SchedulerProfile(strategy=ScoringStrategy(self.scoring or "LeastAllocated"))

    @field_validator("profile", mode="before")
    @classmethod
    def _is_one_profile(cls, profile: Any) -> Any:
        if isinstance(profile, list):
            raise ValueError("it takes one profile, not a list; give each its own entry of schedulers")
        return profile

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.profile and self.scoring:
            raise mistake_at(("scoring",), "the profile already says how nodes are scored; keep only one")
        if self.profile and self.profile.scheduler_name not in (None, self.name):
            raise mistake_at(
                ("profile", "schedulerName"),
                f"it differs from the entry's name, {self.name[:80]!a}; give both the name that pods use",
            )
        return self
