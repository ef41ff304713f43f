"""Each guard on the real scheduler: what it holds, and that what lifts it wakes the pod."""

import time
from collections import Counter

from reconciler.kube.errors import ApiError
from reconciler.sandbox import path_of
from reconciler.sandbox.objects import HOSTNAME, deployment, is_ready
from reconciler.testing.objects import pod, policy, spread
from tests.support.objects import kubelet
from tests.support.wait import wait_until

TAINTS = "RemovePodsViolatingNodeTaints"
DUPLICATES = "RemoveDuplicates"
SPREAD = "RemovePodsViolatingTopologySpreadConstraint"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def wait_held(process, guard, count):
    def held():
        return process.metrics().value("descheduler_held_pods", guard=guard) == count

    wait_until(held, f"{count} pods held by {guard}", timeout=60, interval=0.1)


def evict_sentinel(cluster):
    """Evictions are sent in order, so what was decided before this one has been seen by its end."""
    cluster.add_nodes("sentinel", taints=["sentinel"], cpu="100m", memory="64Mi")
    cluster.create(pod("sentinel", "sentinel", annotations=kubelet(ready_after="never")))
    return [each for each in cluster.recorder.wait_for("sentinel") if each.name != "sentinel"]


def apps(evictions):
    return Counter(each.labels.get("app") for each in evictions)


def test_big_pod_stays_until_a_node_can_take_it_within_its_target(cluster, controller):
    cluster.add_nodes(4, memory="6Gi")
    [big] = cluster.deploy(deployment("big", memory="4Gi"))
    utilization = {"thresholds": {"memory": 20}, "targetThresholds": {"memory": 50}}
    process = controller(policy({"LowNodeUtilization": utilization}, TAINTS, guards={"settle": "1s"}))

    hold = process.wait_log("Holding pod", pod=big["metadata"]["name"], heldBy="placement")
    assert "0/4 nodes" in hold["why"]
    assert evict_sentinel(cluster) == []

    cluster.add_nodes("large", memory="64Gi")
    assert process.wait_log("Evicted pod", pod=big["metadata"]["name"])["destination"] == "large"


def test_returning_pod_is_evicted_once_also_across_a_restart(cluster, controller):
    cluster.add_nodes("a", "b")
    cluster.deploy(deployment("pinned", nodeSelector={HOSTNAME: "a"}))
    soft_taints = policy({TAINTS: {"includePreferNoSchedule": True}})
    first = controller(soft_taints)

    cluster.taint("a", "broken:PreferNoSchedule")
    before = first.wait_log("Holding pod", heldBy="backoff")
    assert "returned to a" in before["why"]
    assert first.stop() == 0

    after = controller(soft_taints).wait_log("Holding pod", heldBy="backoff")
    assert (after["pod"], after["why"]) == (before["pod"], before["why"])
    assert apps(evict_sentinel(cluster)) == {"pinned": 1}


def test_taint_on_every_node_leaves_six_of_eight_running(cluster, controller):
    nodes, names = cluster.add_nodes(4), ("web", "api", "db")
    cluster.deploy(*(deployment(name, 8) for name in names))
    for node in nodes:
        cluster.taint(node, "mistake")
    process = controller(policy(TAINTS))

    wait_held(process, "maxUnavailable", 18)
    assert apps(evict_sentinel(cluster)) == dict.fromkeys(names, 2)
    assert [sum(map(is_ready, cluster.pods(name))) for name in names] == [6, 6, 6]


def test_tainted_node_drains_as_replacements_turn_ready(cluster, controller):
    def make_ready(each):
        cluster.annotate(each, kubelet(ready_after=0))

    def starting(count):
        def found():
            pods = [each for each in cluster.pods("web") if not is_ready(each)]
            return len(pods) == count and pods

        return wait_until(found, f"{count} starting pods")

    cluster.add_nodes("a")
    cluster.create(deployment("web", 8, annotations=kubelet(ready_after="never")))
    for each in starting(8):
        make_ready(each)
    cluster.wait_ready("web", 8)
    cluster.add_nodes("b", "c")
    process = controller(policy(TAINTS))

    cluster.taint("a", "broken")
    for gone in range(2, 8):
        wait_held(process, "maxUnavailable", 8 - gone)
        assert len(cluster.recorder.wait(gone)) == gone
        make_ready(starting(2)[0])

    assert [each.node for each in cluster.recorder.wait(8)] == ["a"] * 8
    assert process.logs("Backing off") == []


def test_workload_under_a_quota_loses_only_its_share_also_across_a_restart(cluster, controller):
    def quota_bites():
        try:
            cluster.api.create("/api/v1/namespaces/default/pods", pod("trial"), dryRun="All")
        except ApiError as error:
            return "exceeded quota" in str(error)

    cluster.add_nodes("a")
    cluster.deploy(deployment("web", 8))
    cluster.add_nodes("b")
    metadata = {"name": "tight", "namespace": "default"}
    spec = {"hard": {"pods": "0"}}
    cluster.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec})
    wait_until(quota_bites, interval=0.1)
    cluster.taint("a", "broken")

    for _ in range(2):
        process = controller(policy(TAINTS))
        wait_held(process, "maxUnavailable", 6)
        wait_until(lambda: len(cluster.pods("web")) <= 6)
        assert len(cluster.pods("web")) == 6
        assert process.stop() == 0
    assert len(cluster.recorder.wait(2)) == 2
    assert "2 of its workload's 8 pods" in process.logs("Holding pod")[0]["why"]


def test_six_seconds_of_pressure_cordon_or_unreadiness_evict_nothing(cluster, controller):
    blips = {"pressed": "memory-pressure", "cordoned": "unschedulable", "unready": "not-ready"}
    cluster.add_nodes(*blips, "calm", "quiet")
    cluster.deploy(*(pod(f"on-{node}", node) for node in blips))
    cluster.deploy(deployment("web", 10, topologySpreadConstraints=[spread("web", HOSTNAME)]))
    process = controller(policy(TAINTS, DUPLICATES, SPREAD))

    def blip(on):
        # The sandbox has no node controller to add the taints.
        cluster.api.patch("/api/v1/nodes/cordoned", {"spec": {"unschedulable": on}})
        cluster.set_ready("unready", not on)
        for node, key in blips.items():
            taints = [f"node.kubernetes.io/{key}"] if on else []
            cluster.taint(node, *taints)

    blip(True)
    for node in ("pressed", "cordoned"):
        process.wait_log("Holding pod", pod=f"on-{node}", heldBy="passingTaints")
    time.sleep(6)  # The length of the blip.
    blip(False)

    wait_held(process, "passingTaints", 0)
    assert evict_sentinel(cluster) == []


def test_strategies_that_undo_each_other_come_to_rest(cluster, controller):
    on_a = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["a"]}]}
    affinity = {"nodeAffinity": {PREFERRED: [{"weight": 100, "preference": on_a}]}}
    cluster.add_nodes("b")
    cluster.deploy(deployment("torn", 4, affinity=affinity))
    cluster.add_nodes("a")
    gather = {"RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [PREFERRED]}}
    process = controller(policy(gather, DUPLICATES, TAINTS, guards={"settle": False, "placement": False}))

    process.wait_log("Backing off")
    process.wait_log("Holding pod", heldBy="backoff")
    cluster.wait_ready("torn", 4)

    # Three moves make the duplicates unwelcome on a. A fourth may be under way by then.
    assert 1 <= len(evict_sentinel(cluster)) <= 4
    assert process.metrics().value("descheduler_held_pods", guard="backoff") > 0


def test_rolling_update_triggers_no_balancing(cluster, controller):
    rolling = deployment("rolling", 12)
    rolling["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    cluster.add_nodes("a")
    cluster.deploy(rolling, deployment("still", 3))
    process = controller(policy(DUPLICATES, TAINTS, guards={"settle": "6s"}))

    # The old pods stay piled on one node for most of a rollout that takes twice as long as `settle`.
    cluster.add_nodes("b", "c")
    evenly = spread("rolling", HOSTNAME) | {"matchLabelKeys": ["pod-template-hash"]}
    slowly = kubelet(ready_after=1)
    template = {"metadata": {"annotations": slowly}, "spec": {"topologySpreadConstraints": [evenly]}}
    cluster.api.patch(path_of(rolling), {"spec": {"template": template}})

    def rolled_out():
        return all("topologySpreadConstraints" in each["spec"] for each in cluster.pods("rolling"))

    wait_until(rolled_out, timeout=120, interval=0.3)
    process.wait_log("Evicted pod", strategy=DUPLICATES)
    assert apps(evict_sentinel(cluster)).keys() == {"still"}
    assert any(line["pod"].startswith("rolling") for line in process.logs("Holding pod", heldBy="settle"))


def test_lasting_hold_has_one_event_and_shows_in_the_metric(cluster, controller):
    def held_events():
        return {event["regarding"]["name"] for event in cluster.events("EvictionHeld")}

    cluster.add_nodes("a", "b", "c")
    first, _ = cluster.deploy(pod("first", "a"), pod("second", "b"))
    process = controller(policy(TAINTS))
    cluster.taint("a", "node.kubernetes.io/disk-pressure")
    wait_until(lambda: "first" in held_events(), interval=0.2)

    # Each of these has the pod reviewed again. The second pod's Event comes after any repeat would have.
    for n in range(3):
        before = process.metrics().value("descheduler_reviews_total")
        cluster.label(first, {"round": str(n)})
        wait_until(lambda before=before: process.metrics().value("descheduler_reviews_total") > before)
    cluster.taint("b", "node.kubernetes.io/disk-pressure")
    wait_until(lambda: "second" in held_events(), interval=0.2)

    [event] = [each for each in cluster.events("EvictionHeld") if each["regarding"]["name"] == "first"]
    assert "Held by passingTaints" in event["note"] and "series" not in event
    assert len(process.logs("Holding pod", pod="first")) == 1
    wait_held(process, "passingTaints", 2)
    cluster.taint("a")
    wait_held(process, "passingTaints", 1)
