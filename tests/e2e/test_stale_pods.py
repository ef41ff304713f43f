"""Enforcement while our copy of the pods is behind: during a relist, and after a start from a stale cache."""

from itertools import count

from reconciler.model.marks import EVICT
from reconciler.sandbox.objects import deployment, is_ready, path_of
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


def with_sibling(name, **fields):
    """A pod on the node `bad` that needs no destination, as it is not its workload's last."""
    return pod(name, "bad", **fields), pod(f"{name}-sibling", "good", owner=name, **fields)


def deploy_victims(cluster):
    cluster.add_nodes("bad", "good")
    cluster.deploy_as_scheduled(
        *with_sibling("plain"),
        *with_sibling("marked"),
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
    new, its_sibling = with_sibling("new", namespace="other")
    cluster.deploy_as_scheduled(its_sibling, pod("lone", "bad"))
    rules = policy(TAINTS, "RemoveDuplicates", guards={"settle": "0s"})
    running = controller(rules, kubeconfig=proxy.kubeconfig)
    wait_until(lambda: not running.metrics().value("descheduler_queue_depth"))

    with proxy.hold(**EVERY_POD) as relist:
        proxy.expire_watch()
        relist.wait()
        protect_two(cluster)
        cluster.deploy_as_scheduled(new)
        cluster.label("good", {"pool": "twins"})
        cluster.taint("bad", "broken")
        cluster.recorder.wait_for("plain", "new")
        running.wait_log("Holding pod", pod="web-0", heldBy="maxUnavailable")
        running.wait_log("Holding pod", pod="lone", heldBy="stalePods")
        status, why = running.get("/readyz")
        assert (status, "listing pods again" in why) == (503, True)
        assert sorted(cluster.recorder.names) == ["new", "plain"]

    assert sorted(each.name.split("-")[0] for each in cluster.recorder.wait(4)[2:]) == ["lone", "twin"]
    wait_holds(running, mark=1, maxUnavailable=1)
    assert (len(cluster.recorder.names), running.get("/readyz")[0]) == (4, 200)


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


def test_owners_that_are_being_listed_again_are_read_for_each_eviction(proxy, cluster, controller):
    cluster.add_nodes("bad")
    lost, *_ = cluster.deploy(deployment("web", 3))
    template = deployment("job", restartPolicy="Never")["spec"]["template"]
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job", "namespace": "default"}}
    cluster.create(job | {"spec": {"template": template}})
    cluster.wait_ready("job", 1)
    cluster.deploy(deployment("free", 1))
    cluster.add_nodes("good")
    cluster.add_quota(1)
    cluster.api.delete(path_of(lost))  # Only its Deployment's size shows that this pod is missing.
    wait_until(lambda: cluster.pod(lost["metadata"]["name"]) is None)
    running = controller(policy(TAINTS), kubeconfig=proxy.kubeconfig)

    with (
        proxy.hold(path="/apis/apps/v1/deployments", watch=False) as deployments,
        proxy.hold(path="/apis/batch/v1/jobs", watch=False) as jobs,
    ):
        proxy.expire_watch()
        deployments.wait()
        jobs.wait()
        cluster.api.patch(path_of(job), {"spec": {"backoffLimit": 0}})
        cluster.taint("bad", "broken")
        cluster.recorder.wait(1)
        wait_holds(running, maxUnavailable=2, jobs=1)
    assert [name.split("-")[0] for name in cluster.recorder.names] == ["free"]


def test_a_landing_that_is_seen_late_is_not_blamed_for_a_later_taint(proxy, cluster, controller):
    cluster.add_nodes("a")
    [first] = cluster.deploy(deployment("web", 1))
    cluster.add_nodes("b")
    running = controller(policy(TAINTS, guards={"lastReplica": False}), kubeconfig=proxy.kubeconfig)
    with proxy.hold(**EVERY_POD) as relist:
        proxy.expire_watch("pods")
        relist.wait()
        cluster.taint("a", "broken")
        wait_until(lambda: cluster.pod(first["metadata"]["name"]) is None)
        [second] = cluster.wait_ready("web", 1)
        cluster.add_nodes("c")
        cluster.taint("b", "broken")
        wait_until(lambda: running.logs(pod=second["metadata"]["name"]))
    cluster.recorder.wait(2)
    assert not running.logs("Backing off")


def test_events_that_have_gathered_are_read_before_an_eviction(cluster, controller):
    deploy_victims(cluster)
    slow = run_after("from reconciler.controller import batching; batching.GATHER_FOR = 600")
    running = controller(policy(TAINTS), program=slow)

    def pod_events():
        return running.metrics().value("descheduler_watch_events_total", resource="pods")

    def has_begun_to_wait():
        """An update that changes nothing starts the wait, unless an earlier change has yet to end one."""
        before = pod_events()
        cluster.annotate(cluster.pod("plain"), {"unread": str(next(numbers))})
        return pod_events() == before

    numbers = count()
    wait_until(has_begun_to_wait)
    protect_two(cluster)
    cluster.taint("bad", "broken")
    cluster.recorder.wait_for("plain")
    wait_holds(running, mark=1, maxUnavailable=1)
    assert cluster.recorder.names == ["plain"]
