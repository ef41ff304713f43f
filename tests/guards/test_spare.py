"""No move for balance takes the last of the room that `spareCapacity` keeps."""

import pytest

from reconciler.placement.search import Placement
from reconciler.placement.spare import is_spare, spare_pods
from reconciler.sandbox.objects import node
from reconciler.testing.objects import policy
from tests.guards.scene import DUPLICATES
from tests.support.devices import device_class, resource_slice
from tests.support.simulation import Simulation

GPU = "example.com/gpu"
BY_CLASS = "deviceclass.resource.kubernetes.io/" + device_class()["metadata"]["name"]


def spare(name="training", count=1, **more):
    return {"name": name, "requests": {GPU: 8}, "count": count, **more}


def gpu_node(name, gpus=8, **keywords):
    made = node(name, **keywords)
    made["status"]["allocatable"][GPU] = str(gpus)
    return made


@pytest.mark.parametrize("resource", [GPU, BY_CLASS])
def test_stand_ins_take_room_by_extended_resource_and_by_claim(resource):
    nodes = [gpu_node("a", taints=[GPU]), gpu_node("b", 7)]
    if resource == BY_CLASS:
        nodes = [node("a"), node("b"), resource_slice("a", 8), resource_slice("b", 7), device_class()]
    sim = Simulation(*nodes).start(policy(DUPLICATES, spareCapacity=[spare(count=2, requests={resource: 8})]))
    cluster, entries = sim.engine.accounting.cluster, sim.engine.policy.settings.spare_capacity
    first, second = spare_pods(cluster, entries)
    assert (first.name, second.name, is_spare(first)) == ("training", "training-2", True)
    assert first.template is second.template is spare_pods(cluster, entries)[0].template
    assert [each.name for each in Placement(cluster).fitting(first)] == ["a"]
    with cluster.fork() as (view, simulator):
        simulator.move(first, "a", exited=True)
        assert list(Placement(view).fitting(second)) == []
