"""Each message names the real mistake, and its fix gives a policy that loads."""

import re

import pytest
import yaml

from reconciler.policy.load import convert
from reconciler.policy.team import read_team_policy
from tests.policy.policies import HOUR, as_bytes, entry, load, profile, refusal, running, v1, v2

SPARED = {"exclude": ["billing"]}
LOW = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}
SPREAD = "RemovePodsViolatingTopologySpreadConstraint"
FOREIGN = {
    "KubevirtMigrationAware": "OpenShift",
    "LoadAware": "Volcano",
    "LowNodeLoad": "Koordinator",
    "MigrationController": "Koordinator",
    "CustomPriority": "Koordinator",
    "FragmentationAware": "Koordinator",
    "ScaleDownBinPack": "Koordinator",
}


def clean(policy):
    loaded = load(policy)
    assert loaded.warnings == []
    return loaded.policy


def with_point(point, plugins):
    spec = profile()
    spec["plugins"][point] = plugins
    return spec


@pytest.mark.parametrize(
    "plugins",
    [None, {}, {"enabled": ["DefaultEvictor"]}, {"enabled": ["DefaultEvictor"], "disabled": []}],
)
def test_the_readmes_spelling_of_the_default_is_silent(plugins):
    spec = with_point("preEvictionFilter", plugins)
    assert clean(v2(spec)) == clean(v2())
    assert read_team_policy({"spec": spec}, "red") == read_team_policy({"spec": profile()}, "red")


@pytest.mark.parametrize("plugins", [{"enabled": ["RemoveDuplicates"]}, {"disabled": ["DefaultEvictor"]}])
def test_the_readmes_spelling_of_anything_else_is_to_be_removed(plugins):
    policy, [warning] = load(v2(with_point("preEvictionFilter", plugins)))
    assert warning.endswith("DefaultEvictor always runs here, and nothing else can; remove it")
    assert policy == clean(v2())


def test_a_strategy_disabled_under_the_readmes_spelling_is_not_lost():
    off = {"disabled": ["PodLifeTime"]}
    [point] = re.findall(r"did you mean (\w+)\?", refusal(v2(with_point("preEvictionFilter", off))))
    assert load(v2(with_point(point, off))).policy.instances == ()


@pytest.mark.parametrize("top", [{}, {"plugins": {"deschedule": {"enabled": ["PodLifeTime"]}}}])
def test_plugins_listed_as_profiles_get_the_profile_to_write(top):
    [message] = refusal(v2({"name": "DefaultEvictor", "minReplicas": 2}, entry(), **top)).splitlines()
    assert "profiles[0]: DefaultEvictor, PodLifeTime are plugins, not profiles" in message
    assert ("and the top-level plugins" in message) == bool(top)
    fixed = yaml.safe_load(message.partition("with one profile: ")[2])
    wanted = profile(entry("DefaultEvictor", {"minReplicas": 2}), entry(), name="default")
    assert clean(v2(fixed)) == clean(v2(wanted))


def test_a_plugin_listed_as_a_profile_only_warns_if_it_restricts_nothing():
    policy, [warning] = load(v2(profile(name="PodLifeTime"), {"name": "RemoveDuplicates"}))
    assert running(policy) == [("PodLifeTime", "PodLifeTime", "")]
    assert "profiles[1]: RemoveDuplicates is a plugin, not a profile" in warning
    fixed = yaml.safe_load(warning.partition("with one profile: ")[2])
    assert running(clean(v2(fixed))) == [("default", "RemoveDuplicates", "")]


@pytest.mark.parametrize("name", ["PodLifeTime", "RemoveDuplicates"])
def test_a_strategy_switched_off_in_leftover_strategies_is_switched_off_in_its_profile(name):
    spec = profile(entry(), entry("RemoveDuplicates"), name="main")
    message = refusal(v2(spec, strategies={name: {"enabled": False}}))
    assert f"left over from v1alpha1 and is ignored, so profile 'main' runs {name}" in message
    assert "delete strategies" in message
    [point] = re.findall(r"from plugins\.(\w+)\.enabled to plugins\.\1\.disabled", message)
    spec["plugins"][point]["enabled"].remove(name)
    spec["plugins"][point]["disabled"] = [name]
    assert {each[1] for each in running(clean(v2(spec)))} == {"PodLifeTime", "RemoveDuplicates"} - {name}


@pytest.mark.parametrize(
    ("name", "args", "old", "value"),
    [
        ("PodLifeTime", HOUR, "namespaces", SPARED),
        ("LowNodeUtilization", LOW, "namespaces", SPARED),
        ("RemoveDuplicates", {}, "nodeFit", True),
    ],
)
def test_a_restriction_in_leftover_strategies_moves_to_the_args_named(name, args, old, value):
    message = refusal(v2(profile(entry(name, args)), strategies=v1(name, {old: value})["strategies"]))
    [(key, plugin)] = re.findall(r"write (\w+) in the args of (\w+)", message)
    entries = {name: args}
    entries[plugin] = entries.get(plugin, {}) | {key: value}
    [fixed] = clean(v2(profile(*(entry(*each) for each in entries.items())))).instances
    [meant] = clean(v1(name, {old: value} | old_args(name))).instances
    assert (fixed.args, fixed.profile.evictors) == (meant.args, meant.profile.evictors)


def old_args(name):
    blocks = {
        "PodLifeTime": {"podLifeTime": HOUR},
        "LowNodeUtilization": {"nodeResourceUtilizationThresholds": LOW},
    }
    return blocks.get(name, {})


@pytest.mark.parametrize(
    "right", [v1(), v2(profile(entry("RemoveDuplicates")))], ids=["v1alpha1", "v1alpha2"]
)
def test_a_policy_under_the_other_version_is_told_its_own(right):
    [wrong] = {v1()["apiVersion"], v2()["apiVersion"]} - {right["apiVersion"]}
    warning = load(right | {"apiVersion": wrong}).warnings[0]
    [version] = re.findall(r"needs apiVersion: (\S+); set that", warning)
    assert [each[1] for each in running(clean(right | {"apiVersion": version}))] == ["RemoveDuplicates"]


@pytest.mark.parametrize(
    ("name", "newer", "older"),
    [
        ("RemoveDuplicates", {"priorityThreshold": {"value": 5}}, {"thresholdPriority": 5}),
        ("RemoveDuplicates", {"priorityThreshold": {"name": "a"}}, {"thresholdPriorityClassName": "a"}),
        ("LowNodeUtilization", {"evictableNamespaces": SPARED}, {"namespaces": SPARED}),
        (SPREAD, {"constraints": ["DoNotSchedule", "ScheduleAnyway"]}, {"includeSoftConstraints": True}),
    ],
)
def test_a_newer_key_in_v1alpha1_is_told_its_older_spelling(name, newer, older):
    [(key, value)], wrong = newer.items(), v1(name, old_args(name) | newer)
    message = load(wrong).warnings[0] if key == "constraints" else refusal(wrong)
    assert re.search(rf"{key} is v1alpha2; write .*\b{min(older)}\b", message)
    converted = yaml.safe_load(convert(as_bytes(v1(name, old_args(name) | older)), "p.yaml")[0])
    assert value in [each["args"].get(key) for each in converted["profiles"][0]["pluginConfig"]]


def test_a_key_that_v1alpha1_lacks_is_added_after_converting():
    message = refusal(v1(params={"minPodAge": "1h"}))
    [plugin] = re.findall(r"take it out, run `reconciler convert`, and add it under (\w+)'s args", message)
    converted = yaml.safe_load(convert(as_bytes(v1()), "p.yaml")[0])
    [config] = (each for each in converted["profiles"][0]["pluginConfig"] if each["name"] == plugin)
    config["args"]["minPodAge"] = "1h"
    assert clean(converted).profiles[0].evictors[0].min_pod_age == 3600


@pytest.mark.parametrize("name", FOREIGN)
def test_a_plugin_of_another_distribution_is_named_as_that(name):
    spec = with_point("filter", {"enabled": ["DefaultEvictor", name]})
    spec["pluginConfig"].append({"name": name, "args": {"cooldown": "5m"}})
    old = v1()
    old["strategies"][name] = {"enabled": True}
    messages = [
        *refusal(v2(spec)).splitlines(),
        *refusal(old).splitlines(),
        *load(v2(with_point("balance", {"disabled": [name]}))).warnings,
        *load(v2(with_point("preEvictionFilter", {"enabled": [name]}))).warnings,
    ]
    said = f"{name} is a plugin of {FOREIGN[name]}'s descheduler, not of this one; remove every mention"
    assert [said in message for message in messages] == [True] * 5

    spec["pluginConfig"].pop()
    spec["plugins"]["filter"]["enabled"].remove(name)
    del old["strategies"][name]
    assert (clean(v2(spec)), clean(old)) == (clean(v2()), clean(v1()))


def test_koordinators_format_is_named_as_that():
    spec = profile(plugins={"deschedule": {"enabled": [{"name": "PodLifeTime"}]}})
    message = refusal(v2(spec, kind="DeschedulerConfiguration"))
    assert "Koordinator's descheduler" in message
    [kind] = re.findall(r"write kind: (\w+), and list the enabled plugins as plain names", message)
    assert running(clean(v2(profile(), kind=kind))) == [("", "PodLifeTime", "")]
