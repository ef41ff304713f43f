"""EvictionsInBackground. The proxy answers as KubeVirt's webhook does when it starts a migration."""

import pytest

from reconciler.sandbox import path_of
from reconciler.testing.objects import pod, policy
from tests.support.gauges import EVICTED, wait_holds, wait_metric
from tests.support.objects import kubelet
from tests.support.proxy import Proxy
from tests.support.wait import wait_until

TAINTS = "RemovePodsViolatingNodeTaints"
GATE = "--feature-gates=EvictionsInBackground=true"
BEGUN = "Evicting in the background"
REQUEST_ONLY = {"descheduler.alpha.kubernetes.io/request-evict-only": ""}
IN_PROGRESS = "descheduler.alpha.kubernetes.io/eviction-in-progress"


@pytest.fixture
def proxy(cluster):
    cluster.add_nodes("a", taints=["repair"])
    cluster.add_nodes("b")
    with Proxy(cluster.sandbox) as proxy:
        yield proxy


def machine(cluster, proxy, name):
    message = f'admission webhook "vm" denied the request: Eviction triggered evacuation of VMI "{name}"'
    proxy.fail(429, times=None, message=message, path=f"/api/v1/namespaces/default/pods/{name}/eviction")
    return cluster.deploy(pod(name, "a", annotations=REQUEST_ONLY))[0]


def asked(proxy):
    return [request.body["metadata"]["name"] for request in proxy.seen(resource="eviction")]


def test_a_migration_is_asked_for_once_counts_against_the_limit_and_succeeds_when_the_pod_goes(
    cluster, controller, proxy
):
    vm = machine(cluster, proxy, "vm")
    cluster.deploy(pod("already-moving", "a", annotations=REQUEST_ONLY | {IN_PROGRESS: ""}))
    process = controller(policy(TAINTS, maxNoOfPodsToEvictTotal=2), GATE, kubeconfig=proxy.kubeconfig)
    process.wait_log(BEGUN, pod="vm")
    cluster.annotate(vm, {IN_PROGRESS: ""})
    cluster.create(pod("plain", "a"))
    wait_holds(process, maxNoOfPodsToEvictTotal=1)
    assert not process.logs("Evicted pod")

    cluster.api.delete(path_of(vm))
    process.wait_log("Evicted pod", pod="vm")
    metrics = process.metrics()
    assert [metrics.value(EVICTED, result=each) for each in ("background", "success", "error")] == [1, 1, 0]

    process.write_policy(policy(TAINTS))
    process.wait_log("Evicted pod", pod="plain")
    assert asked(proxy) == ["vm", "plain"]
    assert [each["regarding"]["name"] for each in wait_until(lambda: cluster.events(TAINTS))] == ["plain"]


def test_a_migration_that_is_called_off_is_asked_for_again_and_one_that_fails_is_an_error(
    cluster, controller, proxy
):
    vm = machine(cluster, proxy, "vm")
    process = controller(policy(TAINTS), GATE, kubeconfig=proxy.kubeconfig)
    process.wait_log(BEGUN)
    cluster.annotate(vm, {IN_PROGRESS: ""})
    cluster.annotate(vm, {IN_PROGRESS: None})
    process.wait_log(BEGUN, count=2)

    cluster.annotate(vm, kubelet(fail="Error"))
    assert "failed during" in process.wait_log("Eviction failed")["error"]
    wait_metric(process, EVICTED, 1, result="error")
    assert not process.logs("Evicted pod")


@pytest.mark.parametrize("flags", [["--once"], []])
def test_without_the_gate_a_migration_still_uses_the_limit_and_is_asked_for_once(
    cluster, controller, proxy, flags
):
    for index in range(5):
        machine(cluster, proxy, f"vm-{index}")
    process = controller(policy(TAINTS, maxNoOfPodsToEvictTotal=1), *flags, kubeconfig=proxy.kubeconfig)
    process.wait_log(BEGUN, pod="vm-0")
    process.wait_log("Holding pod", heldBy="maxNoOfPodsToEvictTotal", count=4)
    assert (process.wait() if flags else process.stop()) == 0
    assert asked(proxy) == ["vm-0"]
