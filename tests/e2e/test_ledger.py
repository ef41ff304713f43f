"""The ledger on a real API server. Its format and bounds are tested in tests/guards/test_ledger_format.py."""

import json
import signal
import time

from reconciler.sandbox.objects import HOSTNAME, deployment
from reconciler.testing.objects import pod, policy
from tests.support.cluster import ignoring
from tests.support.proxy import Proxy
from tests.support.wait import wait_until

TAINTS = "RemovePodsViolatingNodeTaints"
LIMIT = "maxNoOfPodsToEvictTotal"
LEDGER = "/api/v1/namespaces/kube-system/configmaps/descheduler-ledger"


def stored(cluster):
    with ignoring(404):
        return cluster.api.get(LEDGER)


def entries(cluster, key):
    ledger = stored(cluster)
    return json.loads(ledger["data"]["ledger.json"])[key] if ledger else []


def plant(cluster, text):
    metadata = {"name": "descheduler-ledger", "namespace": "kube-system"}
    data = {"ledger.json": text}
    return cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})


def victims(cluster, count):
    cluster.add_nodes("a", taints=["broken"])
    cluster.add_nodes("b")
    return cluster.deploy(*(pod(f"victim-{index}", "a") for index in range(count)))


def kill(process):
    process.signal(signal.SIGKILL)
    process.wait()


def test_limit_survives_a_restart_and_ends_on_time(cluster, controller):
    victims(cluster, 3)
    began = time.monotonic()
    first = controller(policy(TAINTS, **{LIMIT: 2}))
    cluster.recorder.wait(2)
    assert first.stop() == 0

    second = controller(policy(TAINTS, **{LIMIT: 2}))
    second.wait_log("Holding pod", pod="victim-2", heldBy=LIMIT)
    assert second.stop() == 0
    assert len(cluster.pods()) == 1

    controller(policy(TAINTS, **{LIMIT: 2}), "--descheduling-interval=4s")
    assert cluster.recorder.wait(3)[2].at >= began + 4


def test_use_is_written_before_the_request_so_a_kill_forgets_nothing(cluster, controller):
    victims(cluster, 2)
    rules = policy(TAINTS, **{LIMIT: 1})
    with Proxy(cluster.sandbox) as proxy:
        requests = proxy.hold(resource="eviction")
        with proxy.fail(503, times=None, resource="configmaps", method="POST"):
            process = controller(rules, kubeconfig=proxy.kubeconfig)
            assert (
                "ledger could not be written" in process.wait_log("Holding pod", heldBy="unconfirmed")["why"]
            )
            assert requests.hits == 0
        requests.wait()
        [charge] = entries(cluster, "charges")
        [request] = proxy.seen(resource="eviction")
        assert (charge["uid"], charge["at"]) == (request.body["deleteOptions"]["preconditions"]["uid"], None)
        kill(process)

    # As if the request had arrived, with nobody left to hear the reply.
    with ignoring(404):
        cluster.api.delete(request.path.removesuffix("/eviction"), {"gracePeriodSeconds": 0})
    controller(rules).wait_log("Holding pod", heldBy=LIMIT)
    assert len(cluster.pods()) == 1


def test_backoff_survives_a_kill(cluster, controller):
    cluster.add_nodes("a", "b")
    cluster.deploy(deployment("pinned", nodeSelector={HOSTNAME: "a"}))
    cluster.taint("a", "broken:PreferNoSchedule")
    soft_taints = policy({TAINTS: {"includePreferNoSchedule": True}})
    first = controller(soft_taints)
    before = first.wait_log("Holding pod", heldBy="backoff")
    wait_until(lambda: entries(cluster, "backoffs"))
    kill(first)

    after = controller(soft_taints).wait_log("Holding pod", heldBy="backoff")
    assert (after["pod"], after["why"]) == (before["pod"], before["why"])
    assert len(cluster.recorder.names) == 1


def test_format_1_still_holds_the_limit_and_is_written_back_as_format_2(cluster, controller):
    victims(cluster, 2)
    charge = ["earlier", "a", "default", "default/ConsolidateNodes", False, time.time()]
    buckets = {"rate": [0, 0], "teamRate": [0, 0], "forgottenUntil": 0}
    plant(cluster, json.dumps({"version": 1, "charges": [charge], "backoffs": [5], "moves": [], **buckets}))
    process = controller(policy(TAINTS, **{LIMIT: 2}))

    assert "backoffs.0" in process.wait_log("Ignoring part of the ledger", level="warning")["why"]
    process.wait_log("Evicted pod", pod="victim-0")
    process.wait_log("Holding pod", pod="victim-1", heldBy=LIMIT)
    assert (entries(cluster, "version"), entries(cluster, "charges")[1]["uid"]) == (2, "earlier")


def test_unreadable_ledger_gives_a_warning_and_is_replaced(cluster, controller):
    [victim] = victims(cluster, 1)
    plant(cluster, '{"version": 1, "char')
    process = controller(policy(TAINTS, **{LIMIT: 1}))

    warning = process.wait_log("Ignoring the ledger", level="warning")
    assert "not JSON" in warning["why"]
    cluster.recorder.wait(1)
    assert [charge["uid"] for charge in entries(cluster, "charges")] == [victim["metadata"]["uid"]]
    assert process.stop() == 0


def test_missing_ledger_gives_a_warning_and_is_made_again(cluster, controller):
    victims(cluster, 1)
    process = controller(policy(TAINTS, **{LIMIT: 2}))
    process.wait_log("Evicted pod")
    wait_until(lambda: entries(cluster, "charges")[0]["at"], "the time of the first eviction")

    cluster.api.delete(LEDGER)
    cluster.create(pod("late", "a"))
    cluster.recorder.wait_for("late")
    assert len(entries(cluster, "charges")) == 2
    assert process.stop() == 0
    assert process.logs("There is no ledger yet", level="warning")


def test_dry_run_never_writes_it(cluster, controller):
    victims(cluster, 2)
    with Proxy(cluster.sandbox) as proxy:
        process = controller(policy(TAINTS, **{LIMIT: 1}), "--dry-run", kubeconfig=proxy.kubeconfig)
        process.wait_log("Would evict pod")
        process.wait_log("Holding pod", heldBy=LIMIT)
        assert process.stop() == 0
        assert {request.method for request in proxy.seen()} == {"GET"}
    assert stored(cluster) is None
