"""The sandbox behaves like a cluster in the ways that other tests rely on."""

import pytest

from reconciler.kube.errors import ApiError
from reconciler.sandbox import path_of
from reconciler.sandbox.client import Client
from reconciler.sandbox.objects import deployment, is_ready
from reconciler.testing.objects import pdb, pod
from tests.support.cluster import SWEPT, Cluster
from tests.support.objects import GPU_CLAIM, job, kubelet, one_gpu_on, statefulset
from tests.support.wait import wait_until


def evict(cluster, name):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    cluster.api.create(f"/api/v1/namespaces/default/pods/{name}/eviction", body)


def status(cluster, name, phase):
    return wait_until(
        lambda: (now := cluster.pod(name)["status"])["phase"] == phase and "startTime" in now and now
    )


def test_evicted_pod_is_recorded_and_replaced_on_another_node(cluster):
    cluster.add_nodes("a")
    evicted, deleted = cluster.deploy(deployment("web", 2))
    cluster.add_nodes("b")
    cluster.taint("a", "broken")
    cluster.api.delete(path_of(deleted))
    evict(cluster, evicted["metadata"]["name"])

    assert [each.uid for each in cluster.recorder.wait()] == [evicted["metadata"]["uid"]]
    assert [each["spec"]["nodeName"] for each in cluster.wait_ready("web", 2)] == ["b", "b"]
    wait_until(lambda: cluster.pod(evicted["metadata"]["name"]) is None)


def test_budget_is_kept_up_to_date_and_enforced(cluster):
    cluster.add_nodes(1)
    cluster.deploy(statefulset("db", 2))
    budget = cluster.create(pdb("db", minAvailable=2))
    wait_until(lambda: cluster.api.get(path_of(budget))["status"]["currentHealthy"] == 2)
    with pytest.raises(ApiError, match=r"disruption budget.*HTTP 429"):
        evict(cluster, "db-0")


def test_kubelets_obey_annotations(cluster):
    cluster.add_nodes("a")
    cluster.create(
        pod("ignored", "a", annotations=kubelet(hands_off=True)),
        pod("unready", "a", annotations=kubelet(ready_after="never", restarts=7)),
        pod("stuck", "a", annotations=kubelet(waiting="ImagePullBackOff")),
        pod("failed", "a", annotations=kubelet(fail="OOMKilled", exit_code=137)),
    )
    cluster.deploy(pod("late", "a", annotations=kubelet(ready_after=0.2)))

    assert status(cluster, "unready", "Running")["containerStatuses"][0]["restartCount"] == 7
    assert not is_ready(cluster.pod("unready"))
    waiting = status(cluster, "stuck", "Pending")["containerStatuses"][0]["state"]
    assert waiting == {"waiting": {"reason": "ImagePullBackOff"}}
    assert (
        status(cluster, "failed", "Failed")["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 137
    )
    assert "startTime" not in cluster.pod("ignored")["status"]

    for name in ("stuck", "failed"):
        evict(cluster, name)
    cluster.recorder.wait_for("stuck", "failed")


def test_slow_pod_terminates_when_told(cluster):
    cluster.add_nodes("a")
    slow, _ = cluster.deploy(pod("slow", "a", annotations=kubelet(stop_after="never")), pod("quick", "a"))
    evict(cluster, "slow")
    evict(cluster, "quick")
    wait_until(lambda: cluster.pod("quick") is None)
    assert "deletionTimestamp" in cluster.pod("slow")["metadata"]
    cluster.annotate(slow, kubelet(stop_after=0.1))
    wait_until(lambda: cluster.pod("slow") is None)


def test_job_completes(cluster):
    cluster.add_nodes(1)
    created = cluster.create(job("once", annotations=kubelet(succeed=True)))
    wait_until(lambda: cluster.api.get(path_of(created))["status"].get("succeeded") == 1)


def test_a_pod_with_a_claim_template_runs_and_its_replacement_gets_the_freed_device(
    cluster, sandbox, needs_devices
):
    earlier = Cluster(sandbox)
    earlier.add_nodes("plain", "gpu")
    earlier.create(*one_gpu_on("gpu"))
    [first] = earlier.deploy(deployment("model", resourceClaims=GPU_CLAIM))
    evict(cluster, first["metadata"]["name"])
    [second] = earlier.wait_ready("model", 1)
    assert [each["spec"]["nodeName"] for each in (first, second)] == ["gpu", "gpu"]
    assert first["status"]["resourceClaimStatuses"] != second["status"]["resourceClaimStatuses"]

    earlier.reset()  # An allocated claim has a finalizer.
    assert cluster.api.list("/apis/resource.k8s.io/v1/resourceclaims") == []


def test_service_account_has_no_rights_of_its_own(cluster, sandbox):
    cluster.create(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "x", "namespace": "default"}}
    )
    client = Client(sandbox.url, sandbox.ca_file, sandbox.service_account_token("default", "x"))
    with pytest.raises(ApiError, match=r"system:serviceaccount:default:x.*HTTP 403"):
        client.list("/api/v1/pods")
    client.close()


def test_pod_security_and_quotas_are_enforced(cluster):
    cluster.add_namespace("strict", {"pod-security.kubernetes.io/enforce": "restricted"})
    with pytest.raises(ApiError, match="violates PodSecurity"):
        cluster.create(pod("loose", namespace="strict"))

    cluster.add_quota(pods=0)

    def refusal():
        try:
            cluster.api.create("/api/v1/namespaces/default/pods", pod("extra"), dryRun="All")
        except ApiError as error:
            return str(error)

    wait_until(lambda: "exceeded quota" in (refusal() or ""))


def test_reset_leaves_nothing_behind(cluster, sandbox):
    earlier = Cluster(sandbox)
    earlier.add_nodes(2)
    earlier.add_namespace("marked", {"team": "red"}, {"note": "x"})
    earlier.deploy(deployment("web", 5, namespace="marked"))
    earlier.create(job("batch"), deployment("starting", 20), pdb("web", minAvailable=1))
    earlier.reset()

    cluster.add_nodes("a")
    cluster.deploy(deployment("sentinel"))
    assert [each["metadata"]["labels"]["app"] for each in cluster.pods()] == ["sentinel"]
    assert [len(cluster.api.list(path)) for path in SWEPT[:7]] == [1, 0, 0, 0, 0, 1, 0]
    metadata = cluster.api.get("/api/v1/namespaces/marked")["metadata"]
    assert "team" not in metadata["labels"] and "annotations" not in metadata
