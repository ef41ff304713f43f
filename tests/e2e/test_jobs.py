"""The planning strategies, judged by where pods end up under the real scheduler with its default profile."""

import signal

import pytest

from reconciler.sandbox.objects import deployment
from reconciler.testing import objects
from reconciler.testing.objects import policy
from tests.support import jobs
from tests.support.commands import json_of, policy_flag
from tests.support.failover import lease_flags
from tests.support.moves import wait_clean, written
from tests.support.rest import settled_pods, wait_for_rest
from tests.support.wait import wait_until

SEED, OPTIMUM = 1, 36  # The fewest cores that can stay are from tests/benchmarks/optimum.py.
DRAIN = jobs.CONSOLIDATE | {"guards": {"settle": False}}


def test_a_third_full_cluster_is_packed(cluster, controller):
    machines, apps = jobs.a_third_full(SEED, 12)
    count = jobs.build(cluster, machines, apps)
    before = jobs.pods_by_node(cluster)
    process = controller(jobs.CONSOLIDATE)

    def cores_left():
        used = jobs.pods_by_node(cluster)
        return sum(each.millicores for each in machines if used[each.name]) / 1000

    wait_until(lambda: cores_left() <= OPTIMUM + 4, "all but a small node to be freed", 90, interval=0.3)
    wait_for_rest(cluster, process, count, 2)
    after = jobs.pods_by_node(cluster)
    empty = sorted({each.name for each in machines} - after.keys())
    assert cores_left() <= OPTIMUM + 4 and None not in after
    assert jobs.wasted(cluster.recorder.evictions, before, after) <= len(cluster.recorder.names) / 10
    wait_until(lambda: sorted(written(cluster)) == empty, "our taint to be on just the empty nodes")
    assert (process.stop(), sorted(written(cluster))) == (0, empty)


@pytest.mark.parametrize(
    ("arrange", "rules", "app", "nodes", "evictions"),
    [
        (jobs.fragmented, jobs.MAKE_ROOM, "big", 1, 2),
        (jobs.crowded, jobs.KEEP_APART, "web", 3, 2),
        (jobs.parted, jobs.FOLLOW, "web", 1, 1),
    ],
    ids=["room", "apart", "partner"],
)
def test_small_job(cluster, controller, arrange, rules, app, nodes, evictions):
    arrange(cluster)
    count = len(cluster.pods())
    process = controller(rules)
    cluster.recorder.wait(evictions)
    places = wait_clean(cluster, app, nodes)
    wait_for_rest(cluster, process, count, 1)
    assert (len(set(places)), len(cluster.recorder.names)) == (nodes, evictions)
    assert arrange is not jobs.parted or places == ["new"]


def light_node(cluster):
    """`light` has `one` and `two`, which fit on `a` and `b`."""
    cluster.add_nodes("light")
    cluster.deploy(deployment("one", cpu="1"), deployment("two", cpu="500m"))
    for name in cluster.add_nodes("a", "b"):
        cluster.deploy(objects.pod(f"fixed-{name}", name, owner=None, cpu="3"))


def test_plan_and_dry_run_agree_and_write_nothing_and_one_pass_empties_the_node(
    proxy, cluster, controller, tmp_path
):
    light_node(cluster)
    plan = json_of("plan", policy_flag(tmp_path, DRAIN), f"--kubeconfig={proxy.kubeconfig}")
    assert [(each["name"], each["cpu"]) for each in plan["freed"]] == [("light", 8)]
    process = controller(DRAIN, "--dry-run", kubeconfig=proxy.kubeconfig)
    process.wait_log("Would evict pod", count=2)
    assert process.stop() == 0
    assert [line["pod"] for line in process.logs("Would evict pod")] == [
        each["name"] for each in plan["evictions"]
    ]
    assert {request.method for request in proxy.requests} == {"GET"}

    assert (controller(DRAIN, "--once").wait(), written(cluster)) == (0, ["light"])
    wait_until(lambda: settled_pods(cluster, 4), "the replacements")
    assert jobs.pods_by_node(cluster).keys() == {"a", "b"} and len(cluster.recorder.names) == 2


@pytest.mark.parametrize(
    "then", [DRAIN, policy("RemoveFailedPods", moves={})], ids=["unchanged", "turned off"]
)
def test_the_next_leader_ends_a_drain_or_takes_the_taint_off(cluster, controller, then):
    light_node(cluster)
    slowly = DRAIN | {"guards": {"settle": False, "rate": {"perSecond": 0.01, "burst": 1}}}
    leader = controller(slowly, *lease_flags(3))
    cluster.recorder.wait(1)
    heir = controller(then, *lease_flags(3))
    leader.signal(signal.SIGKILL)
    if then is DRAIN:
        heir.wait_log("Node is empty", node="light")
        wait_until(lambda: settled_pods(cluster, 4), "the replacements")
        assert (jobs.pods_by_node(cluster).keys(), written(cluster)) == ({"a", "b"}, ["light"])
    else:
        assert wait_clean(cluster, "two", 1) == ["light"]
