"""Each strategy, woken by a change. Taints and required affinity are in test_enforcement.py."""

import time
from collections import Counter

from reconciler.sandbox.objects import deployment
from reconciler.testing.objects import anti_affinity, pod, policy, spread
from tests.support.gauges import wait_holds
from tests.support.objects import kubelet

QUICK = {"settle": "1s"}


def by_node(pods):
    return Counter(each["spec"]["nodeName"] for each in pods)


def victims(process):
    """Ends the controller, so that the list is final."""
    wait_holds(process)
    assert process.stop() == 0
    return [(line["pod"], line["node"]) for line in process.logs("Evicted pod")]


def test_each_rule_about_one_pod_evicts_it_when_it_comes_to_break_the_rule(cluster, controller):
    cluster.add_nodes("a", "b")
    term = {"matchExpressions": [{"key": "disk", "operator": "In", "values": ["ssd"]}]}
    preferred = "preferredDuringSchedulingIgnoredDuringExecution"
    crashing, failing, neighbour, *_ = cluster.deploy(
        *(pod(name, "a") for name in ("crashing", "failing", "neighbour")),
        pod("aloof", "a", affinity=anti_affinity("noisy")),
        pod("aloof-elsewhere", "b", affinity=anti_affinity("noisy")),
        pod("choosy", "a", affinity={"nodeAffinity": {preferred: [{"weight": 1, "preference": term}]}}),
        pod("shaky", "a", annotations=kubelet(restarts=4)),
    )
    cluster.create(pod("other-failure", "a", annotations=kubelet(fail="Error")))
    rules = {
        "RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 5},
        "RemoveFailedPods": {"minPodLifetimeSeconds": 0, "reasons": ["OOMKilled"]},
        "RemovePodsViolatingInterPodAntiAffinity": {},
        "RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [preferred]},
        "PodLifeTime": {"maxPodLifeTimeSeconds": 2, "labelSelector": {"matchLabels": {"app": "brief"}}},
    }
    process = controller(policy(rules))
    wait_holds(process)
    changes = {
        "crashing": lambda: cluster.annotate(crashing, kubelet(restarts=5)),
        "failing": lambda: cluster.annotate(failing, kubelet(fail="OOMKilled")),
        "aloof": lambda: cluster.label(neighbour, {"app": "noisy"}),
        "choosy": lambda: cluster.label("b", {"disk": "ssd"}),
        "brief": lambda: cluster.create(pod("brief", "a", labels={"app": "brief"})),
    }
    for (name, change), strategy in zip(changes.items(), rules, strict=True):
        assert not process.logs("Evicted pod", pod=name)
        changed_at = time.monotonic()
        change()
        assert process.wait_log("Evicted pod", pod=name)["strategy"] == strategy
    assert cluster.recorder.wait_for("brief")[-1].at - changed_at > 1.5
    assert [name for name, _ in victims(process)] == list(changes)


def test_twelve_replicas_given_a_third_zone_end_even_after_four_evictions(cluster, controller):
    cluster.add_nodes("a", zone="a")
    cluster.add_nodes("b", zone="b")
    pods = cluster.deploy(deployment("web", 12, topologySpreadConstraints=[spread("web")]))
    assert by_node(pods) == {"a": 6, "b": 6}
    process = controller(policy("RemovePodsViolatingTopologySpreadConstraint", guards=QUICK))
    wait_holds(process)

    added_at = time.monotonic()
    cluster.add_nodes("c", zone="c")
    assert cluster.recorder.wait(4)[0].at - added_at >= 1
    assert by_node(cluster.wait_ready("web", 12)) == {"a": 4, "b": 4, "c": 4}
    assert sorted(node for _, node in victims(process)) == ["a", "a", "b", "b"]


def test_duplicates_spread_onto_a_node_as_it_becomes_usable(cluster, controller):
    cluster.add_nodes("a")
    cluster.add_nodes("b", taints=["new"])
    cluster.deploy(deployment("web", 4))
    process = controller(policy("RemoveDuplicates", guards=QUICK))
    wait_holds(process)

    cluster.taint("b")
    cluster.recorder.wait(2)
    assert by_node(cluster.wait_ready("web", 4)) == {"a": 2, "b": 2}
    assert [node for _, node in victims(process)] == ["a", "a"]


def test_an_overused_node_is_brought_to_its_target_when_an_empty_one_joins(cluster, controller):
    cluster.add_nodes("full")
    cluster.deploy(deployment("web", 6, cpu="1"))
    cluster.add_nodes("half", taints=["reserved"])  # Or the scheduler would spread a replica onto it.
    cluster.deploy(pod("anchor", "half", cpu="4"))
    low = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}
    process = controller(policy(low, guards=QUICK))
    wait_holds(process)

    cluster.add_nodes("empty")
    cluster.recorder.wait(2)
    assert by_node(cluster.wait_ready("web", 6)) == {"full": 4, "empty": 2}
    assert [node for _, node in victims(process)] == ["full", "full"]


def test_an_underused_node_is_emptied_once_another_is_in_use(cluster, controller):
    cluster.add_nodes("a", "b")
    cluster.deploy(pod("small-1", "a"), pod("small-2", "a"), pod("small-3", "b"))
    process = controller(policy({"HighNodeUtilization": {"thresholds": {"cpu": 20}}}, guards=QUICK))
    wait_holds(process)

    cluster.create(pod("big", "b", cpu="4"))
    assert process.wait_log("Evicted pod", count=2)["destination"] == "b"
    assert sorted(victims(process)) == [("small-1", "a"), ("small-2", "a")]
