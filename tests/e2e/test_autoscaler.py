"""ConsolidateNodes beside a stand-in for the cluster-autoscaler, under the real scheduler."""

import pytest

from reconciler.testing.objects import policy
from tests.support import jobs
from tests.support.autoscaler import Autoscaler, Group, start_apps
from tests.support.commands import json_of, policy_flag
from tests.support.moves import written
from tests.support.wait import wait_until

CONSOLIDATE = policy(
    {"ConsolidateNodes": {"minNodeAge": "0s"}}, moves={"steer": True}, guards={"settle": False}
)


def one_pod_on_each_node(cluster, *groups):
    """Start the groups, with a replica of `web` on each node. Returns their autoscaler."""
    nodes = [name for group in groups for name in group.node_names]
    start_apps(cluster, [jobs.App("web", len(nodes), 500, 512, {})], {"web": nodes})
    return Autoscaler(cluster, *groups)


def test_a_group_at_its_minimum_is_left_alone_and_plan_says_why(cluster, controller, tmp_path):
    group = Group("web", size=4, cores=8, minimum=4)
    one_pod_on_each_node(cluster, group)
    plan = json_of("plan", policy_flag(tmp_path, CONSOLIDATE), f"--kubeconfig={cluster.kubeconfig}")
    assert (plan["evictions"], plan["freed"]) == ([], [])
    assert sorted(each["name"] for each in plan["staying"] if "minimum" in each["why"]) == group.node_names
    assert controller(CONSOLIDATE, "--once").wait() == 0
    assert (cluster.recorder.names, written(cluster)) == ([], [])


@pytest.mark.parametrize("minimum", [3, None], ids=["at their minimum", "unmanaged"])
def test_the_large_nodes_go_if_the_small_ones_cannot(cluster, controller, minimum):
    small, large = Group("small", size=3, cores=4, minimum=minimum), Group("large", size=2, cores=16)
    autoscaler = one_pod_on_each_node(cluster, small, large)
    controller(CONSOLIDATE).wait_log("Node is empty", count=2)
    cluster.wait_ready("web", 5)
    assert autoscaler.mark_candidates() == large.node_names
    assert autoscaler.remove_candidates() == large.node_names
    wait_until(lambda: not written(cluster), "nothing of ours to be left")
    assert sorted(each.node for each in cluster.recorder.evictions) == large.node_names
    assert sorted(jobs.pods_by_node(cluster)) == small.node_names
