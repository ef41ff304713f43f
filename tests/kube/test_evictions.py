import pytest

from reconciler.kube.evictions import evict
from reconciler.sandbox import path_of
from reconciler.testing import objects
from tests.support.wait import wait_until


@pytest.fixture
def pod(cluster):
    cluster.add_nodes("a")
    return cluster.deploy(objects.pod("web", "a", labels={"app": "web"}))[0]


@pytest.fixture
def send(loop, client, pod):
    def send(**changes):
        options = {
            "namespace": "default",
            "name": "web",
            "uid": pod["metadata"]["uid"],
            "grace_seconds": None,
        }
        return loop.call(evict, client, reason="triggered by p/s: ", **options | changes)

    return send


def test_only_the_pod_with_that_uid_is_evicted(cluster, proxy, send, pod):
    assert send(uid="another").kind == "gone"
    assert send(name="absent").kind == "gone"
    assert cluster.pods("web")
    assert proxy.requests[-1].body["deleteOptions"] == {"preconditions": {"uid": pod["metadata"]["uid"]}}

    assert send(grace_seconds=0).kind == "accepted"
    assert cluster.pod("web") is None
    body = proxy.requests[-1].body
    assert body["deleteOptions"]["gracePeriodSeconds"] == 0
    annotations = {"requested-by": "sigs.k8s.io/descheduler", "reason": "triggered by p/s: "}
    assert body["metadata"]["annotations"] == annotations


def test_a_budget_is_told_from_throttling(cluster, proxy, send):
    budget = cluster.create(objects.pdb("web", minAvailable=1))
    wait_until(lambda: cluster.api.get(path_of(budget))["status"].get("observedGeneration"))
    assert send().kind == "budget"
    cluster.create(objects.pdb("web", name="second", minAvailable=0))
    reply = send()
    assert reply.kind == "budget"
    assert "more than one" in reply.message
    proxy.throttle(3)
    reply = send()
    assert (reply.kind, reply.retry_after) == ("throttled", 3)


def test_other_answers_say_whether_the_pod_may_be_gone(cluster, proxy, send):
    for code, message, kind in [
        (429, 'admission webhook denied the request: Eviction triggered evacuation of VMI "a"', "evacuating"),
        (403, 'poddisruptionbudget.policy "web" is forbidden: pdb disruption budget is negative', "budget"),
        (403, 'pods "web" is forbidden: User "a" cannot create resource "pods/eviction"', "refused"),
        (409, 'Operation cannot be fulfilled on poddisruptionbudgets.policy "web"', "throttled"),
        (404, "a gateway knows no such route", "refused"),
        (503, "unavailable", "unknown"),
    ]:
        proxy.fail(code, message=message)
        assert send().kind == kind, message
    proxy.lose_reply(resource="eviction")
    assert send().kind == "unknown"
    cluster.recorder.wait_for("web")
    proxy.down()
    assert send().kind == "refused"
