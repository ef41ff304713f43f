"""Taints and node affinity, from the watch event to the eviction."""

from reconciler.sandbox.objects import deployment, node_affinity
from reconciler.testing.objects import pdb, pod, policy
from tests.support.gauges import EVICTED, wait_holds, wait_metric
from tests.support.proxy import Proxy
from tests.support.wait import wait_until

TAINTS = "RemovePodsViolatingNodeTaints"
AFFINITY = "RemovePodsViolatingNodeAffinity"
REQUIRED = {AFFINITY: {"nodeAffinityType": ["requiredDuringSchedulingIgnoredDuringExecution"]}}


def test_a_taint_and_a_label_each_evict_with_a_log_line_an_event_and_a_count(cluster, controller):
    cluster.add_nodes("a")
    [web] = cluster.deploy(deployment("web"))
    cluster.add_nodes("b", labels={"disk": "ssd"})
    [db] = cluster.deploy(deployment("db", affinity=node_affinity("disk", "ssd")))
    cluster.add_nodes("c", labels={"disk": "ssd"})
    cluster.deploy(
        pod("tolerant", "a", tolerations=[{"key": "repair", "operator": "Exists"}]),
        pod("bare", "a", owner=None),
        pod("marked", "a", annotations={"descheduler.alpha.kubernetes.io/evict": "false"}),
    )
    process = controller(policy(TAINTS, REQUIRED))
    wait_holds(process)

    cluster.taint("a", "repair")
    cluster.recorder.wait(1)
    cluster.label("b", {"disk": "hdd"})
    assert [each.uid for each in cluster.recorder.wait(2)] == [web["metadata"]["uid"], db["metadata"]["uid"]]

    for victim, strategy, node, cause in ((web, TAINTS, "a", "repair"), (db, AFFINITY, "b", "affinity")):
        line = process.wait_log("Evicted pod", pod=victim["metadata"]["name"])
        who = {"namespace": "default", "node": node, "profile": "default", "strategy": strategy, "id": ""}
        assert who.items() <= line.items()
        assert cause in line["reason"]
        assert line["destination"] not in ("", node)
        assert line["reactionMs"] > 0
        [event] = wait_until(lambda strategy=strategy: cluster.events(strategy))
        assert (event["type"], event["action"]) == ("Normal", "Descheduled")
        assert event["note"] == f"pod eviction from {node} node by sigs.k8s.io/descheduler: {line['reason']}"
        assert event["reportingController"] == "sigs.k8s.io.descheduler"
        assert event["regarding"]["uid"] == victim["metadata"]["uid"]
        metrics = process.metrics()
        assert metrics.value(EVICTED, result="success", **who) == 1
        assert metrics.value("descheduler_reaction_seconds_count", strategy=strategy) == 1
    taint, label = (line["trigger"] for line in process.logs("Evicted pod"))
    assert "taint" in taint
    assert "label" in label
    assert cluster.wait_ready("db", 1)[0]["spec"]["nodeName"] == "c"
    wait_holds(process, mark=1, protection=1)
    assert len(cluster.recorder.names) == 2


def test_heartbeats_review_nothing_and_a_taint_reviews_only_its_node(cluster, controller):
    nodes = cluster.add_nodes(10)
    cluster.deploy(*(pod(f"on-{node}", node, tolerations=[{"operator": "Exists"}]) for node in nodes))
    restarts = {"RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 5}}
    process = controller(policy(TAINTS, restarts, {"PodLifeTime": {"maxPodLifeTimeSeconds": 3600}}))
    wait_metric(process, "descheduler_reviews_total", 10)  # Only the lifetime has anything to look at.
    events = process.metrics().value("descheduler_watch_events_total")

    for beat in range(50):
        node, at = nodes[beat % 10], f"2030-01-01T00:00:{beat:02}Z"
        alive = {"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": at}]}}
        cluster.api.patch(f"/api/v1/nodes/{node}/status", alive, "strategic")
        cluster.api.patch(f"/api/v1/namespaces/default/pods/on-{node}/status", {"status": {"message": at}})
    wait_until(lambda: process.metrics().value("descheduler_watch_events_total") >= events + 100)
    cluster.taint("node-3", "repair")

    wait_metric(process, "descheduler_reviews_total", 1, strategy=TAINTS)
    wait_holds(process)
    assert process.metrics().value("descheduler_reviews_total") == 11


def test_a_pod_is_held_for_its_budget_without_a_request_and_goes_when_it_reopens(cluster, controller):
    cluster.add_nodes("a")
    cluster.deploy(deployment("web", 2))
    cluster.add_nodes("b")
    budget = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web"
    cluster.create(pdb("web", minAvailable=2))
    wait_until(lambda: cluster.api.get(budget)["status"]["currentHealthy"] == 2)
    with Proxy(cluster.sandbox) as proxy:
        process = controller(policy(TAINTS), kubeconfig=proxy.kubeconfig)
        cluster.taint("a", "repair")
        assert "web" in process.wait_log("Holding pod", count=2, heldBy="pdb")["why"]
        wait_holds(process, pdb=2)
        assert proxy.seen(resource="eviction") == []

        cluster.api.patch(budget, {"spec": {"minAvailable": 1}})
        process.wait_log("Evicted pod", count=2)
        # The second waited for the first one's replacement, so the server never had to refuse.
        assert [request.status for request in proxy.seen(resource="eviction")] == [201, 201]
    assert {each["spec"]["nodeName"] for each in cluster.wait_ready("web", 2)} == {"b"}


def test_no_window_holds_more_than_the_total_limit_and_the_rest_follow_unprompted(cluster, controller):
    nodes = cluster.add_nodes(3)
    cluster.deploy(*(pod(f"pod-{index}", nodes[index % 2]) for index in range(8)))
    limited = policy(TAINTS, maxNoOfPodsToEvictTotal=3, evictionFailureEventNotification=True)
    with Proxy(cluster.sandbox) as proxy:
        process = controller(limited, "--descheduling-interval=2s", kubeconfig=proxy.kubeconfig)
        cluster.taint("node-0", "repair")
        cluster.taint("node-1", "repair")
        process.wait_log("Evicted pod", count=8)
        times = [request.at for request in proxy.seen(resource="eviction")]
        assert len(times) == 8
        assert min(fourth - first for first, fourth in zip(times, times[3:], strict=False)) >= 2

        assert process.logs("Holding pod", heldBy="maxNoOfPodsToEvictTotal")
        result = "maximum number of evicted pods per a descheduling cycle reached"
        assert process.metrics().value(EVICTED, result=result) >= 1
        failures = wait_until(lambda: cluster.events("EvictionFailed"))
        assert failures[0]["note"].endswith("failed: total eviction limit exceeded (3)")


def test_a_pod_that_cannot_be_understood_is_reported_and_kept_and_stops_nothing(cluster, controller):
    def vast(name):
        return pod(name, "a", memory="1e300")  # The API server takes it; no node could.

    cluster.add_nodes("a", "b")
    cluster.deploy(vast("early"), pod("plain", "a"))
    low = {"LowNodeUtilization": {"thresholds": {"memory": 20}, "targetThresholds": {"memory": 50}}}
    process = controller(policy(TAINTS, "RemoveDuplicates", low, guards={"settle": False}))
    cluster.deploy(vast("late"))
    for name in ("early", "late"):
        assert "not a quantity" in process.wait_log("Cannot understand object", name=name)["error"]

    cluster.taint("a", "repair")
    cluster.recorder.wait_for("plain")
    wait_holds(process, unreadable=2)
    assert cluster.recorder.names == ["plain"]
    assert len(process.logs("Cannot understand object")) == 2
