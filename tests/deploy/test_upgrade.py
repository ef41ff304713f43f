"""Helm upgrades on the real API server, from stand-ins for older charts."""

import re
import shlex
from itertools import count

import pytest
import yaml

from tests.deploy.rendered import DEPLOY, RenderError, notes_in, objects_in, one, output_of, policy_of
from tests.policy.policies import load, running
from tests.support.tools import tool

# Its ConfigMap holds the chart's default strategies merged with the user's.
MERGED_POLICY = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}-descheduler"}
data:
  policy.yaml: {{ set .Values.deschedulerPolicy "apiVersion" "descheduler/v1alpha1" | toYaml | quote }}
"""
THRESHOLDS = {"thresholds": {"cpu": 10}, "targetThresholds": {"cpu": 60}}
OLD_STRATEGIES = {
    "RemoveDuplicates": {"enabled": True},
    "RemovePodsViolatingNodeTaints": {"enabled": True},
    "LowNodeUtilization": {"enabled": False, "params": {"nodeResourceUtilizationThresholds": THRESHOLDS}},
}
_releases = count()


class Release:
    """A release of an older chart, and a trial of its upgrade to this one."""

    def __init__(self, kubeconfig, folder):
        self.name, self.folder, self.kubeconfig = f"old{next(_releases)}", folder, kubeconfig

    def helm(self, *args, values=None):
        command = [tool("helm"), "--kubeconfig", self.kubeconfig, "-n", "default", *args]
        return output_of(command, yaml.safe_dump(values or {}))

    def install(self, defaults, values):
        (self.folder / "templates").mkdir()
        (self.folder / "templates/policy.yaml").write_text(MERGED_POLICY)
        (self.folder / "Chart.yaml").write_text("{apiVersion: v2, name: descheduler, version: 0.0.1}")
        (self.folder / "values.yaml").write_text(yaml.safe_dump(defaults))
        self.helm("install", self.name, self.folder, "-f", "-", values=values)

    def upgrade(self, *flags, values=None):
        """The objects and the notes of NOTES.txt."""
        args = ["upgrade", self.name, DEPLOY / "chart", "--dry-run=server", "-o", "yaml", "-f", "-", *flags]
        release = yaml.safe_load(self.helm(*args, values=values))
        return objects_in(release["manifest"]), notes_in(release["info"]["notes"])


@pytest.fixture
def release(cluster, tmp_path):
    release = Release(cluster.sandbox.kubeconfig, tmp_path)
    yield release
    release.helm("uninstall", release.name)


def test_following_the_refusal_of_old_strategies_keeps_the_running_policy(release):
    changes = {"RemoveDuplicates": {"enabled": False}, "LowNodeUtilization": {"enabled": True}}
    values = {"deschedulerPolicy": {"strategies": changes}}
    release.install({"deschedulerPolicy": {"strategies": OLD_STRATEGIES}}, values)
    with pytest.raises(RenderError) as caught:
        release.upgrade(values=values)

    [command] = re.findall(r"^  kubectl (.*)", str(caught.value), re.MULTILINE)
    [(key, version)] = re.findall(r"and set (\w+): (\S+)\.", str(caught.value))
    printed = output_of([tool("kubectl"), "--kubeconfig", release.kubeconfig, *shlex.split(command)])
    objects, _ = release.upgrade(values={"deschedulerPolicy": yaml.safe_load(printed), key: version})

    policy, warnings = load(policy_of(objects))
    assert [each[1] for each in running(policy)] == ["RemovePodsViolatingNodeTaints", "LowNodeUtilization"]
    assert (policy, warnings) == load(printed)


def test_reusing_the_values_of_our_earlier_chart_keeps_its_deployment(release):
    defaults = yaml.safe_load((DEPLOY / "chart/values.yaml").read_text())
    earlier = {"kind": "Deployment", "schedule": "*/2 * * * *", "suspend": False, "jobLabels": {}}
    release.install(defaults | earlier, {"suspend": True})

    objects, [note] = release.upgrade("--reuse-values")
    assert one(objects, "Deployment", "CronJob")["kind"] == "Deployment"
    assert "this release evicts" in note

    objects, [note] = release.upgrade("--reset-then-reuse-values")
    assert one(objects, "CronJob")["spec"]["suspend"] is True
    assert "set kind: Deployment" in note
