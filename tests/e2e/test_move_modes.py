"""Steered and surged moves in a dry run, in one pass and without the permission; and `clean-up`."""

import json

import pytest

from reconciler.model.marks import AVOID, MOVE
from reconciler.sandbox.objects import deployment
from reconciler.testing.objects import pdb, policy
from tests.deploy.rendered import shipped_kubeconfig
from tests.support.commands import invoke, json_of, policy_flag
from tests.support.gauges import wait_holds
from tests.support.moves import ReadyCounts, drawn_to, names, slow_starter, wait_clean, written

BOTH = policy(
    "RemovePodsViolatingNodeTaints",
    "RemoveDuplicates",
    guards={"settle": "0s"},
    moves={"steer": True, "surge": True},
)
STEPS = [["surge", "evict"], ["steer", "evict"]]


def add_two_moves(cluster, slow=False):
    """`lone` needs a surge to leave `old`, and `web` needs steering to leave `a`."""
    cluster.add_nodes("old")
    slow_starter(cluster, "lone") if slow else cluster.deploy(deployment("lone"))
    cluster.create(pdb("lone", minAvailable=1))
    cluster.taint("old", "repair")
    cluster.add_nodes("a")
    drawn_to(cluster, "a")
    cluster.add_nodes("b")


def test_plan_and_dry_run_show_the_steps_and_write_nothing(proxy, cluster, controller, tmp_path):
    add_two_moves(cluster)
    plan = json_of("plan", policy_flag(tmp_path, BOTH), f"--kubeconfig={proxy.kubeconfig}")
    assert [each["steps"] for each in plan["evictions"]] == STEPS
    process = controller(BOTH, "--dry-run", kubeconfig=proxy.kubeconfig)
    process.wait_log("Would evict pod", count=2)
    assert process.stop() == 0
    assert sorted(line["steps"] for line in process.logs("Would evict pod")) == sorted(STEPS)
    assert {request.method for request in proxy.requests} == {"GET"}


def test_one_pass_finishes_its_moves(cluster, controller):
    add_two_moves(cluster)
    with ReadyCounts(cluster) as ready:
        assert (controller(BOTH, "--once").wait(), written(cluster)) == (0, [])
        assert wait_clean(cluster, "lone", 1) != ["old"]
        assert wait_clean(cluster, "web", 2) == ["a", "b"]
    assert ready.lowest == {"lone": 1, "web": 1}


def test_one_pass_undoes_a_move_that_does_not_finish(cluster, controller):
    add_two_moves(cluster, slow=True)
    process = controller(BOTH | {"moves": {"surge": True, "timeout": "2s"}}, "--once")
    assert (process.wait(), written(cluster), len(process.logs("Put pod back"))) == (0, [], 1)
    assert (wait_clean(cluster, "lone", 1), cluster.recorder.names) == (["old"], [])


def test_no_move_starts_while_a_pause_cannot_be_ruled_out(proxy, cluster, controller):
    add_two_moves(cluster)
    with proxy.fail(503, times=None, query={"fieldSelector": "metadata.name=kube-system"}):
        process = controller(BOTH, kubeconfig=proxy.kubeconfig)
        for strategy in ("RemovePodsViolatingNodeTaints", "RemoveDuplicates"):
            process.wait_log("Holding pod", heldBy="unconfirmed", strategy=strategy)
        assert proxy.seen(method="PATCH") == []
    process.wait_log("Evicted pod", count=2, timeout=60)


def test_without_the_permission_both_are_off_and_the_warning_names_the_rule(cluster, controller):
    add_two_moves(cluster)
    process = controller(BOTH, kubeconfig=shipped_kubeconfig(cluster))
    checks = process.wait_log("Some checks are off for lack of permission")["checks"]
    assert 'resources: ["nodes"], verbs: ["get", "patch"]' in checks["moves.steer"]
    assert 'resources: ["pods"], verbs: ["get", "patch"]' in checks["moves.surge"]
    wait_holds(process, pdb=1, placement=2)
    assert (cluster.recorder.names, process.logs("Eviction failed")) == ([], [])


@pytest.fixture
def abandoned(proxy, cluster, controller):
    """A controller was killed with a node tainted and a pod released. Gives the pod's name."""
    add_two_moves(cluster, slow=True)
    [lone] = names(cluster.pods("lone"))
    with proxy.hold(resource="eviction") as eviction:
        process = controller(BOTH, kubeconfig=proxy.kubeconfig)
        eviction.wait()
        process.wait_log("Replacement landed", pod=lone)
        process.process.kill()
        process.wait()
        proxy.down()
    proxy.up()
    assert written(cluster) == ["a", lone]
    return lone


def test_clean_up(proxy, cluster, abandoned):
    def clean_up(*flags):
        done = invoke("clean-up", f"--kubeconfig={proxy.kubeconfig}", *flags)
        return done.exit_code, done.stdout.splitlines()

    nothing = 0, ["No node has our taint, and no pod is released."]
    pod, node = f"the pod default/{abandoned}.", "our taint from the node a."
    assert clean_up("--dry-run") == (0, [f"Would put back {pod}", f"Would remove {node}"])
    of_other = "No node has our taint, and no pod is released by other/descheduler."
    assert clean_up("--installation=other/descheduler") == (0, [of_other])
    assert written(cluster) == ["a", abandoned]

    with proxy.fail(403, method="PATCH", resource="pods"):
        assert clean_up() == (1, [f"Removed {node}"])
    assert clean_up("--installation=kube-system/descheduler") == (0, [f"Put back {pod}"])
    assert (wait_clean(cluster, "lone", 1), clean_up()) == (["old"], nothing)


def test_another_installations_taint_is_left_until_its_record_ends(cluster, controller):
    ends = {"current": "2999-01-01T00:00:00Z", "ended": "2020-01-01T00:00:00Z", "garbled": "soon"}
    for name, until in ends.items():
        cluster.add_nodes(name, taints=[f"{AVOID}:PreferNoSchedule"])
        cluster.annotate(name, {MOVE: json.dumps({"by": "other/lease", "strategy": "", "until": until})})
    process = controller(
        policy({"RemovePodsViolatingNodeTaints": {"includePreferNoSchedule": True}}, moves={})
    )
    process.wait_log("Removed our soft taint", count=2)
    cluster.create(deployment("web", 2, nodeName="current"))
    cluster.wait_ready("web", 2)
    wait_holds(process)
    assert (written(cluster), cluster.recorder.names) == (["current"], [])


@pytest.mark.parametrize("flags", [(), ("--once",)])
def test_pod_is_put_back_while_a_watch_stays_broken(proxy, cluster, controller, flags):
    add_two_moves(cluster, slow=True)
    process = controller(BOTH | {"moves": {"surge": True}}, *flags, kubeconfig=proxy.kubeconfig)
    process.wait_log("Replacement landed")
    with proxy.fail(500, resource="services", times=None):
        proxy.expire_watch("services")
        process.wait_log("Put pod back")
    assert cluster.recorder.names == []
