import json

import pytest
import yaml
from click.testing import CliRunner

from reconciler.cli.check import check, convert
from tests.policy.policies import CLEAN, as_bytes, load, v1


def run(command, path, policy=None):
    if policy is not None:
        path.write_bytes(as_bytes(policy))
    return CliRunner().invoke(command, [str(path)], catch_exceptions=False)


def test_check_lists_what_runs_and_keeps_warnings_apart(tmp_path):
    result = run(check, tmp_path / "p.yaml", CLEAN + "note: hi\n")
    assert result.exit_code == 0
    assert [line.split()[0] for line in result.stdout.splitlines()[1:]] == ["PodLifeTime", "RemoveDuplicates"]
    assert result.stderr == f"Warning: {tmp_path}/p.yaml:16: note: unknown key, ignored\n"


def test_convert_prints_only_the_policy(tmp_path):
    result = run(convert, tmp_path / "p.yaml", v1(note="hi"))
    assert result.stdout.startswith("apiVersion: descheduler/v1alpha2\nkind: DeschedulerPolicy\n")
    assert load(result.stdout) == (load(v1()).policy, [])
    assert "note" in result.stderr


@pytest.mark.parametrize("command", [check, convert])
@pytest.mark.parametrize(
    ("name", "policy", "words"),
    [
        ("missing", None, "no such policy file"),
        (".", None, "is a directory"),
        ("x" * 300, None, "cannot be read"),
        ("/dev/zero", None, "larger than 1 MiB"),
        ("p.yaml", CLEAN.replace("600", "soon"), "p.yaml:9: "),
    ],
    ids=["missing", "directory", "unreadable", "endless", "invalid"],
)
def test_a_file_that_cannot_be_used_fails_with_its_cause(tmp_path, command, name, policy, words):
    result = run(command, tmp_path / name, policy)
    assert (result.exit_code, result.stdout) == (1, "")
    assert words in result.stderr


TEAM = """\
apiVersion: reconciler.descheduler.io/v1alpha1
kind: DeschedulingPolicy
metadata: {name: recycle, namespace: shop}
spec:
  pluginConfig: [{name: PodLifeTime, args: {maxPodLifeTimeSeconds: 600}}]
  plugins: {deschedule: {enabled: [PodLifeTime]}}
"""


@pytest.mark.parametrize(
    ("command", "text", "code", "words"),
    [
        (check, TEAM, 0, "PodLifeTime in profile 'shop/recycle'"),
        (check, json.dumps({"kind": "List", "items": [yaml.safe_load(TEAM)]}), 0, "1 strategy instance."),
        (check, TEAM + "  guards: {}\n---\n" + TEAM, 1, "recycle: spec.guards: only the administrator's"),
        (check, TEAM + "1: 2\n", 1, "unknown key '1' beside spec"),
        (check, TEAM + "spec: {}\n", 1, "repeats the key 'spec'"),
        (check, "kind: DeschedulingPolicy\nmetadata: 3", 1, "metadata.namespace: it is required"),
        (check, TEAM + "---\n" + CLEAN.replace("600", "soon"), 1, "maxPodLifeTimeSeconds"),
        (convert, TEAM, 1, "to apply with kubectl"),
    ],
    ids=[
        "valid",
        "list",
        "one forbidden",
        "number as a key",
        "repeated key",
        "no namespace",
        "beside a broken policy",
        "convert",
    ],
)
def test_only_check_takes_a_teams_resources(tmp_path, command, text, code, words):
    result = run(command, tmp_path / "p.yaml", text)
    assert result.exit_code == code
    assert words in result.output
