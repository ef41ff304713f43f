"""Reports whole sections that are in the wrong place, where a report on each key would mislead."""

import json
from typing import Any

from reconciler.policy.errors import Path
from reconciler.policy.known_keys import keys_of, where_argument_belongs
from reconciler.policy.policy import InstanceSpec
from reconciler.policy.profiles import point_of
from reconciler.policy.schema import ARGS, EVICTOR
from reconciler.policy.unknown_keys import UnknownKeys

_LONGEST_EXAMPLE = 1000


def take_plugins_out_of_profiles(data: dict[str, Any], unknown: UnknownKeys) -> None:
    """Reports entries of `pluginConfig` that stand directly under `profiles`, and leaves only their names."""
    profiles = data.get("profiles")
    if not isinstance(profiles, list):
        return
    entries = {index: entry for index, entry in enumerate(profiles) if _is_plugin(entry)}
    if not entries:
        return
    names = list(dict.fromkeys(entry["name"] for entry in entries.values()))
    points = data.pop("plugins") if isinstance(data.get("plugins"), dict) else None
    profile = {
        "name": "default",
        "pluginConfig": [_as_plugin_config(entry) for entry in entries.values()],
        "plugins": points or _enabling(names),
    }
    if len(example := json.dumps(profile)) > _LONGEST_EXAMPLE:
        example = "{name: default, pluginConfig: [{name: PLUGIN, args: ...}, ...], plugins: ...}"
    what = "is a plugin, not a profile" if len(names) == 1 else "are plugins, not profiles"
    text = (
        f"{', '.join(names)} {what}; "
        f"replace {'this entry' if len(entries) == 1 else 'these entries'}"
        f"{'' if points is None else ' and the top-level plugins'} with one profile: {example}"
    )
    parts: list[tuple[Any, Path]] = [(entry, ("profiles", index)) for index, entry in entries.items()]
    lost = any(next(unknown.restrictions(*part), None) for part in [*parts, (points, ("plugins",))])
    (unknown.problems.error if lost else unknown.problems.warn)(("profiles", min(entries)), text)
    data["profiles"] = [
        {"name": entry["name"]} if index in entries else entry for index, entry in enumerate(profiles)
    ]


def _is_plugin(entry: Any) -> bool:
    """Whether an entry of `profiles` is really a plugin, and not just a profile named after one."""
    if not isinstance(entry, dict) or not isinstance(name := entry.get("name"), str) or name not in ARGS:
        return False
    return entry.keys() <= {"name", "id", "args", *keys_of(ARGS[name])}


def _as_plugin_config(entry: dict[str, Any]) -> dict[str, Any]:
    own = {key: value for key, value in entry.items() if key in ("name", "id")}
    args = {key: value for key, value in entry.items() if key not in (*own, "args")}
    if isinstance(entry.get("args"), dict):
        args |= entry["args"]
    return own | ({"args": args} if args else {})


def _enabling(names: list[str]) -> dict[str, Any]:
    points: dict[str, Any] = {}
    for name in names:
        if name != EVICTOR:
            points.setdefault(point_of(name), {"enabled": []})["enabled"].append(name)
    return points


def refuse_leftover_restrictions(
    strategies: Any, instances: list[InstanceSpec], unknown: UnknownKeys
) -> None:
    """Refuse restrictions that are left under `strategies`.

    Helm merges such old values with a chart's default profile, which would then run unrestricted.
    """
    running = {instance.strategy.name: instance.profile.name for instance in instances}
    for name, entry in strategies.items() if isinstance(strategies, dict) else ():
        if name not in running or not isinstance(entry, dict):
            continue
        path = ("strategies", name)
        if entry.get("enabled") is False:
            point = f"plugins.{point_of(name)}"
            how, fix = (
                "despite enabled: false",
                f"to stop it, move it from {point}.enabled to {point}.disabled",
            )
        elif lost := list(dict.fromkeys(unknown.restrictions(entry, path))):
            how = f"without its {', '.join(lost)}"
            fix = f"write {' and '.join(where_argument_belongs(key, name) for key in lost)}"
        else:
            continue
        unknown.problems.error(
            path,
            f"strategies is left over from v1alpha1 and is ignored, so profile {running[name][:80]!a} runs "
            f"{name} {how}; delete strategies, and in that profile, {fix}",
        )
