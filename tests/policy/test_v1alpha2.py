import pytest

from reconciler.settings.evictor import EvictorArgs
from tests.policy.policies import CLEAN, HOUR, WINDOW, entry, load, profile, refusal, running, v2

LOW = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50.5}}
PROMETHEUS = {"source": "Prometheus", "prometheus": {"url": "https://prom:9091"}}
LIFETIME_ON = {"deschedule": {"enabled": ["PodLifeTime"]}}


def with_args(name, **args):
    return v2(profile(entry(name, args)))


def with_plugins(**plugins):
    return v2(profile(plugins=LIFETIME_ON | plugins))


def switched_off(*names):
    return with_plugins(deschedule={"enabled": ["PodLifeTime"], "disabled": list(names)})


def test_top_level_settings_reach_the_policy():
    token = {"secretReference": {"namespace": "monitoring", "name": "token"}}
    policy, warnings = load(
        v2(
            profile(entry(), entry("DefaultEvictor", {"minPodAge": "1h30m"}), windows=[WINDOW, WINDOW]),
            nodeSelector="pool=spot",
            maxNoOfPodsToEvictPerNode=0,
            maxNoOfPodsToEvictPerNamespace=2,
            maxNoOfPodsToEvictTotal=3,
            gracePeriodSeconds=4,
            evictionFailureEventNotification=True,
            windows=[WINDOW],
            guards={"rate": False, "settle": "1m"},
            metricsProviders=[
                {"source": "Prometheus", "prometheus": {"url": "http://p", "authToken": token}}
            ],
        )
    )
    settings, [only] = policy.settings, policy.profiles
    assert (settings.max_per_node, settings.max_per_namespace, settings.max_total) == (0, 2, 3)
    assert (str(settings.pool), settings.guards.rate, settings.guards.settle) == ("pool=spot", None, 60)
    assert (policy.grace_seconds, policy.failure_events) == (4, True)
    assert policy.prometheus.url == "http://p"
    assert dict(policy.prometheus.auth_token.secret_reference) == {"namespace": "monitoring", "name": "token"}
    assert (len(settings.windows), len(only.windows), only.evictors[0].min_pod_age) == (1, 2, 5400)
    assert warnings == []


def test_every_deschedule_list_runs_in_its_order_before_any_balance_list():
    first = profile(entry("RemoveDuplicates"), entry(), entry("RemoveFailedPods"), name="a")
    first["plugins"]["deschedule"]["enabled"].reverse()
    policy, _ = load(v2(first, profile(name="b")))
    assert [each[:2] for each in running(policy)] == [
        ("a", "RemoveFailedPods"),
        ("a", "PodLifeTime"),
        ("b", "PodLifeTime"),
        ("a", "RemoveDuplicates"),
    ]
    assert policy.profiles[0].evictors == (EvictorArgs(),)


def test_instances_are_told_apart_even_in_profiles_of_one_name():
    both = profile(entry(), entry(id="daily"))
    assert [each[2] for each in running(load(v2(both, both)).policy)] == ["", "daily", "2", "daily-2"]


def test_the_first_of_two_entries_without_an_id_wins():
    policy, [warning] = load(v2(profile(entry(), entry(args={"maxPodLifeTimeSeconds": 1}))))
    assert [each.args.max_pod_life_time_seconds for each in policy.instances] == [3600]
    assert "give each an id" in warning


def test_a_disabled_strategy_does_not_run():
    assert load(switched_off("PodLifeTime")).policy.instances == ()


@pytest.mark.parametrize(
    ("metrics", "top", "runs"),
    [
        ({"source": "KubernetesMetrics"}, {}, False),
        ({"source": "KubernetesMetrics"}, {"metricsProviders": [PROMETHEUS]}, False),
        ({"source": "Kubernetes"}, {"metricsCollector": {"enabled": True}}, False),
        ({}, {"metricsCollector": {"enabled": True}}, False),
        ({"source": "KubernetesMetrics"}, {"metricsCollector": {"enabled": True}}, True),
        ({"metricsServer": True}, {"metricsProviders": [{"source": "KubernetesMetrics"}]}, True),
    ],
)
def test_real_usage_without_its_provider_is_left_out_and_the_rest_run(metrics, top, runs):
    low = entry("LowNodeUtilization", LOW | {"metricsUtilization": metrics})
    policy, warnings = load(v2(profile(entry(), low), **top))
    assert len(policy.instances) == 1 + runs
    assert ["does not run" in each for each in warnings] == ([] if runs else [True])


def test_each_mistake_has_its_file_line_path_and_fix():
    assert refusal(CLEAN.replace("exclude", "exlude").replace("Total", "Totl")).splitlines() == [
        "p.yaml:3: maxNoOfPodsToEvictTotl: unknown key, and ignoring it could evict more pods; "
        "did you mean maxNoOfPodsToEvictTotal?",
        "p.yaml:11: profiles[0].pluginConfig[0].args.namespaces.exlude: unknown key; did you mean exclude?",
    ]


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (v2(maxNoOfPodsToEvictPernode=0), "did you mean maxNoOfPodsToEvictPerNode?"),
        (v2(max_no_of_pods_to_evict_total=1), "did you mean maxNoOfPodsToEvictTotal?"),
        (v2(profile(maxNoOfPodsToEvictTotal=1)), "belongs at the top level"),
        (v2(limits={"maxNoOfPodsToEvictTotal": 1}), "belongs at the top level"),
        (v2(ignorePvcPods=True), "belongs under DefaultEvictor's args"),
        (v2(thresholdPriority=0), "priorityThreshold.value"),
        (v2(namespace="staging"), "namespaces belongs under"),
        (v2(dryRun=True), "--dry-run"),
        (v2(window=[WINDOW]), "did you mean windows?"),
        (v2(windows=[WINDOW | {"timezone": "Asia/Tokyo"}]), "did you mean timeZone?"),
        (v2(guards={"maxUnavailble": 1}), "did you mean maxUnavailable?"),
        (v2(profile(enabled=False)), "switches nothing off"),
        (v2(profile(entry(namespaces={"include": ["a"]}))), "could evict more pods"),
        (v2(profile(entry("RemoveDuplicates", params={"excludeOwnerKinds": ["Job"]}))), "write args"),
        (with_plugins(balance={"disable": ["PodLifeTime"]}), "did you mean disabled?"),
        (switched_off("PodLifetime"), "so PodLifeTime would run"),
        (v2(strategies={"PodLifeTime": {"enabled": False}}), "runs PodLifeTime despite enabled: false"),
        ("x: &n 1\nmaxNoOfPodsToEvictPernode: *n\n" + CLEAN, "could evict more pods"),
        ("maxNoOfPodsToEvictPernode: &n 7\n" + CLEAN.replace("7", "*n"), "could evict more pods"),
        ("x: &n {for: 1h}\n" + CLEAN.replace("  plugins:", "  arg: *n\n  plugins:"), "the for in it"),
    ],
)
def test_a_restriction_that_would_be_lost_is_an_error(policy, words):
    assert words in refusal(policy)


@pytest.mark.parametrize(
    "policy",
    [
        v2(strategies=None),
        v2(strategies={"RemoveDuplicates": {"enabled": True, "params": {"nodeFit": True}}}),
        v2(metadata={"name": "policy", "namespace": "kube-system", "labels": {"for": "x"}}),
        v2(prometheus={"url": "http://p", "authToken": {"secretReference": {"namespace": "a", "name": "b"}}}),
        v2(tracing={"collectorEndpoint": "otel:4317", "sampleRate": 1.0}),
        v2(evictLocalStoragePods=True),
        v2(ignorePvcPods=False),
        v2(metricsProviders=[{"source": "Datadog"}]),
        v2(profile(description="Recycles pods")),
        with_plugins(preEvictionFilter={"disabled": ["DefaultEvictor"]}),
        with_plugins(sort={"enabled": ["DefaultEvictor"]}),
        with_plugins(deschedule={"enabled": ["PodLifeTime", "PodLifeTime"]}),
        switched_off("DefaultEvictor"),
        switched_off("*"),
        v2(profile(entry(), entry("RemoveDuplicates"), plugins=LIFETIME_ON)),
    ],
)
def test_a_harmless_leftover_warns_and_changes_nothing(policy):
    loaded = load(policy)
    assert loaded.policy == load(v2()).policy
    assert len(loaded.warnings) == 1


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (with_args("PodLifeTime", **HOUR, nodeFit=True), "nodeFit belongs under DefaultEvictor's args"),
        (with_args("PodLifeTime", **HOUR, podStatusPhases=["Pending"]), "write states"),
        (with_args("PodLifeTime", states=["pending"]), "did you mean Pending?"),
        (with_args("PodLifeTime"), "set at least one of"),
        (with_args("PodLifeTime", **HOUR, namespaces={"include": [None]}), "fill it in or remove it"),
        (with_args("RemoveDuplicates", labelSelector={"app": "web"}), "the keys here are matchLabels"),
        (with_args("RemoveDuplicates", **{"for": 60}), "write it with a unit"),
        (with_args("RemovePodsHavingTooManyRestarts"), "podRestartThreshold: it is required"),
        (with_args("HighNodeUtilization", thresholds={"cpu": 101}), "cpu: it must be less than or equal"),
        (v2(profile(entry(), entry("RemoveDuplicates", {"x": 1}), plugins=LIFETIME_ON)), "unknown key"),
        (v2(nodeSelector={"pool": "spot"}), "write it like pool=spot"),
        (v2(maxNoOfPodsToEvictTotal=-1), "greater than or equal to 0"),
        (v2(profile(entry(id="a"), entry(id="a"))), "choose another"),
        (v2(profile(entry("DefaultEvictor", id="a"))), "remove the id"),
        (v2({"pluginConfig": [{"name": "PodLifetime"}]}), "did you mean PodLifeTime?"),
        (v2({"plugins": LIFETIME_ON}), "has no entry in pluginConfig"),
        (with_plugins(balance={"enabled": ["PodLifeTime"]}), "move it to plugins.deschedule.enabled"),
        (with_plugins(balance={"enabled": ["Nothing"]}), "unknown plugin 'Nothing'"),
        (v2(metricsProviders=[PROMETHEUS, PROMETHEUS]), "keep one"),
        (v2(metricsProviders=[{"source": "Prometheus"}]), "needs prometheus.url"),
        (
            v2(metricsProviders=[{"source": "KubernetesMetrics"}], metricsCollector={"enabled": True}),
            "it repeats the KubernetesMetrics provider",
        ),
    ],
)
def test_an_invalid_setting_is_refused_with_a_fix(policy, words):
    assert words in refusal(policy)


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        ("RemovePodsViolatingNodeAffinity", {"nodeAffinityType": ["required"]}, "unknown type 'required'"),
        ("RemovePodsViolatingNodeTaints", {"includedTaints": []}, "matches no taint"),
        ("RemoveDuplicates", {"namespaces": {"exclude": ["kube-*"]}}, "exclude[0]: no namespace can be"),
        ("DefaultEvictor", {"nodeSelector": "a=b"}, "nodeFit is off"),
        ("DefaultEvictor", {"priorityThreshold": {"value": 1}, "evictSystemCriticalPods": True}, "no effect"),
    ],
)
def test_an_argument_that_does_nothing_warns(name, args, words):
    [warning] = load(v2(profile(entry(), entry(name, args)))).warnings
    assert words in warning


def test_messages_hold_no_password_and_no_raw_control_character():
    bad_url = {"source": "Prometheus", "prometheus": {"url": "htp://me:hunter2@prom"}}
    assert "hunter2" not in refusal(v2(metricsProviders=[bad_url]))
    assert refusal(with_args("RemoveDuplicates", **{"a\n\x1b[2Jb": 1})).isprintable()
