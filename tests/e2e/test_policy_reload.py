"""A running controller follows its policy file."""

import yaml

from reconciler.testing.objects import pod, policy
from tests.support.gauges import wait_holds, wait_metric
from tests.support.objects import kubelet

TAINTS = "RemovePodsViolatingNodeTaints"
RESTARTS = {"RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 5}}
ERRORS = "descheduler_policy_errors"


class ConfigMapVolume:
    """Laid out and updated as a kubelet does it: the file's own link never changes."""

    def __init__(self, directory, content):
        directory.mkdir()
        self._directory, self._version = directory, 0
        self.file = directory / "policy.yaml"
        self.file.symlink_to("..data/policy.yaml")
        self.update(content)

    def update(self, content):
        self._version += 1
        version, link = self._directory / f"..{self._version}", self._directory / "..data_tmp"
        version.mkdir()
        (version / "policy.yaml").write_text(yaml.safe_dump(content))
        link.symlink_to(version.name)
        link.replace(self._directory / "..data")


def test_a_swapped_configmap_comes_into_force_with_the_limits_window_kept(cluster, controller, tmp_path):
    cluster.add_nodes("a", "b")
    cluster.deploy(*(pod(f"pod-{index}", "a") for index in range(5)))
    cluster.taint("a", "repair")
    volume = ConfigMapVolume(tmp_path / "volume", policy(TAINTS, maxNoOfPodsToEvictTotal=2))
    process = controller({}, f"--policy-config-file={volume.file}")
    process.wait_log("Evicted pod", count=2)
    wait_holds(process, maxNoOfPodsToEvictTotal=3)

    # New arguments make a new instance, which must not get a fresh window either.
    volume.update(policy({TAINTS: {"excludedTaints": ["other"]}}, maxNoOfPodsToEvictTotal=3))
    process.wait_log("Evicted pod", count=3)
    wait_holds(process, maxNoOfPodsToEvictTotal=2)

    volume.update(policy({TAINTS: {"excludedTaints": ["repair"]}}))
    wait_holds(process)
    assert len(process.logs("Policy loaded")) == 3
    assert len(cluster.pods()) == 2


def test_a_broken_or_missing_file_leaves_the_last_good_policy_running(cluster, controller):
    cluster.add_nodes("a", "b", "c")
    cluster.deploy(pod("first", "a"), pod("second", "b"), pod("shaky", "c", annotations=kubelet(restarts=9)))
    process = controller(policy(TAINTS))

    process.write_policy(policy(RESTARTS, maxNoOfPodsToEvictPernode=1))
    error = process.wait_log("Policy refused")["error"]
    assert "policy.yaml:" in error
    assert "did you mean maxNoOfPodsToEvictPerNode" in error
    wait_metric(process, ERRORS, 1, source="file")
    cluster.taint("a", "repair")
    cluster.recorder.wait_for("first")

    process.policy_file.unlink()
    assert "policy.yaml" in process.wait_log("Policy refused", count=2)["error"]
    cluster.taint("b", "repair")
    cluster.recorder.wait_for("second")

    # Only the cluster is wrong for this one, so it needs no second edit.
    process.write_policy(policy(RESTARTS, evictor={"priorityThreshold": {"name": "vital"}}))
    assert "vital" in process.wait_log("Policy refused", count=3)["error"]
    vital = {"kind": "PriorityClass", "metadata": {"name": "vital"}, "value": 1000}
    cluster.create({"apiVersion": "scheduling.k8s.io/v1", **vital})
    assert [each.name for each in cluster.recorder.wait(3)] == ["first", "second", "shaky"]
    wait_metric(process, ERRORS, 0, source="file")
    assert len(process.logs("Policy refused")) == 3
