"""A profile pasted under `schedulers` means what it means to kube-scheduler."""

import json
import re
import subprocess
from dataclasses import asdict

import jsonschema
import pytest
import yaml

from reconciler.model.nodes import NodeChoice, NodeTerm
from reconciler.model.schedulers import DEFAULT_PROFILE, DEFAULT_WEIGHTS, DefaultSpread, ScoringStrategy
from reconciler.model.selectors import parse_selector
from reconciler.policy.json_schema import policy_schema
from reconciler.policy.load import convert
from reconciler.policy.team import read_team_policy
from reconciler.sandbox import binaries
from reconciler.settings.scheduler_plugins import BUILT_IN
from reconciler.testing.objects import policy
from tests.policy.policies import as_bytes, load, profile, refusal, resource, v1, v2

FULL = """
schedulerName: packer
percentageOfNodesToScore: 40
plugins:
  multiPoint: {enabled: [{name: ImageLocality, weight: 4}], disabled: [{name: VolumeZone}]}
  score: {disabled: [{name: TaintToleration}]}
pluginConfig:
- name: NodeResourcesFit
  args:
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: NodeResourcesFitArgs
    scoringStrategy:
      type: RequestedToCapacityRatio
      resources: [{name: cpu}, {name: example.com/gpu, weight: 5}, {name: memory, weight: 0}]
      requestedToCapacityRatio: {shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]}
- {name: NodeResourcesBalancedAllocation, args: {resources: [{name: cpu}, {name: example.com/gpu}]}}
- {name: InterPodAffinity, args: {hardPodAffinityWeight: 0, ignorePreferredTermsOfExistingPods: true}}
- name: PodTopologySpread
  args:
    defaultingType: List
    defaultConstraints:
    - {maxSkew: 2, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, minDomains: 3,
       nodeTaintsPolicy: Honor}
    - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, nodeAffinityPolicy: Ignore}
- name: NodeAffinity
  args:
    addedAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: In, values: [a]}]}]
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 7, preference: {matchExpressions: [{key: fast, operator: Exists}]}}
- {name: DefaultPreemption, args: {minCandidateNodesAbsolute: 5}}
- {name: VolumeBinding, args: {bindTimeoutSeconds: 60}}
- {name: DynamicResources, args: {filterTimeout: 5s}}
- {name: NotEnabled, args: {anything: 1}}
"""
MERGED = [
    "{}",
    "{multiPoint: {enabled: [{name: TaintToleration}, {name: NodeAffinity, weight: 9}]}}",
    "{multiPoint: {enabled: [{name: NodeAffinity, weight: 9}]}, score: {enabled: [{name: NodeAffinity}]}}",
    "{multiPoint: {disabled: [{name: ImageLocality}]}, score: {enabled: [{name: ImageLocality, weight: 6}]}}",
    "{score: {disabled: [{name: '*'}], enabled: [{name: TaintToleration, weight: 0}]}}",
    "{score: {disabled: [{name: NodeResourcesFit}], enabled: [{name: NodeResourcesFit, weight: 3}]}}",
    "{filter: {disabled: [{name: '*'}], enabled: [{name: NodePorts}]}, preScore: {disabled: [{name: '*'}]}}",
    "{multiPoint: {disabled: [{name: InterPodAffinity}], enabled: [{name: InterPodAffinity}]}}",
    "{multiPoint: {disabled: [{name: PodTopologySpread}, {name: NoSuchPlugin}]}}",
    "{multiPoint: {disabled: [{name: '*'}], enabled: [{name: PrioritySort}, {name: DefaultBinder},"
    " {name: NodeAffinity}]}}",
]


def args(name, text):
    return f"pluginConfig: [{{name: {name}, args: {text}}}]"


def strategy(text):
    return args("NodeResourcesFit", f"{{scoringStrategy: {text}}}")


def constraints(*more):
    listed = ", ".join(f"{{topologyKey: zone, whenUnsatisfiable: DoNotSchedule, {each}}}" for each in more)
    return args("PodTopologySpread", f"{{defaultingType: List, defaultConstraints: [{listed}]}}")


REFUSED = {
    "plugin: {}": "plugin: unknown key; did you mean plugins?",
    "percentageOfNodesToScore: 101": "percentageOfNodesToScore: it must be from 0 to 100",
    "plugins: {scores: {}}": "plugins.scores: unknown key; did you mean score?",
    "plugins: {score: {disabled: [ImageLocality]}}": "disabled[0]: expected a mapping",
    "plugins: {score: {enabled: [{name: NodePorts}]}}": "enabled[0].name: NodePorts cannot run at score",
    "plugins: {score: {enabled: [{name: '*'}]}}": "* works only under disabled",
    "plugins: {score: {enabled: [{name: ImageLocality, weight: -1}]}}": "weight: it must be from 0",
    "plugins: {filter: {enabled: [{name: EBSLimits}]}}": "no longer has EBSLimits; remove it",
    "plugins: {bind: {enabled: [{name: DefaultBinder}, {name: DefaultBinder}]}}": "enabled[1]: an earlier",
    "plugins: {multiPoint: {disabled: [{name: '*'}]}}": "queueSort: the scheduler needs a plugin here",
    "plugins: {bind: {disabled: [{name: '*'}]}}": "enable DefaultBinder",
    "pluginConfig: [{name: NodeAffinity}, {name: NodeAffinity}]": "pluginConfig[1]: an earlier entry",
    args("NodeAffinity", "{kind: NodeResourcesFitArgs}"): "args.kind: it does not match",
    args("NodeAffinity", "{apiVersion: kubescheduler.config.k8s.io/v1beta3}"): "config.k8s.io/v1?",
    args("NodeResourcesFit", "{scoringStrategi: {}}"): "args.scoringStrategi: unknown key; did you mean",
    args("NodeResourcesFit", "{ignoredResourceGroups: [a.com/b]}"): "before the /",
    args("InterPodAffinity", "{hardPodAffinityWeight: 101}"): "it must be from 0 to 100",
    args("NodeResourcesBalancedAllocation", "{resources: [{name: cpu, weight: 2}]}"): "allows only 1",
    strategy("{}"): "scoringStrategy.type: it is required",
    strategy("{type: MostAlocated}"): "did you mean MostAllocated?",
    strategy("{type: RequestedToCapacityRatio, requestedToCapacityRatio: {}}"): "shape: this type needs it",
    strategy(
        "{type: RequestedToCapacityRatio, requestedToCapacityRatio: {shape: [{score: 1}, {score: 2}]}}"
    ): "shape[1].utilization: it must be higher",
    constraints("maxSkew: 0"): "maxSkew: it must be greater than 0",
    constraints("maxSkew: 1", "maxSkew: 2"): "defaultConstraints[1]: an earlier entry",
    constraints("maxSkew: 1, labelSelector: {}"): "labelSelector: the scheduler takes it",
    constraints("maxSkew: 1").replace("List", "System"): "they need `defaultingType: List`",
    args(
        "NodeAffinity",
        "{addedAffinity: {requiredDuringSchedulingIgnoredDuringExecution:"
        " {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: In}]}]}}}",
    ): "matchExpressions[0]: In needs values",
}


def pasted(text, **more):
    return v2(schedulers=[{"name": "packer", "profile": yaml.safe_load(text), **more}])


def entry_of(text):
    [entry] = load(pasted(text)).policy.settings.schedulers
    return entry


@pytest.fixture
def real_scheduler(cluster, tmp_path):
    """Has kube-scheduler set up these profiles, write its configuration to `out.yaml`, and exit."""

    def run(*profiles):
        configuration = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(cluster.kubeconfig)},
            "leaderElection": {"leaderElect": False},
            "profiles": profiles,
        }
        (tmp_path / "in.yaml").write_text(json.dumps(configuration))
        flags = [f"--config={tmp_path}/in.yaml", f"--write-config-to={tmp_path}/out.yaml", "--secure-port=0"]
        program = binaries.control_plane()["kube-scheduler"]
        return subprocess.run([program, *flags, "-v=2"], capture_output=True, text=True, timeout=60)

    return run


def test_every_setting_reaches_the_model():
    assert load(pasted(FULL)).warnings == []
    weights = {name: weight for name, weight in DEFAULT_WEIGHTS.items() if name != "TaintToleration"}
    expected = {
        "weights": weights | {"ImageLocality": 4},
        "strategy": ScoringStrategy.RATIO,
        "resources": (("cpu", 1), ("example.com/gpu", 5), ("memory", 1)),
        "shape": ((0, 0), (100, 10)),
        "balanced_resources": ("cpu", "example.com/gpu"),
        "default_spread": (
            DefaultSpread("zone", 2, hard=True, min_domains=3, honors_taints=True),
            DefaultSpread("zone", 1, honors_affinity=False),
        ),
        "hard_pod_affinity_weight": 0,
        "ignores_preferred_terms_of_existing_pods": True,
        "added_choice": NodeChoice(terms=(NodeTerm(parse_selector("pool=a")),)),
        "added_preferences": ((7, NodeTerm(parse_selector("fast"))),),
        "percentage_scored": 40,
        "disabled_filters": {"VolumeZone"},
        "unmodelled": (),
    }
    assert {name: getattr(entry_of(FULL).model, name) for name in expected} == expected


@pytest.mark.parametrize("more", [{}, {"profile": {}}, {"profile": None}, {"scoring": "LeastAllocated"}])
def test_an_entry_that_changes_nothing_is_the_default_profile(more):
    [entry] = load(v2(schedulers=[{"name": "other", **more}])).policy.settings.schedulers
    assert asdict(entry.model) == asdict(DEFAULT_PROFILE)


def test_plugins_are_merged_as_the_scheduler_merges_them(real_scheduler):
    ran = real_scheduler(
        *({"schedulerName": f"s{n}", "plugins": yaml.safe_load(text)} for n, text in enumerate(MERGED))
    )
    logged = [json.loads(each) for each in re.findall(r'those plugins" Plugins=(.*)', ran.stderr)]
    assert len(logged) == len(MERGED), ran.stderr
    # Some plugins, and some of their extension points, are newer than the scheduler that runs here.
    present = {point: {each["Name"] for each in got["Enabled"] or ()} for point, got in logged[0].items()}
    assert set().union(*present.values()) <= BUILT_IN.keys()
    for text, theirs in zip(MERGED, logged, strict=True):
        entry = entry_of(f"plugins: {text}")
        for point in theirs.keys() - {"MultiPoint"}:
            ours = entry.profile.plugins.running_at(point[0].lower() + point[1:])
            running = {each["Name"] for each in theirs[point]["Enabled"] or ()}
            assert ours.keys() & present[point] == running, (text, point)
        weights = {each["Name"]: each["Weight"] for each in theirs["Score"]["Enabled"] or ()}
        modelled = {name: weight for name, weight in entry.model.weights.items() if name in present["Score"]}
        assert modelled == {name: weights[name] for name in DEFAULT_WEIGHTS if name in weights}


def test_a_profile_means_the_same_once_the_scheduler_has_filled_in_its_defaults(real_scheduler, tmp_path):
    for text in ["schedulerName: packer", FULL.replace("- {name: DynamicResources", "# ")]:
        assert real_scheduler(yaml.safe_load(text)).returncode == 0
        [written] = yaml.safe_load((tmp_path / "out.yaml").read_text())["profiles"]
        ours, theirs = asdict(entry_of(text).model), asdict(entry_of(json.dumps(written)).model)
        for each in (ours, theirs):  # This scheduler's version gives the plugin no score, and so no weight.
            each["weights"].pop("DynamicResources", None)
        assert ours == theirs


def test_what_the_scheduler_refuses_is_an_error_with_its_place_and_its_fix(real_scheduler):
    for text, expected in REFUSED.items():
        message = refusal(pasted(text))
        assert re.match(r"p\.yaml:\d+: schedulers\[0\]\.profile\.", message), message
        assert expected in message
        assert real_scheduler(yaml.safe_load(text)).returncode != 0, text


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"profile": {}, "scoring": "MostAllocated"}, "scoring: the profile already says"),
        ({"profile": {"schedulerName": "other"}}, "profile.schedulerName: it differs from the entry's name"),
        ({"profile": {"kind": "KubeSchedulerConfiguration"}}, "copy a top-level percentageOfNodesToScore"),
        ({"profiles": [{}]}, "profiles: this key belongs to a whole KubeSchedulerConfiguration"),
        ({"profile": [{}]}, "profile: it takes one profile, not a list"),
        ({"pluginConfig": []}, "pluginConfig: it belongs one level down"),
        ({"profle": {}}, "profle: unknown key; did you mean profile?"),
        ({"profile": {"plugins": {"queueSort": {"enabled": [{"name": "Mine"}]}}}}, "disable PrioritySort"),
    ],
)
def test_a_wrong_paste_is_an_error(entry, expected):
    assert expected in refusal(v2(schedulers=[{"name": "packer", **entry}]))


@pytest.mark.parametrize(
    ("text", "what"),
    [
        ("plugins: {multiPoint: {enabled: [{name: Gangs}]}}", "enables the unknown plugin 'Gangs'"),
        ("plugins: {permit: {enabled: [{name: Gangs}]}}", "enables the unknown plugin 'Gangs'"),
        ("plugins: {filter: {disabled: [{name: NodePorts}]}}", "disables the filter of NodePorts"),
        (
            "plugins: {preScore: {disabled: [{name: TaintToleration}]}}",
            "runs TaintToleration at score but not at preScore",
        ),
        (
            args("NodeResourcesFit", "{ignoredResources: [a.com/b]}"),
            "gives NodeResourcesFit ignoredResources",
        ),
        (args("VolumeBinding", "{shape: [{score: 3}]}"), "gives VolumeBinding a shape"),
    ],
)
def test_what_is_not_modelled_is_named(text, what):
    assert entry_of(text).model.unmodelled == (what,)
    [warning] = load(pasted(text)).warnings
    assert f"it {what}, which is not modelled, so the pods of 'packer' cannot be judged" in warning


def test_plugins_that_do_not_choose_the_node_are_fine():
    own = "{disabled: [{name: '*'}], enabled: [{name: Mine}]}"
    assert load(pasted(f"plugins: {{queueSort: {own}, postFilter: {own}, bind: {own}}}")).warnings == []


def test_a_misspelt_plugin_that_the_scheduler_would_ignore_draws_a_warning():
    [warning] = load(pasted("plugins: {score: {disabled: [{name: ImageLocalty}]}}")).warnings
    assert (
        "disabled[0].name: kube-scheduler has no plugin 'ImageLocalty'; did you mean ImageLocality?"
        in warning
    )


def test_the_schedulers_keys_mean_nothing_elsewhere_in_a_policy():
    [warning] = load(v2(resources={"limits": {"cpu": 1}})).warnings
    assert "resources: unknown key, ignored" in warning


def test_the_older_format_takes_a_profile_and_keeps_it_when_converted():
    schedulers = pasted(FULL)["schedulers"]
    converted, _ = convert(as_bytes(v1(schedulers=schedulers)), "p.yaml")
    assert yaml.safe_load(converted)["schedulers"] == schedulers


def test_a_team_cannot_describe_a_scheduler():
    refused = read_team_policy(resource(profile(schedulers=pasted(FULL)["schedulers"])), "red")
    assert refused.reason == "Forbidden"


def test_the_json_schema_knows_each_plugins_arguments():
    validator = jsonschema.Draft202012Validator(policy_schema())
    assert validator.is_valid(pasted(FULL))
    assert not validator.is_valid(pasted(strategy("{type: MostAlocated}")))


def by_default(text):
    return [{"name": "default-scheduler", "profile": yaml.safe_load(text)}]


NO_SCORING = by_default("plugins: {score: {disabled: [{name: '*'}]}}")
NO_PEERS = by_default("plugins: {filter: {disabled: [{name: PodTopologySpread}, {name: InterPodAffinity}]}}")


@pytest.mark.parametrize(
    ("named", "more", "expected"),
    [
        (
            "RemoveDuplicates",
            {"schedulers": NO_SCORING, "moves": {"steer": True}},
            "moves.steer: it has no effect on the pods of 'default-scheduler'",
        ),
        ("MakeRoomForPendingPods", {"schedulers": NO_SCORING}, "only if its profile scores TaintToleration"),
        (
            {"RemovePodsViolatingNodeTaints": {"includePreferNoSchedule": True}},
            {"schedulers": NO_SCORING},
            "disables the score of TaintToleration",
        ),
        ("RemovePodsViolatingTopologySpreadConstraint", {"schedulers": NO_PEERS}, "of PodTopologySpread"),
        ("RemovePodsViolatingInterPodAntiAffinity", {"schedulers": NO_PEERS}, "filter of InterPodAffinity"),
    ],
)
def test_what_depends_on_a_disabled_plugin_draws_a_warning(named, more, expected):
    [warning] = load(policy(named, **more)).warnings
    assert expected in warning


def test_consolidation_needs_a_scheduler_that_packs_or_can_be_steered():
    steered = policy("ConsolidateNodes", schedulers=NO_SCORING, moves={"steer": True})
    assert "ConsolidateNodes cannot run: the default scheduler would put pods back" in refusal(steered)
    rising = "{shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]}"
    packs = by_default(strategy(f"{{type: RequestedToCapacityRatio, requestedToCapacityRatio: {rising}}}"))
    assert load(policy("ConsolidateNodes", schedulers=packs)).warnings == []
