"""Enforcement while our copy of the pods is behind: during a relist, and after a start from a stale cache."""

from reconciler.model.marks import EVICT
from reconciler.sandbox.objects import is_ready
from reconciler.testing.objects import pod, policy
from tests.support.controller import run_after
from tests.support.gauges import wait_holds
from tests.support.objects import kubelet
from tests.support.wait import wait_until

TAINTS = "RemovePodsViolatingNodeTaints"
EVERY_POD = {"path": "/api/v1/pods", "watch": False, "selects": False}
FEW_PODS_ARE_MANY = """
    from reconciler.kube import listing, watch
    listing._FEW, watch._CONFIRM_SECONDS = 1, 1
"""


def deploy_victims(cluster):
    cluster.add_nodes("bad", "good")
    cluster.deploy_as_scheduled(
        pod("plain", "bad"),
        pod("marked", "bad"),
        pod("web-0", "bad", owner="web"),
        pod("web-1", "good", owner="web"),
    )


def protect_two(cluster):
    """Opt one victim out, and take the other's only sibling down."""
    cluster.annotate(cluster.pod("marked"), {EVICT: "false"})
    cluster.annotate(cluster.pod("web-1"), kubelet(ready_after="never"))
    wait_until(lambda: not is_ready(cluster.pod("web-1")))


def test_a_taint_is_enforced_on_fresh_pods_during_a_relist(proxy, cluster, controller):
    deploy_victims(cluster)
    cluster.add_nodes("crowded", labels={"pool": "twins"})
    twins = (pod(f"twin-{n}", "crowded", owner="twins", nodeSelector={"pool": "twins"}) for n in range(2))
    cluster.deploy_as_scheduled(*twins)
    cluster.add_namespace("other")
    rules = policy(TAINTS, "RemoveDuplicates", evictor={"nodeFit": True}, guards={"settle": "0s"})
    running = controller(rules, kubeconfig=proxy.kubeconfig)
    wait_until(lambda: not running.metrics().value("descheduler_queue_depth"))

    with proxy.hold(**EVERY_POD) as relist:
        proxy.expire_watch()
        relist.wait()
        protect_two(cluster)
        cluster.deploy_as_scheduled(pod("new", "bad", namespace="other"))
        cluster.label("good", {"pool": "twins"})
        cluster.taint("bad", "broken")
        cluster.recorder.wait_for("plain", "new")
        running.wait_log("Holding pod", pod="web-0", heldBy="maxUnavailable")
        status, why = running.get("/readyz")
        assert (status, "listing pods again" in why) == (503, True)
        assert sorted(cluster.recorder.names) == ["new", "plain"]

    assert cluster.recorder.wait(3)[2].name.startswith("twin-")
    wait_holds(running, mark=1, maxUnavailable=1)
    assert (len(cluster.recorder.names), running.get("/readyz")[0]) == (3, 200)


def test_a_stale_cache_at_the_start_causes_no_wrong_eviction(proxy, cluster, controller):
    deploy_victims(cluster)
    cluster.taint("bad", "broken")
    proxy.freeze_cache("/api/v1/pods")
    proxy.pause_watch("pods")
    protect_two(cluster)
    cluster.add_namespace("other")
    cluster.deploy_as_scheduled(pod("unseen", "bad", namespace="other"))

    with proxy.hold(path="/api/v1/pods", query={"limit": "500"}) as pages:
        running = controller(
            policy(TAINTS), kubeconfig=proxy.kubeconfig, program=run_after(FEW_PODS_ARE_MANY)
        )
        cluster.recorder.wait_for("plain")
        pages.wait()
        wait_holds(running, mark=1, maxUnavailable=1)
        assert (cluster.recorder.names, running.get("/readyz")[0]) == (["plain"], 503)

    cluster.recorder.wait_for("unseen")
    wait_holds(running, mark=1, maxUnavailable=1)
    assert (cluster.recorder.names, running.get("/readyz")[0]) == (["plain", "unseen"], 200)
