"""The utilization strategies judge a node only by those resources of `thresholds` that it has."""

import pytest

from reconciler.sandbox.objects import node
from reconciler.testing.objects import policy
from tests.guards.scene import loner
from tests.support.simulation import Simulation

GPU = "example.com/gpu"


def with_gpus(name, gpus):
    made = node(name)
    if gpus is not None:
        made["status"]["allocatable"][GPU] = str(gpus)
    return made


def using(gpus, name, on, **keywords):
    made = loner(name, on, **keywords)
    made["spec"]["containers"][0]["resources"]["requests"][GPU] = str(gpus)
    return made


def evicted(strategy, args, *objs, guards=True):
    return Simulation(*objs).plan(policy({strategy: args}), guards)[0]


@pytest.mark.parametrize("none", [None, 0])
@pytest.mark.parametrize(("thresholds", "moved"), [({GPU: 40}, []), ({GPU: 40, "cpu": 40}, ["web"])])
def test_node_without_gpus_is_emptied_only_for_another_threshold(none, thresholds, moved):
    nodes = with_gpus("plain", none), with_gpus("busy", 8)
    pods = loner("web", "plain"), using(6, "training", "busy", cpu="4", owner=None)
    assert evicted("HighNodeUtilization", {"thresholds": thresholds}, *nodes, *pods) == moved


def test_node_is_not_emptied_while_its_pods_hold_gpus_that_it_has_stopped_reporting():
    nodes = with_gpus("restarting", 0), with_gpus("busy", 8)
    pods = using(1, "serving", "restarting"), using(6, "training", "busy", cpu="4", owner=None)
    assert evicted("HighNodeUtilization", {"thresholds": {GPU: 40, "cpu": 40}}, *nodes, *pods) == []


@pytest.mark.parametrize(("also", "moved"), [({}, []), ({"cpu": 50}, ["web"])])
def test_node_without_gpus_is_filled_only_for_another_threshold(also, moved):
    args = {"thresholds": {GPU: 20, **also}, "targetThresholds": {GPU: 50, **also}}
    pods = loner("web", "busy", cpu="2"), using(6, "training", "busy", cpu="3", owner=None)
    nodes = node("plain"), with_gpus("busy", 8)
    assert evicted("LowNodeUtilization", args, *nodes, *pods, guards=False) == moved


@pytest.mark.parametrize("none", [None, 0])
def test_nodes_without_gpus_do_not_lower_the_mean(none):
    """The mean of the two others is 50%. Counting all four would leave no node underused."""
    args = {"thresholds": {GPU: 10}, "targetThresholds": {GPU: 10}, "useDeviationThresholds": True}
    nodes = with_gpus("a", 8), with_gpus("b", 8), with_gpus("c", none), with_gpus("d", none)
    pods = using(2, "moved", "a", cpu="1"), using(4, "big", "a", cpu="3", owner=None), using(2, "small", "b")
    assert evicted("LowNodeUtilization", args, *nodes, *pods) == ["moved"]
