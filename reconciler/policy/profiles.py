"""Reads one profile: its evictor, and the strategy instances that it enables."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from reconciler.policy.errors import Path, Problems
from reconciler.policy.known_keys import closest, suggest
from reconciler.policy.lint import lint
from reconciler.policy.other_distributions import foreign_plugin
from reconciler.policy.schema import ARGS, EVICTOR, METRICS_SOURCES, PluginConfig, PluginSet, ProfileSpec
from reconciler.policy.unknown_keys import UnknownKeys
from reconciler.policy.validate import validate
from reconciler.settings.evictor import EvictorArgs
from reconciler.settings.section import Section
from reconciler.strategies.base import CommonArgs, Strategy
from reconciler.strategies.registry import STRATEGIES, UNUSABLE

DEFAULT_EVICTOR = EvictorArgs()


class EnabledStrategy(NamedTuple):
    """An instance that has no profile yet."""

    strategy: type[Strategy[Any]]
    id: str
    args: CommonArgs
    path: Path


def read_profile(
    spec: ProfileSpec, path: Path, problems: Problems
) -> tuple[EvictorArgs, list[EnabledStrategy]]:
    evictor, configured = DEFAULT_EVICTOR, list[EnabledStrategy]()
    for entry, args, where in _entries(spec, path, problems):
        if isinstance(args, EvictorArgs):
            evictor = args
        elif isinstance(args, CommonArgs):
            configured.append(EnabledStrategy(STRATEGIES[entry.name], entry.id, args, where))
    points = spec.plugins.points() if spec.plugins else {}
    enabled = _enabled(points, (*path, "plugins"), problems)
    disabled = _disabled(points, enabled, (*path, "plugins"), problems)
    names = {entry.name for entry in spec.plugin_config}
    for name, where in enabled.items():
        if name not in names and name not in disabled:
            problems.error(where, f"{name} has no entry in pluginConfig; add `- name: {name}` there")
    for rule in configured:
        if (name := rule.strategy.name) not in enabled and name not in disabled:
            problems.warn(rule.path, f"{name} is not enabled; list it under plugins.{point_of(name)}.enabled")
    running = [name for name in enabled if name not in disabled]
    return evictor, [rule for name in running for rule in configured if rule.strategy.name == name]


def point_of(name: str) -> str:
    if name == EVICTOR:
        return "filter"
    return "balance" if STRATEGIES[name].balancing else "deschedule"


def _entries(
    spec: ProfileSpec, path: Path, problems: Problems
) -> Iterator[tuple[PluginConfig, Section, Path]]:
    seen: set[tuple[str, str]] = set()
    for index, entry in enumerate(spec.plugin_config):
        where = (*path, "pluginConfig", index)
        if entry.name not in ARGS:
            problems.error((*where, "name"), _unknown(entry.name))
            continue
        args = _read_args(entry, (*where, "args"), problems)
        repeated = (entry.name, entry.id) in seen
        seen.add((entry.name, entry.id))
        if entry.id and entry.name == EVICTOR:
            problems.error((*where, "id"), f"a profile has one {EVICTOR}; remove the id, or add a profile")
        elif entry.id and repeated:
            problems.error((*where, "id"), f"an earlier {entry.name} has this id; choose another")
        elif repeated:
            fix = "merge them" if entry.name == EVICTOR else "give each an id to run both"
            problems.warn(where, f"ignored, as only the first {entry.name} counts; {fix}")
        elif args:
            yield entry, args, where


def _read_args(entry: PluginConfig, path: Path, problems: Problems) -> Section | None:
    model = ARGS[entry.name]
    data = {key: value for key, value in entry.args.items() if key not in ("apiVersion", "kind")}
    before = len(problems.errors)
    data = UnknownKeys(problems, refuse_all=True).prune(model, data, path)
    if len(problems.errors) > before:
        return None  # A misspelt key would be reported again, as missing.
    if (source := _unknown_source(data.get("metricsUtilization"))) is not None:
        fix = suggest(source, METRICS_SOURCES)
        problems.warn((*path, "metricsUtilization", "source"), f"unknown source, so this does not run; {fix}")
        return None
    args = validate(model, data, path, problems)
    for where, text in lint(args) if args else ():
        problems.warn((*path, *where), text)
    return args


def _unknown_source(metrics: Any) -> str | None:
    """Return the metrics source if it is unknown. Upstream then still runs its other strategies."""
    if not isinstance(metrics, dict) or metrics.get("metricsServer"):
        return None
    source = metrics.get("source", "")
    return source if isinstance(source, str) and source not in METRICS_SOURCES else None


def _enabled(points: dict[str, PluginSet], path: Path, problems: Problems) -> dict[str, Path]:
    enabled: dict[str, Path] = {}
    for point, plugins in points.items():
        for index, name in enumerate(plugins.enabled):
            where = (*path, point, "enabled", index)
            if point in ("presort", "sort"):
                problems.warn(where, f"ignored, as nothing runs at {point}")
            elif name not in ARGS:
                problems.error(where, _unknown(name))
            elif point_of(name) != point.removeprefix("preeviction"):
                problems.error(where, f"{name} cannot run here; move it to plugins.{point_of(name)}.enabled")
            elif name in enabled:
                problems.warn(where, f"{name} is enabled twice, and runs once")
            elif name != EVICTOR:
                enabled[name] = where
    return enabled


def _disabled(
    points: dict[str, PluginSet], enabled: dict[str, Path], path: Path, problems: Problems
) -> set[str]:
    disabled = set()
    for point, plugins in points.items():
        for index, name in enumerate(plugins.disabled):
            where = (*path, point, "disabled", index)
            if name in STRATEGIES:
                disabled.add(name)
                if name in enabled:
                    problems.warn(where, f"{name} is both enabled and disabled, so it does not run")
            elif name == EVICTOR:
                problems.warn(where, f"ignored, as {EVICTOR} cannot be switched off")
            elif name == "*":
                problems.warn(where, "ignored, as only what is enabled runs; name a strategy to disable it")
            elif foreign := foreign_plugin(name):
                problems.warn(where, foreign)
            elif meant := closest(name, enabled):
                problems.error(where, f"unknown plugin {name[:80]!a}, so {meant} would run; correct the name")
            else:
                problems.warn(where, f"unknown plugin {name[:80]!a}, ignored")
    return disabled


def _unknown(name: str) -> str:
    text = foreign_plugin(name) or f"unknown plugin {name[:80]!a}; {suggest(name, ARGS)}"
    return " ".join("; ".join([text, *(f"the installed {why}" for why in UNUSABLE.values())]).splitlines())
