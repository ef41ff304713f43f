"""A new hard rule is one class, and one line in the list of filters."""

import pytest

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.view import ClusterView
from reconciler.cluster.wakeups import NamespaceChanged
from reconciler.placement import fit
from reconciler.placement.filters.base import Filter
from reconciler.placement.search import ANY_ROOM, NoFit, Placement
from reconciler.sandbox.objects import node
from reconciler.testing.objects import pod, replicas
from reconciler.testing.simulation import Simulation
from tests.guards.scene import change, enforcing, hold_of, loner


class Licence(Filter):
    """A made-up rule: a pod whose name ends in 0 runs only while its namespace has a licence."""

    @staticmethod
    def applies_to(cluster, pod):
        return pod.name.endswith("0")

    @staticmethod
    def cache_key(cluster, pod):
        return pod.name.endswith("0")

    def refusal(self, node, room):
        return None if "licence" in self.cluster.namespaces[self.pod.namespace].labels else "no licence"

    def wakes(self):
        return [NamespaceChanged(self.pod.namespace)]


@pytest.fixture
def add_filter(monkeypatch):
    return lambda rule: monkeypatch.setattr(fit, "FILTERS", [rule, *fit.FILTERS])


def search_each(objects, names, goal=None):
    store = Simulation(*objects).store
    placement, pods = (
        Placement(ClusterView(Overlay(store))),
        {each.name: each for each in store.pods.values()},
    )
    found = (placement.search(pods[name], goal) for name in names)
    return [each.why if isinstance(each, NoFit) else each for each in found]


def test_a_new_rule_holds_a_last_replica_until_its_own_condition_is_met(add_filter):
    add_filter(Licence)
    sim = enforcing(*replicas("web", "bad"))
    assert sim.held == {"web-0": "lastReplica"}
    assert "3 no licence" in hold_of(sim, "web-0").why
    assert change(sim, "Namespace", "default", metadata={"labels": {"licence": ""}}).evicted == ["web-0"]


def test_a_rule_that_refused_no_node_wakes_nothing(add_filter):
    add_filter(Licence)
    sim = enforcing(loner("wide-0", cpu="20"))
    assert NamespaceChanged("default") in hold_of(sim, "wide-0").wakes  # Its own node was refused.
    change(sim, "Namespace", "default", metadata={"labels": {"licence": ""}})
    assert NamespaceChanged("default") not in hold_of(sim, "wide-0").wakes


def test_replicas_that_a_new_rule_tells_apart_do_not_share_a_refusal(add_filter):
    add_filter(Licence)
    found = search_each([node("a"), node("b"), *replicas("web", "a", "a")], ["web-0", "web-1"])
    assert found == ["0/2 nodes: 1 its present node, 1 no licence", "b"]


def test_pending_pods_that_a_new_rule_tells_apart_are_not_judged_as_one(add_filter):
    class OnlyFirstJob(Licence):
        @staticmethod
        def applies_to(cluster, pod):
            return "job" in pod.template.labels

        def refusal(self, node, room):
            return None if self.pod.template.labels["job"] == "0" else "not the first Job"

    jobs = [pod(f"job-{each}", owner_kind="Job", cpu="1", labels={"job": str(each)}) for each in range(20)]
    objects = [node("a"), node("b"), *jobs, *replicas("web", "a", cpu="1")]
    assert "room kept for unscheduled pods" in search_each(objects, ["web-0"], ANY_ROOM)[0]
    add_filter(OnlyFirstJob)
    assert search_each(objects, ["web-0"], ANY_ROOM) == ["b"]


@pytest.mark.parametrize("forgotten", ["wakes", "cache_key"])
def test_a_rule_cannot_be_used_without_its_wakes_or_its_cache_key(add_filter, forgotten):
    methods = {name: vars(Licence)[name] for name in {"refusal", "wakes", "cache_key"} - {forgotten}}
    add_filter(type("Incomplete", (Filter,), methods))
    with pytest.raises(TypeError, match=forgotten):
        search_each([node("a"), node("b"), *replicas("web", "a")], ["web-0"])


def test_a_nominated_pod_does_not_get_the_refusal_of_its_sibling():
    waiting, nominated = (pod(f"web-{each}", owner="web", cpu="3") for each in range(2))
    nominated["status"] = {"phase": "Pending", "nominatedNodeName": "a"}
    found = search_each([node("a", cpu="4"), waiting, nominated], ["web-0", "web-1"])
    assert found == ["0/1 nodes: 1 kept for a nominated pod", "a"]
