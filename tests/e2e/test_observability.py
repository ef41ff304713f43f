"""What an operator sees of a running controller: probes, metrics, logs, Events and traces."""

import re
from pathlib import Path

from reconciler.testing.objects import pdb, pod
from tests.server.test_tracing import collector, strings
from tests.support.controller import run_after
from tests.support.installed import shipped_token
from tests.support.scene import TAINTS, Scene
from tests.support.wait import wait_until

STRATEGY = "RemovePodsViolatingNodeTaints"
OPERATING = Path(__file__).parents[2] / "docs/operating.md"
IMPATIENT = "import reconciler.controller.controller as module; module.STUCK_AFTER = 2"


def test_probes_during_a_long_first_list_and_a_stuck_loop(proxy, controller):
    first_list, ledger = proxy.hold(resource="pods"), proxy.hold(resource="configmaps")
    running = controller(TAINTS, kubeconfig=proxy.kubeconfig, program=run_after(IMPATIENT), wait=False)
    first_list.wait()
    # Six beats of 0.5 s: the list has outlasted the time after which a loop counts as stuck.
    wait_until(lambda: running.metrics().value("descheduler_event_loop_lag_seconds_count") > 5, interval=0.3)
    assert running.get("/healthz") == (200, "ok")
    assert running.get("/readyz") == (503, "loading pods")
    assert running.metrics().value("descheduler_synced") == 0

    first_list.lift()
    ledger.wait()  # The decision loop itself waits for this answer.
    wait_until(lambda: running.get("/healthz") == (503, "the decision loop is stuck"), interval=0.1)
    assert [running.get(path)[0] for path in ("/livez", "/healthz/Descheduler", "/readyz")] == [503, 503, 200]

    ledger.lift()
    wait_until(lambda: running.get("/healthz") == (200, "ok"), interval=0.1)
    assert running.metrics().value("descheduler_synced") == 1


def test_decisions_show_in_metrics_logs_events_and_traces(proxy, cluster, controller):
    scene = Scene(cluster, "victim")
    cluster.deploy(pod("covered", "victim", labels={"app": "covered"}))
    cluster.create(pdb("covered", minAvailable=1))
    with collector() as (endpoint, batches):
        flags = (f"--otel-collector-endpoint={endpoint}", "--otel-service-name=mover")
        running = controller(TAINTS, *flags, kubeconfig=proxy.kubeconfig)
        running.wait_log("Became leader")
        scene.condemn("victim")
        scene.audit(running)
        running.wait_log("Holding pod")
        # A second review of the same hold is no new decision.
        reviews = running.metrics().value("descheduler_reviews_total")
        cluster.taint("victim", "broken", "worse")
        wait_until(lambda: running.metrics().value("descheduler_reviews_total") > reviews)
        proxy.expire_watch("namespaces")
        running.write_policy("profiles: 7")
        running.wait_log("Policy refused")
        running.wait_log("Watch resumed")
        metrics = running.metrics()
        assert running.stop() == 0

    who = {"strategy": STRATEGY, "profile": "default"}
    evicted = {**who, "result": "success", "namespace": "default", "node": "victim"}
    for name, labels, expected in (
        ("pods_evicted_total", evicted, 1),
        ("pods_evicted", evicted, 1),
        ("reaction_seconds_count", {"strategy": STRATEGY}, 1),
        ("held_pods", {}, 1),
        ("queue_depth", {}, 0),
        ("leader", {}, 1),
        ("policy_errors", {"source": "file"}, 1),
        ("cached_objects", {"kind": "Pod"}, 3),
        ("watch_restarts_total", {"resource": "namespaces", "reason": "expired"}, 1),
    ):
        assert [each.value for each in metrics.series(f"descheduler_{name}", **labels)] == [expected], name
    documented = re.findall(r"^\| `(descheduler_\w+)` \|(.*?)\| (\w+) ", OPERATING.read_text(), re.M)
    served = re.findall(r"^# TYPE (descheduler_\w+)", metrics.text, re.M)
    assert {name for name, *_ in documented} == set(served)
    for name, labels, kind in documented:
        if name in ("descheduler_removed_devices_total", "descheduler_removed_hourly_price_total"):
            continue  # These have no series until a node has been emptied.
        sample, *_ = metrics.series(f"{name}_count" if kind == "histogram" else name)
        assert set(sample.labels) == set(re.findall(r"`(\w+)`", labels)), name

    [eviction], [hold] = running.logs(pod="victim"), running.logs(pod="covered")
    assert (eviction["msg"], eviction["strategy"], eviction["node"]) == ("Evicted pod", STRATEGY, "victim")
    assert "taint" in eviction["trigger"] and "broken" in eviction["reason"] and eviction["reactionMs"] > 0
    assert hold["trigger"] == eviction["trigger"]
    assert metrics.value("descheduler_held_pods", guard=hold["heldBy"]) == 1
    assert len(running.logs()) == len(running.output.splitlines()), "every line is JSON"

    [event] = cluster.events(STRATEGY)
    assert (event["regarding"]["name"], event["action"]) == ("victim", "Descheduled")
    assert event["note"] == f"pod eviction from victim node by sigs.k8s.io/descheduler: {eviction['reason']}"

    assert {strings(batch.resource.attributes)["service.name"] for batch in batches} == {"mover"}
    spans = [span for batch in batches for scope in batch.scope_spans for span in scope.spans]
    [traced] = [strings(span.attributes) for span in spans if span.name == "eviction"]
    assert (traced["pod"], traced["trigger"]) == ("victim", eviction["trigger"])
    assert sum(span.name == "review" for span in spans) >= metrics.value("descheduler_reviews_total")


def test_text_logs_hold_no_credential_at_the_highest_verbosity(proxy, cluster, controller):
    scene, token = Scene(cluster, "victim"), shipped_token(cluster.sandbox)
    running = controller(TAINTS, "--v=10", "--logging-format=text", kubeconfig=proxy.kubeconfig, wait=False)
    # Some gateways quote the header that they reject.
    proxy.fail(401, times=2, resource="eviction", message=f"bad Authorization: Bearer {token}")
    scene.condemn("victim")
    wait_until(lambda: "Evicted pod" in running.output, timeout=60)
    metrics = running.metrics().text
    assert running.stop() == 0

    [line] = [line for line in running.output.splitlines() if "Evicted pod" in line]
    assert re.search(r"^\S+Z INFO Evicted pod namespace=default pod=victim .* trigger=", line)
    assert "bad Authorization: Bearer [redacted]" in running.output
    assert [part for part in token.split(".") if part in running.output + metrics] == []
