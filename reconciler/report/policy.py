"""Describes the loaded policy. It never quotes the file, whose comments and URLs may hold credentials."""

import re

from pydantic import BaseModel

from reconciler.model.durations import show_duration
from reconciler.policy.policy import InstanceSpec, Policy
from reconciler.settings.guards import Share

_DURATIONS = {"for", "minPodAge", "settle", "initial", "max", "duration", "timeout"}
# This matches from a word's first "://" to its end and cannot fail, so no word is scanned once for each "://".
_URL = re.compile(r"://(?:\S*@)?(?P<host_and_path>[^\s?#]*)\S*")


def without_credentials(text: str) -> str:
    return _URL.sub(r"://\g<host_and_path>", text)


def describe_args(instance: InstanceSpec) -> list[str]:
    profile = instance.profile
    lines = _written(instance.args)
    lines += [f"DefaultEvictor {line}" for evictor in profile.evictors for line in _written(evictor)]
    lines += [f"window: {_show(window)}" for window in profile.windows]
    if profile.moves.methods:
        lines.append(f"moves: {_show(profile.moves)}")
    return lines


def describe_settings(policy: Policy, interval: float) -> list[tuple[str, str]]:
    settings = policy.settings
    limits = {
        "maxNoOfPodsToEvictTotal": settings.max_total,
        "maxNoOfPodsToEvictPerNode": settings.max_per_node,
        "maxNoOfPodsToEvictPerNamespace": settings.max_per_namespace,
    }
    rows = [
        (name, f"{most} in {show_duration(interval)}") for name, most in limits.items() if most is not None
    ]
    if settings.pool.requirements:
        rows.append(("nodeSelector", str(settings.pool)))
    rows += [("window", _show(window)) for window in settings.windows]
    rows += [("scheduler", _show(scheduler)) for scheduler in settings.schedulers]
    rows += _fields(settings.workloads, written_only=True)
    rows += [("spareCapacity", _show(entry)) for entry in settings.spare_capacity]
    if settings.prices.model_fields_set:
        rows.append(("prices", _show(settings.prices)))
    if settings.cluster_autoscaler.model_fields_set:
        rows.append(("clusterAutoscaler", _show(settings.cluster_autoscaler)))
    if policy.grace_seconds is not None:
        rows.append(("gracePeriodSeconds", str(policy.grace_seconds)))
    if policy.prometheus:
        rows.append(("Prometheus", without_credentials("".join(policy.prometheus.url.split()))))
    return rows + _fields(settings.guards, written_only=False)


def _written(section: BaseModel) -> list[str]:
    return [f"{key}: {value}" for key, value in _fields(section, written_only=True)]


def _fields(section: BaseModel, written_only: bool) -> list[tuple[str, str]]:
    return [
        (field.alias or name, _show(getattr(section, name), field.alias, written_only))
        for name, field in type(section).model_fields.items()
        if name in section.model_fields_set or not written_only
    ]


def _show(value: object, key: str | None = None, written_only: bool = True) -> str:
    if value is None or isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, BaseModel):
        return "{" + ", ".join(f"{name}: {text}" for name, text in _fields(value, written_only)) + "}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_show(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list | tuple) and not isinstance(value, Share):
        return "[" + ", ".join(map(_show, value)) + "]"
    if isinstance(value, float):
        return show_duration(value) if key in _DURATIONS else f"{value:g}"
    return without_credentials(str(value))
