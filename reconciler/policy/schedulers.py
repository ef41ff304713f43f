"""Warnings about the profiles that are pasted under `schedulers`."""

from collections.abc import Iterator, Sequence

from reconciler.policy.errors import Path
from reconciler.policy.known_keys import closest
from reconciler.settings.scheduler_plugins import BUILT_IN
from reconciler.settings.schedulers import KubeSchedulerProfile, Scheduler


def scheduler_warnings(schedulers: Sequence[Scheduler]) -> Iterator[tuple[Path, str]]:
    for index, scheduler in enumerate(schedulers):
        if not scheduler.profile:
            continue
        path = ("schedulers", index, "profile")
        for what in scheduler.model.unmodelled:
            yield (
                path,
                f"it {what}, which is not modelled, so the pods of {scheduler.name[:80]!a} cannot be judged, "
                "and none that needs a destination is moved; if that does not change where they land, "
                "leave it out here",
            )
        for place, name in _plugin_names(scheduler.profile):
            if name not in BUILT_IN and (near := closest(name, BUILT_IN)):
                yield (*path, *place), f"kube-scheduler has no plugin {name[:80]!a}; did you mean {near}?"


def _plugin_names(profile: KubeSchedulerProfile) -> Iterator[tuple[Path, str]]:
    for point, plugins in profile.plugins.by_point.items():
        for side, entries in (("enabled", plugins.enabled), ("disabled", plugins.disabled)):
            for index, entry in enumerate(entries):
                yield ("plugins", point, side, index, "name"), entry.name
    for index, config in enumerate(profile.plugin_config):
        yield ("pluginConfig", index, "name"), config.name
