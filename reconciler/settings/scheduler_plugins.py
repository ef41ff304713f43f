"""The `plugins` of a scheduler's profile, and which of them run at each extension point."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from reconciler.model.schedulers import (
    ATTACH_LIMITS,
    BALANCE,
    CORDONS,
    DECLARED_FEATURES,
    DEFAULT_WEIGHTS,
    DEVICES,
    IMAGES,
    NODE_AFFINITY,
    POD_AFFINITY,
    PORTS,
    RESOURCES,
    SPREAD,
    TAINTS,
    VOLUME_BINDING,
    VOLUME_RESTRICTIONS,
    VOLUME_ZONE,
)
from reconciler.settings.exact import ExactSection, mistake_at, refuse_repeats
from reconciler.settings.scheduler_args import NotNegative

ALL = "*"
MULTI_POINT = "multiPoint"

_FILTERS = {"preFilter", "filter"}
_SCORES = {"preScore", "score"}
# These are kube-scheduler's own plugins, with their extension points in any version. All are on by default.
BUILT_IN: dict[str, set[str]] = {
    "SchedulingGates": {"preEnqueue"},
    "PrioritySort": {"queueSort"},
    CORDONS: {"filter"},
    "NodeName": {"filter"},
    TAINTS: {"filter", *_SCORES},
    NODE_AFFINITY: _FILTERS | _SCORES,
    PORTS: _FILTERS,
    RESOURCES: {*_FILTERS, *_SCORES, "placementScore"},
    VOLUME_RESTRICTIONS: _FILTERS,
    ATTACH_LIMITS: _FILTERS,
    VOLUME_BINDING: {*_FILTERS, *_SCORES, "reserve", "preBind"},
    VOLUME_ZONE: _FILTERS,
    SPREAD: _FILTERS | _SCORES,
    POD_AFFINITY: _FILTERS | _SCORES,
    DEVICES: {"preEnqueue", *_FILTERS, "postFilter", "score", "reserve", "preBind", "podGroupPostFilter"},
    "DefaultPreemption": {"preEnqueue", "postFilter", "podGroupPostFilter"},
    BALANCE: _SCORES,
    IMAGES: {"score"},
    "DefaultBinder": {"bind"},
    DECLARED_FEATURES: _FILTERS,
}
_REMOVED = {"SelectorSpread", "EBSLimits", "GCEPDLimits", "AzureDiskLimits", "CinderLimits"}
# No plugin at these points can choose a pod's node, or refuse one.
_HARMLESS_POINTS = {"queueSort", "postFilter", "podGroupPostFilter", "bind", "postBind"}
# These rules concern every pod, and the search takes them for granted.
_ASSUMED_FILTERS = (CORDONS, TAINTS, NODE_AFFINITY, PORTS, RESOURCES)
# Where a plugin runs at one point, it fails or answers differently unless it also runs at these others.
_DEPENDS_ON = {
    (PORTS, "filter"): ["preFilter"],
    (RESOURCES, "filter"): ["preFilter"],
    (VOLUME_RESTRICTIONS, "filter"): ["preFilter"],
    (VOLUME_BINDING, "filter"): ["preFilter", "reserve", "preBind"],
    (VOLUME_BINDING, "reserve"): ["preFilter"],
    (SPREAD, "filter"): ["preFilter"],
    (POD_AFFINITY, "filter"): ["preFilter"],
    (DEVICES, "filter"): ["preFilter", "reserve", "preBind"],
    (DEVICES, "reserve"): ["preFilter"],
    (TAINTS, "score"): ["preScore"],
    (SPREAD, "score"): ["preScore"],
    (POD_AFFINITY, "score"): ["preScore"],
    (BALANCE, "score"): ["preScore"],
}


class SchedulerPlugin(ExactSection):
    """A plugin in a list. A weight of zero means one, whatever the plugin's default weight is."""

    name: str = Field(min_length=1)
    weight: NotNegative = 0


class SchedulerPluginSet(ExactSection):
    """What a profile changes at one extension point."""

    enabled: list[SchedulerPlugin] = []
    disabled: list[SchedulerPlugin] = []

    def applied_to(self, inherited: dict[str, int]) -> dict[str, int]:
        """The plugins that run, with their weights. One that is both disabled and enabled runs."""
        disabled = {each.name for each in self.disabled}
        kept = {name: weight for name, weight in inherited.items() if not disabled & {name, ALL}}
        return kept | {each.name: each.weight or 1 for each in self.enabled}

    @model_validator(mode="after")
    def _enables_each_once(self) -> Self:
        refuse_repeats("enabled", (each.name for each in self.enabled), "name")
        return self


_UNCHANGED = SchedulerPluginSet.model_construct()


class SchedulerPlugins(ExactSection):
    """The `plugins` of a scheduler's profile."""

    multi_point: SchedulerPluginSet = _UNCHANGED
    pre_enqueue: SchedulerPluginSet = _UNCHANGED
    queue_sort: SchedulerPluginSet = _UNCHANGED
    pre_filter: SchedulerPluginSet = _UNCHANGED
    filter: SchedulerPluginSet = _UNCHANGED
    post_filter: SchedulerPluginSet = _UNCHANGED
    pre_score: SchedulerPluginSet = _UNCHANGED
    score: SchedulerPluginSet = _UNCHANGED
    reserve: SchedulerPluginSet = _UNCHANGED
    permit: SchedulerPluginSet = _UNCHANGED
    pre_bind: SchedulerPluginSet = _UNCHANGED
    bind: SchedulerPluginSet = _UNCHANGED
    post_bind: SchedulerPluginSet = _UNCHANGED
    placement_generate: SchedulerPluginSet = _UNCHANGED
    placement_score: SchedulerPluginSet = _UNCHANGED
    pod_group_post_filter: SchedulerPluginSet = _UNCHANGED

    @cached_property
    def by_point(self) -> dict[str, SchedulerPluginSet]:
        return {field.alias or name: getattr(self, name) for name, field in type(self).model_fields.items()}

    def running_at(self, point: str) -> dict[str, int]:
        """The plugins at an extension point, with their weights. Only built-in ones are inherited."""
        everywhere = self.multi_point.applied_to({name: DEFAULT_WEIGHTS.get(name, 1) for name in BUILT_IN})
        inherited = {name: weight for name, weight in everywhere.items() if point in BUILT_IN.get(name, ())}
        return self.by_point[point].applied_to(inherited)

    @property
    def disabled_filters(self) -> frozenset[str]:
        filters = frozenset(name for name, points in BUILT_IN.items() if "filter" in points)
        return filters.difference(self.running_at("filter"))

    def unmodelled(self) -> Iterator[str]:
        """Yield each thing that placement cannot model, in words that follow "the profile"."""
        points = (plugins for point, plugins in self.by_point.items() if point not in _HARMLESS_POINTS)
        for name in dict.fromkeys(each.name for plugins in points for each in plugins.enabled):
            if name not in BUILT_IN:
                yield f"enables the unknown plugin {name[:80]!a}"
        for name in _ASSUMED_FILTERS:
            if name in self.disabled_filters:
                yield f"disables the filter of {name}"
        for (name, point), others in _DEPENDS_ON.items():
            missing = [other for other in others if name not in self.running_at(other)]
            if missing and name in self.running_at(point):
                yield f"runs {name} at {point} but not at {' or '.join(missing)}"

    @model_validator(mode="after")
    def _can_start(self) -> Self:
        for point, plugins in self.by_point.items():
            for index, each in enumerate(plugins.enabled):
                if why := _why_not_enabled(each.name, point):
                    raise mistake_at((point, "enabled", index, "name"), why)
        if len(sorters := self.running_at("queueSort")) > 1:
            raise mistake_at(("queueSort",), f"only one plugin can sort; disable {next(iter(sorters))[:80]}")
        # A plugin that is not built in may serve at any point.
        if all(each.name in BUILT_IN for each in self.multi_point.enabled):
            for point, usual in (("queueSort", "PrioritySort"), ("bind", "DefaultBinder")):
                if not self.running_at(point):
                    raise mistake_at((point,), f"the scheduler needs a plugin here; enable {usual}")
        return self


def _why_not_enabled(name: str, point: str) -> str | None:
    if name == ALL:
        return f"{ALL} works only under disabled; name each plugin"
    if name in _REMOVED:
        return f"kube-scheduler no longer has {name}; remove it"
    if name in BUILT_IN and point != MULTI_POINT and point not in BUILT_IN[name]:
        return f"{name} cannot run at {point}; its extension points are {', '.join(sorted(BUILT_IN[name]))}"
    return None
