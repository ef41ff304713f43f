"""One pass, dry runs, upstream's command line, and what each says when it cannot start."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from reconciler.model.marks import WINDOW
from reconciler.sandbox.objects import deployment
from reconciler.testing.objects import pod, policy
from tests.support.gauges import EVICTED, wait_holds
from tests.support.proxy import Proxy

TAINTS = "RemovePodsViolatingNodeTaints"
RECONCILER = (sys.executable, "-m", "reconciler")
DESCHEDULER = Path(sys.executable).with_name("descheduler")


@pytest.fixture
def command(cluster, tmp_path):
    """Runs a program to its end. Later flags override the policy file and kubeconfig given here."""

    def run(program, *flags, content=None):
        file = tmp_path / "policy.yaml"
        file.write_text(yaml.safe_dump(content or policy(TAINTS)))
        common = [f"--kubeconfig={cluster.kubeconfig}", "--policy-config-file", file]
        serving = [] if "plan" in program else ["--secure-port=0"]
        arguments = [*program, *common, *serving, *flags]
        return subprocess.run(arguments, capture_output=True, text=True, timeout=120, check=False)

    return run


def test_once_evicts_what_the_plan_showed_counting_limits_per_pass(cluster, controller, command):
    cluster.add_nodes("a", "b")
    cluster.deploy(*(pod(f"pod-{index}", "a") for index in range(3)))
    cluster.taint("a", "repair")
    slow = {"rate": {"perSecond": 4, "burst": 1}}  # One pass waits for the rate.
    patient = policy({TAINTS: {"for": "1h"}})
    plan = json.loads(command([*RECONCILER, "plan"], "--output=json", content=patient).stdout)
    assert (plan["evictions"], {each["heldBy"] for each in plan["held"]}) == ([], {"for"})

    limited = policy(TAINTS, maxNoOfPodsToEvictTotal=2, guards=slow)
    plan = json.loads(command([*RECONCILER, "plan"], "--output=json", content=limited).stdout)
    assert [each["name"] for each in plan["evictions"]] == ["pod-0", "pod-1"]
    assert [(each["name"], each["heldBy"]) for each in plan["held"]] == [("pod-2", "maxNoOfPodsToEvictTotal")]

    assert controller(limited, "--once").wait() == 0
    assert sorted(each.name for each in cluster.recorder.wait(2)) == ["pod-0", "pod-1"]
    assert cluster.pod("pod-2")
    assert len(cluster.events(TAINTS)) == 2  # Written before it exits.

    cluster.deploy(pod("garbled", "a", annotations={WINDOW: "on Saturdays"}))
    assert controller(limited, "--once").wait() == 0
    cluster.recorder.wait_for("pod-2")
    [event] = cluster.events("UnreadableWindow")
    assert (event["type"], event["regarding"]["name"]) == ("Warning", "garbled")


def test_a_dry_run_reports_each_decision_once_and_writes_nothing(cluster, controller):
    cluster.add_nodes("a")
    web = cluster.deploy(deployment("web", 4))
    cluster.add_nodes("b", "c")
    with Proxy(cluster.sandbox) as proxy:
        limited = policy(TAINTS, maxNoOfPodsToEvictTotal=50)
        process = controller(limited, "--dry-run", "--leader-elect", kubeconfig=proxy.kubeconfig)
        cluster.taint("a", "repair")
        process.wait_log("Would evict pod", count=4)

        cluster.taint("a", "repair", "another")
        cluster.label(web[0], {"touched": "yes"})
        process.write_policy(policy({TAINTS: {"excludedTaints": ["other"]}}))
        process.wait_log("Policy loaded", count=2)
        cluster.create(pod("late", "a"))
        process.wait_log("Would evict pod", pod="late")
        wait_holds(process)
        assert process.metrics().value(EVICTED, result="success") == 5
        assert process.stop() == 0
        assert {request.method for request in proxy.requests} == {"GET"}
    reported = [line["pod"] for line in process.logs("Would evict pod")]
    assert sorted(reported) == sorted(["late", *(each["metadata"]["name"] for each in web)])
    assert len(cluster.pods(node="a")) == 5


def test_a_dry_run_reports_what_a_real_run_evicts_where_pods_take_turns_for_room(cluster, controller):
    cluster.add_nodes("a", "b")
    pods = [pod(f"{node}-{index}", node, cpu="1500m") for node in "ab" for index in range(4)]
    cluster.deploy(*pods)  # Each node is three quarters full.
    expired = policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 0}}, evictor={"nodeFit": True})
    names = [each["metadata"]["name"] for each in pods]
    for flags, message in [(["--dry-run"], "Would evict pod"), ([], "Evicted pod")]:
        process = controller(expired, *flags)
        process.wait_log(message, count=8)
        assert process.stop() == 0
        assert sorted(line["pod"] for line in process.logs(message)) == names


def test_descheduler_takes_upstreams_flags_and_makes_one_pass(cluster, command):
    cluster.add_nodes("a", "b")
    cluster.deploy(pod("misplaced", "a"), pod("fine", "b"))
    cluster.taint("a", "repair")
    old = {"apiVersion": "descheduler/v1alpha1", "strategies": {TAINTS: {"enabled": True}}}
    flags = ["--v", "3", "--dry-run=false", "--leader-elect=false", "--client-connection-qps=50"]
    result = command([DESCHEDULER], *flags, "--cert-dir=certificates", content=old)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert result.stderr.count("Evicted pod") == 1
    assert result.stderr.count("--cert-dir") == 1
    assert [each.name for each in cluster.recorder.wait(1)] == ["misplaced"]


def complaint(result):
    """The one line that says why it ended."""
    assert result.returncode in (1, 2), result.stderr
    assert result.stdout == ""
    assert "Traceback" not in result.stderr
    *before, last = result.stderr.splitlines()
    assert last.startswith("Error: "), result.stderr
    assert not [line for line in before if "error" in line.lower()], result.stderr
    return last


def test_a_wrong_policy_flag_or_kubeconfig_is_named_in_one_line(command, tmp_path):
    run = [*RECONCILER, "run"]
    misspelt = policy({TAINTS: {"excludedTaint": ["a"]}})
    assert "did you mean excludedTaints" in complaint(command(run, content=misspelt))
    classless = policy(TAINTS, evictor={"priorityThreshold": {"name": "no-such-class"}})
    assert "no-such-class" in complaint(command(run, content=classless))
    assert "--descheduling-interval" in complaint(command([DESCHEDULER], "--descheduling-interval=soon"))
    (tmp_path / "torn").write_text("clusters: [")
    assert "torn is not valid YAML" in complaint(command(run, f"--kubeconfig={tmp_path / 'torn'}"))


def test_a_server_that_is_unreachable_or_refuses_us_is_named_in_one_line(cluster, command):
    run, sandbox = [*RECONCILER, "run"], cluster.sandbox
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        nowhere = sandbox.write_kubeconfig("nowhere", url=f"https://{address}")
        assert address in complaint(command(run, f"--kubeconfig={nowhere}"))

    stranger = sandbox.write_kubeconfig("stranger", token="not-a-token")
    result = command(run, f"--kubeconfig={stranger}")
    assert "credentials" in complaint(result)
    assert "not-a-token" not in result.stderr

    metadata = {"name": "powerless", "namespace": "default"}
    cluster.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    token = sandbox.service_account_token("default", "powerless")
    powerless = sandbox.write_kubeconfig("powerless", token=token)
    for program in (run, [*RECONCILER, "plan"]):
        line = complaint(command(program, f"--kubeconfig={powerless}"))
        assert "not allowed to list" in line
        assert "add the RBAC rule" in line
