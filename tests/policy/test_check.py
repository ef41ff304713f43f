"""`check` as CI uses it, and `schema`."""

import json
import subprocess

import pytest
import yaml
from click.testing import CliRunner
from jsonschema import Draft202012Validator

from reconciler.cli.check import check, schema
from reconciler.offline.checking import check_file
from reconciler.policy.helm_values import chart
from reconciler.policy.load import load_policy
from reconciler.testing.objects import policy
from tests.deploy.rendered import DEPLOY, ROOT
from tests.policy.policies import CLEAN
from tests.support.tools import tool

SHARED = ROOT.parent / "shared"
OLD = "deschedulerPolicyAPIVersion: descheduler/v1alpha1\n"
OLD += "deschedulerPolicy: {strategies: {RemoveDuplicates: {enabled: true}}}"


def run(folder, *flags, given=None, **files):
    for name, text in files.items():
        (folder / name).write_text(text)
    return CliRunner().invoke(
        check, [*flags, *(str(folder / name) for name in files)], given, catch_exceptions=False
    )


def rendered(values):
    command = [tool("helm"), "template", "d", DEPLOY / "chart", "--include-crds", "-f", "-"]
    return subprocess.run(command, input=values.encode(), stdout=subprocess.PIPE, check=True).stdout


def test_every_file_is_checked_and_json_names_file_and_line(tmp_path):
    files = {"a: 1": CLEAN.replace("600", "soon"), "b": CLEAN + "note: hi\n", "c": CLEAN}
    done = run(tmp_path, "-o", "json", **files)
    found = json.loads(done.stdout)
    assert (done.exit_code, found["valid"]) == (1, False)
    places = [(each["file"], each["line"], each["severity"]) for each in found["problems"]]
    assert places == [(f"{tmp_path}/a: 1", 9, "error"), (f"{tmp_path}/b", 16, "warning")]
    assert found["problems"][1]["message"] == "note: unknown key, ignored"
    assert f"{tmp_path}/c: The policy is valid" in run(tmp_path, **files).stdout


def test_strict_fails_on_a_warning(tmp_path):
    noted = CLEAN + "note: hi\n"
    codes = [
        run(tmp_path, *flags, p=text).exit_code for flags in ([], ["--strict"]) for text in (CLEAN, noted)
    ]
    assert codes == [0, 0, 0, 1]


@pytest.mark.external
@pytest.mark.parametrize(
    "values",
    [
        "replicas: 2",
        "kind: CronJob",
        "nodeSelector: {kubernetes.io/os: linux}",
        "deschedulerPolicy: {}",
        "deschedulerPolicy: {maxNoOfPodsToEvictTotal: 3, nodeSelector: null}",
        "deschedulerPolicy: {profiles: null, paused: true}",
        json.dumps({"deschedulerPolicy": {"profiles": policy("RemoveDuplicates")["profiles"]}}),
        OLD,
    ],
)
def test_values_give_the_policy_that_helm_renders_from_them(tmp_path, values):
    manifests = rendered(values)
    assert check_file(values.encode(), "values").policy == load_policy(manifests, "chart").policy
    assert run(tmp_path, "-", given=manifests).exit_code == 0


def test_teams_resources_are_checked_among_other_objects(tmp_path):
    team = (
        "apiVersion: reconciler.descheduler.io/v1alpha1\nkind: DeschedulingPolicy\n"
        "metadata: {name: own, namespace: shop}\n"
        "spec: {pluginConfig: [{name: RemoveDuplicates}], "
        "plugins: {balance: {enabled: [RemoveDuplicates]}}}\n"
    )
    for other in CLEAN, "apiVersion: apps/v1\nkind: Deployment\n":
        assert run(tmp_path, "--strict", f=f"{other}---\n{team}").exit_code == 0
        assert run(tmp_path, f=f"{other}---\n{team.replace('Duplicates', 'Doubles')}").exit_code == 1
    assert run(tmp_path, f=f"# No DeschedulingPolicy\n{CLEAN}paused: true\npaused: false\n").exit_code == 0


@pytest.mark.parametrize(
    "values", ["descheduler: {deschedulerPolicy: {}}", "replicas: 2\n---\nkind: CronJob"]
)
def test_values_that_only_helm_can_merge_say_so(tmp_path, values):
    done = run(tmp_path, v=values)
    assert done.exit_code == 1 and "helm template" in done.stderr


def test_an_unknown_value_is_a_warning(tmp_path):
    done = run(tmp_path, "--strict", v="replicas: 2\nreplicaz: 3")
    assert done.exit_code == 1 and "v:2: replicaz: the chart has no such value" in done.stderr


@pytest.mark.external
def test_the_charts_own_manifests_draw_no_warning(tmp_path):
    assert run(tmp_path, "--strict", "-", given=rendered("replicas: 2")).exit_code == 0


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ("replicas: 2\ndeschedulerPolicy:\n  maxNoOfPodsToEvictTotal: many", "v:3: maxNoOfPodsToEvictTotal"),
        (
            "replicas: 2\ndeschedulerpolicy: {paused: true}",
            "v:2: deschedulerpolicy: the chart has no such value",
        ),
        ("replicas: 2\nprofiles: []", "move it under deschedulerPolicy"),
        ('deschedulerPolicy:\n  nodeSelector: "a={{ .Release.Name }}"', "v:2: this is a Helm template"),
        ("replicas: 2\npaused: true", "v:2: paused: the chart has no such value; move it"),
        ("global: {}\ndescheduler: {deschedulerPolicy: {}}", "an umbrella chart's values"),
        ("deschedulerPolicy: null", "the chart makes no policy"),
        (OLD.partition("\n")[2], "need each other"),
    ],
)
def test_values_that_cannot_be_used(tmp_path, values, words):
    done = run(tmp_path, v=values)
    assert done.exit_code == 1 and words in done.stderr


def test_what_the_package_knows_of_the_chart_is_current():
    values, keys = (
        yaml.safe_load((DEPLOY / "chart" / name).read_text()) for name in ("values.yaml", "files/keys.yaml")
    )
    assert chart() == {
        "deschedulerPolicy": values["deschedulerPolicy"],
        "keys": list(keys["known"]),
        "policyKeys": [
            key for key, home in keys["unmistakable"].items() if home == f"deschedulerPolicy.{key}"
        ],
    }


@pytest.fixture(scope="module")
def validator():
    printed = json.loads(CliRunner().invoke(schema).stdout)
    Draft202012Validator.check_schema(printed)
    return Draft202012Validator(printed)


def test_the_schema_refuses_misspelt_arguments_and_strategies(validator):
    assert validator.is_valid(
        policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 5, "states": None, "for": "1m"}})
    )
    assert not validator.is_valid(policy({"PodLifeTime": {"maxPodLifetimeSeconds": 5}}))
    assert not validator.is_valid(policy({"RemoveDuplicates": {"maxPodLifeTimeSeconds": 5}}))
    assert not validator.is_valid(policy("RemoveDuplicate"))


@pytest.mark.skipif(not SHARED.exists(), reason="the shared cases are not here")
def test_the_schema_accepts_every_shared_policy_that_we_do(validator):
    policies = {file: yaml.safe_load(file.read_text()) for file in SHARED.glob("policies/**/*.y*ml")}
    for file in SHARED.glob("**/*.json"):
        if isinstance(case := json.loads(file.read_text()), dict) and "refused" not in case:
            policies[file] = yaml.safe_load(text) if isinstance(text := case.get("policy"), str) else text
    policies = {
        file: each
        for file, each in policies.items()
        if each and each.get("apiVersion", "").endswith("/v1alpha2")
    }
    assert len(policies) > 500
    assert {
        file.name: error.message for file, each in policies.items() for error in validator.iter_errors(each)
    } == {}
