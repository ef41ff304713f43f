import copy
import random

import pytest

from reconciler.policy.errors import PolicyError
from reconciler.policy.load import convert
from tests.policy.policies import CLEAN, HOUR, as_bytes, entry, load, profile, refusal, running, v1, v2

TWICE = """\
apiVersion: descheduler/v1alpha1
strategies:
  RemoveFailedPods: {enabled: true}
  PodLifeTime:
    enabled: true
    params:
      podLifeTime: {maxPodLifeTimeSeconds: 600, podStatusPhases: [Pending]}
  RemoveDuplicates: {enabled: false, params: {nodFit: true}}
  PodLifeTime:
    enabled: true
    params:
      podLifeTime:
        maxPodLifeTimeSeconds: 86400
"""
COMMON = {
    "nodeSelector": "pool=spot",
    "priorityClassNames": ["cron"],
    "labelSelector": {"matchLabels": {"a": "y", "b": "1e3", "c": "0o7"}},
    "preferLabelSelector": {"matchExpressions": [{"key": "env", "operator": "Exists"}]},
    "for": "1m",
}
SPARED = {"exclude": ["payments"]}
LOW = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}, "useDeviationThresholds": True}
FAILED = {"reasons": ["OOMKilled"], "minPodLifetimeSeconds": 5, "excludeOwnerKinds": ["Job"]}
RESTARTS = {"podRestartThreshold": 3, "includingInitContainers": True}
TAINTS = {"includedTaints": ["x"], "includePreferNoSchedule": True}
AFFINITY = {"nodeAffinityType": ["requiredDuringSchedulingIgnoredDuringExecution"]}
SPREAD = "RemovePodsViolatingTopologySpreadConstraint"
EQUIVALENTS = [
    (
        "PodLifeTime",
        {"podLifeTime": HOUR | {"podStatusPhases": ["Pending"], "states": ["Error"]}},
        HOUR | {"states": ["Pending", "Error"]},
    ),
    (
        "PodLifeTime",
        HOUR | {"extendedPodLifeTimeSeconds": 9, "nodeFit": True},
        HOUR | {"extendedPodLifeTimeSeconds": 9},
    ),
    (
        "LowNodeUtilization",
        {"nodeResourceUtilizationThresholds": LOW, "namespaces": SPARED},
        LOW | {"evictableNamespaces": SPARED},
    ),
    ("HighNodeUtilization", {"nodeResourceUtilizationThresholds": LOW}, {"thresholds": {"cpu": 20}}),
    ("RemoveFailedPods", {"failedPods": FAILED}, FAILED),
    ("RemovePodsHavingTooManyRestarts", {"podsHavingTooManyRestarts": RESTARTS}, RESTARTS),
    ("RemoveDuplicates", {"removeDuplicates": {"excludeOwnerKinds": ["A"]}}, {"excludeOwnerKinds": ["A"]}),
    ("RemovePodsViolatingNodeTaints", TAINTS, TAINTS),
    ("RemovePodsViolatingNodeAffinity", AFFINITY, AFFINITY),
    ("RemovePodsViolatingInterPodAntiAffinity", {"namespaces": SPARED}, {"namespaces": SPARED}),
    (SPREAD, {}, {"constraints": ["DoNotSchedule"]}),
    (SPREAD, {"includeSoftConstraints": True}, {"constraints": ["DoNotSchedule", "ScheduleAnyway"]}),
]


@pytest.mark.parametrize(("name", "params", "args"), EQUIVALENTS)
def test_params_become_the_matching_args_and_survive_conversion(name, params, args):
    old = v1(name, params | COMMON)
    expected = load(v2(profile(entry(name, args | COMMON), name=f"strategy-{name}-profile"))).policy
    assert load(old).policy == expected
    assert load(convert(as_bytes(old), "p.yaml")[0]) == (expected, [])


def test_the_evictor_gets_the_switches_and_the_threshold_but_not_the_node_selector():
    params = {"nodeFit": True, "thresholdPriority": 0}
    policy, _ = load(v1(params=params, ignorePvcPods=True, nodeSelector="a=b", maxNoOfPodsToEvictPerNode=2))
    [evictor] = policy.profiles[0].evictors
    assert evictor.model_dump(exclude_defaults=True) == {
        "node_fit": True,
        "ignore_pvc_pods": True,
        "priority_threshold": {"value": 0},
    }
    assert (str(policy.settings.pool), policy.settings.max_per_node) == ("a=b", 2)


def test_a_strategy_written_twice_is_two_instances_in_file_order():
    policy, [warning] = load(TWICE)
    assert [each[1:] for each in running(policy)] == [
        ("RemoveFailedPods", ""),
        ("PodLifeTime", "1"),
        ("PodLifeTime", "2"),
    ]
    assert [each.args.max_pod_life_time_seconds for each in policy.instances[1:]] == [600, 86400]
    assert warning.startswith("p.yaml:9: ")
    assert load(convert(TWICE.encode(), "p.yaml")[0]).policy == policy


def test_converting_v1alpha2_drops_only_its_unknown_keys():
    text = "x: &n {exclude: [payments]}\n" + CLEAN.replace("\n        exclude: [payments]", " *n")
    assert load(convert(text.encode(), "p.yaml")[0]) == load(CLEAN)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (TWICE.replace("86400", "-1"), "p.yaml:13: strategies.PodLifeTime#2.params.podLifeTime.maxPodLife"),
        (TWICE.replace("Pending", "Late"), "p.yaml:7: strategies.PodLifeTime.params.podLifeTime.podStatus"),
        (TWICE + "        thresholdPriority: 5\n", "belongs under strategies.<name>.params"),
        (TWICE + "    namespaces: {include: [a]}\n", "belongs under strategies.<name>.params"),
        (TWICE + "    parms: {nodeFit: true}\n", "did you mean params?"),
        (TWICE + "      maxPodLifeTimeSeconds: 99999\n", "keep one"),
        (TWICE + "  Unheard: {enabled: false}\n", "p.yaml:14: strategies.Unheard: unknown strategy"),
        (v1(params={"namespaces": {"exlude": ["a"]}}), "did you mean exclude?"),
        (
            v1(params={"excludeOwnerKinds": ["Job"], "removeDuplicates": {"excludeOwnerKinds": ["Pod"]}}),
            "removeDuplicates sets it to another value",
        ),
        (v1(params={"failedPods": {"excludeOwnerKinds": ["Job"]}}), "under params.removeDuplicates"),
        (v1(params={"minPodAge": "1h"}), "needs descheduler/v1alpha2"),
        (v1(params={"thresholdPriority": 1, "thresholdPriorityClassName": "a"}), "set only one"),
        (
            v1(profiles=[profile(entry("DefaultEvictor", {"nodeFit": True}))]),
            "needs apiVersion: descheduler/v1alpha2",
        ),
        (
            v1("PodLifeTime", {"podLifeTime": {"states": ["Pending"]}}),
            "maxPodLifeTimeSeconds: it is required",
        ),
    ],
)
def test_a_mistake_is_reported_where_it_was_written(policy, words):
    assert words in refusal(policy)


@pytest.mark.parametrize(
    "policy",
    [
        v1(params={"note": "x"}),
        v1(params={"podLifeTime": HOUR}),
        v1(params={"evictLocalStoragePods": True}),
        v1(PodLifeTime={"enabled": True, "params": HOUR}),
    ],
)
def test_a_harmless_leftover_warns_and_changes_nothing(policy):
    loaded = load(policy)
    assert loaded.policy == load(v1()).policy
    assert len(loaded.warnings) == 1


def test_a_value_of_any_shape_in_any_place_loads_or_is_refused_cleanly():
    rng, refused = random.Random(2), 0
    for _ in range(500):
        name, params, args = rng.choice(EQUIVALENTS)
        policy = copy.deepcopy(
            rng.choice([v1(name, params | COMMON), v2(profile(entry(name, args | COMMON)))])
        )
        holder, key = policy, list(policy)[-1]
        while holder[key] and isinstance(holder[key], dict | list) and rng.random() < 0.85:
            holder = holder[key]
            key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        holder[key] = rng.choice([None, True, -1, 1e308, "", "x", [], [None], [[1]], [{}], {}, {"a": None}])
        try:
            loaded = load(policy)
        except PolicyError:
            refused += 1
        else:
            assert load(convert(as_bytes(policy), "p.yaml")[0]).policy == loaded.policy
    assert 100 < refused < 500
