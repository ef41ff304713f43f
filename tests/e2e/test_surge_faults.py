"""A surge ends well, whatever pauses, lost requests, webhooks and quotas do to it."""

import json
import subprocess
import threading
import time

import pytest

from reconciler.disruption.steps.release import release
from reconciler.disruption.steps.victim_mark import LOWEST_COST
from reconciler.kube import put_back
from reconciler.model.durations import parse_time
from reconciler.model.marks import COST_BEFORE, DELETION_COST, MOVE, PAUSED, RELEASED_FROM, TEMPLATE_HASH
from reconciler.sandbox import path_of
from reconciler.sandbox.objects import deployment, is_ready
from reconciler.testing.objects import pdb, policy
from tests.deploy.rendered import chart, kubeconfig_for
from tests.support.commands import invoke
from tests.support.gauges import wait_holds, wait_metric
from tests.support.moves import (
    MOVES,
    crowded,
    names,
    notes,
    surge,
    wait_clean,
    wait_history,
    wait_pods,
    written,
)
from tests.support.objects import kubelet
from tests.support.tools import kubectl
from tests.support.wait import wait_until
from tests.support.webhook import denial, mutation, pod_webhook

TAINTS = "RemovePodsViolatingNodeTaints"
SURGING = policy(TAINTS, moves={"surge": True})


def app_of(pod):
    return pod["metadata"].get("labels", {}).get("app")


def is_put_back(new, old):
    return bool(old) and TEMPLATE_HASH in new["metadata"]["labels"].keys() - old["metadata"]["labels"].keys()


def set_ready(cluster, name, ready):
    cluster.annotate(cluster.pod(name), kubelet(ready_after=0 if ready else "never"))
    wait_until(lambda: is_ready(cluster.pod(name)) == ready)


def release_in_the_first_format(cluster, name, by):
    """Release a pod as 2a199a7 did, with the hash in a label, one owner, and no list of its siblings."""
    pod = cluster.pod(name)
    metadata = pod["metadata"]
    # That format tells the replacement by its age, and a creation time has only whole seconds.
    youngest = max(parse_time(each["metadata"]["creationTimestamp"]) for each in cluster.pods(app_of(pod)))
    wait_until(lambda: time.time() >= youngest + 1)
    released = {
        "labels": {TEMPLATE_HASH: None, RELEASED_FROM: metadata["labels"][TEMPLATE_HASH]},
        "annotations": {MOVE: json.dumps({"by": by, "strategy": TAINTS, "until": "2999-01-01T00:00:00Z"})},
        "ownerReferences": [metadata["ownerReferences"][0] | {"controller": False}],
    }
    cluster.api.patch(path_of(pod), {"metadata": released})
    cluster.wait_ready(app_of(pod), 4)


def test_pause_after_the_replacement_is_ready_costs_no_third_pod(cluster, controller):
    apps = crowded(cluster, "web", "fading", "ailing", "loose", annotations={DELETION_COST: "7"})
    web, fading, ailing, loose = apps.values()
    process = controller(SURGING)
    new = surge(cluster, apps)
    for name in fading.moved, ailing.siblings[0], loose.siblings[0]:
        set_ready(cluster, name, False)
    left_by_an_earlier_put_back = {DELETION_COST: str(LOWEST_COST), COST_BEFORE: "7"}
    cluster.annotate(cluster.pod(web.siblings[0]), left_by_an_earlier_put_back)
    cluster.add_namespace("kube-system", annotations={PAUSED: "incident"})

    wait_pods(cluster, "web", web.all)
    # A released pod that is no longer ready goes first, so its replacement gets its own cost back.
    wait_pods(cluster, "fading", {*fading.siblings, new["fading"]})
    assert {pod["metadata"]["annotations"][DELETION_COST] for pod in cluster.pods()} == {"7"}

    # An unready sibling would go first whatever the cost, so these pods stay released.
    cluster.api.delete(path_of(pdb("loose")))
    for app in "ailing", "loose":
        why = f"its ReplicaSet would delete {apps[app].siblings[0]}"
        assert why in process.wait_log("Cannot undo a move", object=f"pod default/{apps[app].moved}")["error"]
        assert why in wait_history(cluster, app, "stuck")[0]["why"]
        assert why in wait_until(lambda app=app: notes(cluster, "MoveStuck", app))[0]
    assert (written(cluster), cluster.recorder.names) == ([ailing.moved, loose.moved], [])

    assert invoke("clean-up", f"--kubeconfig={cluster.kubeconfig}").exit_code == 1
    assert (written(cluster), cluster.recorder.names) == ([ailing.moved, loose.moved], [])

    # After the pause such a pod is evicted instead, but only if its budget allows that.
    for app in apps:
        cluster.taint(f"old-{app}")
    cluster.add_namespace("kube-system", annotations={PAUSED: None})
    wait_pods(cluster, "loose", {*loose.siblings, new["loose"]})
    wait_until(lambda: any("disruption budget" in note for note in notes(cluster, "MoveStuck", "ailing")))
    set_ready(cluster, ailing.siblings[0], True)
    wait_pods(cluster, "ailing", ailing.all)
    assert cluster.recorder.names == [loose.moved]
    assert "evicted and not put back" in wait_history(cluster, "loose", "unknown")[0]["why"]
    wait_history(cluster, "ailing", "undone")


def test_released_pod_that_the_policy_has_come_to_protect_is_not_evicted_in_place_of_a_put_back(
    cluster, controller
):
    apps = crowded(cluster, "web")
    web, process = apps["web"], controller(SURGING)
    surge(cluster, apps)
    cluster.api.delete(path_of(pdb("web")))
    set_ready(cluster, web.siblings[0], False)
    process.write_policy(
        policy(TAINTS, evictor={"labelSelector": {"matchLabels": {"app": "other"}}}, moves={"surge": True})
    )
    assert web.siblings[0] in process.wait_log("Cannot undo a move")["error"]
    assert (written(cluster), cluster.recorder.names) == ([web.moved], [])
    set_ready(cluster, web.siblings[0], True)
    wait_pods(cluster, "web", web.all)


def test_final_eviction_is_sent_again_after_a_500(proxy, cluster, controller):
    [web] = crowded(cluster, "web", min_ready=0).values()
    process = controller(SURGING, kubeconfig=proxy.kubeconfig)
    proxy.fail(500, resource="eviction")
    cluster.taint("old-web", "repair")
    process.wait_log("Evicted pod", pod=web.moved)
    wait_pods(cluster, "web", {*web.siblings, process.wait_log("Replacement landed")["replacement"]})
    assert proxy.seen(resource="eviction")[0].status == 500
    assert (len(process.logs("Released pod")), process.logs("Calling off a move")) == (1, [])


def test_eviction_with_a_lost_reply_behind_a_silent_watch_is_not_called_undone(proxy, cluster, controller):
    cluster.add_nodes("old")
    [web] = cluster.deploy(deployment("web"))
    cluster.add_nodes("new")
    process = controller(SURGING, kubeconfig=proxy.kubeconfig)
    # The pod is read before its release, and again before its eviction. The watch goes silent at the second.
    reading = proxy.hold(method="GET", path=path_of(web), times=1)
    proxy.lose_reply(resource="eviction")
    cluster.taint("old", "repair")
    reading.wait()
    last_reading = proxy.hold(method="GET", path=path_of(web), times=1)
    reading.lift()
    last_reading.wait()
    with proxy.pause_watch("pods"):
        last_reading.lift()
        process.wait_log("Evicted pod", timeout=15)
    assert process.logs("Calling off a move") == []


def test_put_back_and_clean_up_outwait_a_webhook_that_hangs(cluster, controller):
    apps = crowded(cluster, "web", "left")
    release_in_the_first_format(cluster, apps["left"].moved, by="other/descheduler")
    process = controller(SURGING)
    surge(cluster, {"web": apps["web"]})
    over = threading.Event()

    def hang(new, old):
        if is_put_back(new, old):
            over.wait()

    with pod_webhook(cluster, hang):
        try:
            began = time.monotonic()
            cluster.taint("old-web")
            done = invoke(
                "clean-up", f"--kubeconfig={cluster.kubeconfig}", "--installation=other/descheduler"
            )
            assert time.monotonic() - began >= 10
            process.wait_log("Put pod back")
        finally:
            over.set()
    assert (done.exit_code, done.output) == (0, f"Put back the pod default/{apps['left'].moved}.\n")
    for app, pods in apps.items():
        wait_pods(cluster, app, pods.all)
    assert process.logs("Cannot undo a move") == []


@pytest.mark.parametrize("flags", [[], ["--once"]], ids=["running", "once"])
def test_surge_that_a_webhook_or_a_full_quota_refuses_is_given_up_for_an_eviction(cluster, controller, flags):
    """A pod stays if its budget forbids the eviction, or if no replacement would be admitted after it."""
    cluster.add_nodes("old")
    apps = "denied", "guarded", "banned", "full", "lowered"
    for app in "full", "lowered":
        cluster.add_namespace(app)
    homes = {app: app if app in ("full", "lowered") else "default" for app in apps}
    own_cost = {DELETION_COST: "7"}
    deployed = cluster.deploy(*(deployment(app, namespace=homes[app], annotations=own_cost) for app in apps))
    old = dict(zip(apps, names(deployed), strict=True))
    cluster.create(pdb("guarded", minAvailable=1))
    for app, cpu in ("full", "100m"), ("lowered", "50m"):
        metadata, spec = {"name": app, "namespace": app}, {"hard": {"cpu": cpu}}
        quota = cluster.create(
            {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec}
        )
        wait_until(lambda quota=quota: cluster.api.get(path_of(quota))["status"].get("used"))
    cluster.add_nodes("new")
    cluster.taint("old", "repair")

    def refuse(new, was):
        if was and app_of(new) in ("denied", "guarded"):
            return denial("labels are frozen")
        return denial("that image is banned") if not was and app_of(new) == "banned" else None

    with pod_webhook(cluster, refuse):
        process = controller(policy(TAINTS, moves={"surge": True, "timeout": "4s"}), *flags)
        cluster.recorder.wait_for(old["denied"], old["full"])
        assert "that image is banned" in process.wait_log("Calling off a move", pod=old["banned"])["why"]
        if flags:
            assert process.wait() == 0
        else:
            wait_holds(process, pdb=1, backoff=2)
        assert [wait_clean(cluster, app, 1) for app in apps] == [["new"], ["old"], ["old"], ["new"], ["old"]]
    assert sorted(cluster.recorder.names) == [old["denied"], old["full"]]
    assert {pod["metadata"]["annotations"][DELETION_COST] for pod in cluster.pods()} == {"7"}


def test_move_goes_on_when_a_webhook_adds_a_label_to_the_release(cluster, controller):
    values = {"deschedulerPolicy": {"moves": {"surge": True}}, "rbac": {"webhookKeys": ["audited"]}}
    kubeconfig = kubeconfig_for(cluster, chart(values, release="audited"))
    [web] = crowded(cluster, "web", min_ready=0).values()
    cluster.annotate(cluster.pod(web.moved), kubelet(stop_after="never"))
    label = mutation({"op": "add", "path": "/metadata/labels/audited", "value": "yes"})
    with pod_webhook(cluster, lambda new, old: label if old else None, "Mutating"):
        process = controller(SURGING, kubeconfig=kubeconfig)
        cluster.taint("old-web", "repair")
        [evicted] = cluster.recorder.wait()
    assert (evicted.name, evicted.labels["audited"]) == (web.moved, "yes")
    wait_metric(process, MOVES, 1, outcome="helped")
    assert process.logs("Calling off a move") == []


def test_put_back_that_a_webhook_refuses_is_reported_as_it_is(cluster, controller):
    apps = crowded(cluster, "web")
    process = controller(SURGING)
    surge(cluster, apps)
    refusals = [denial("labels are frozen")]
    with pod_webhook(cluster, lambda new, old: refusals[-1] if is_put_back(new, old) else None):
        cluster.taint("old-web")
        error = process.wait_log("Cannot undo a move")["error"]
        assert "labels are frozen" in error and "RBAC" not in error
        [move] = wait_history(cluster, "web", "stuck")
        [note] = wait_until(lambda: notes(cluster, "MoveStuck", "web"))
        assert all("still released" in each and "labels are frozen" in each for each in (move["why"], note))
        assert (cluster.events("MoveUndone"), process.metrics().value(MOVES, outcome="undone")) == ([], 0)

        refusals.append(None)
        wait_pods(cluster, "web", apps["web"].all)
    assert wait_history(cluster, "web", "undone")[0]["why"] == "it no longer breaks the rule"
    wait_until(lambda: notes(cluster, "MoveUndone", "web"))
    wait_metric(process, MOVES, 1, outcome="undone")
    assert [len(process.logs(each)) for each in ("Cannot undo a move", "Put pod back")] == [1, 1]


def test_pod_stays_released_while_its_replica_set_is_being_orphaned(cluster, monkeypatch):
    """This cluster has no garbage collector, so the ReplicaSet never gets any further."""
    monkeypatch.setattr(put_back, "_RECREATED_WITHIN", 0.3)
    [web] = crowded(cluster, "web").values()
    [owner] = cluster.api.list("/apis/apps/v1/replicasets")
    pod = cluster.pod(web.moved)
    patch = release(pod, owner["metadata"]["ownerReferences"][0]["uid"], web.siblings)
    cluster.annotate(pod, {MOVE: "{}"})
    cluster.api.request("PATCH", path_of(pod), patch, "application/json-patch+json")
    cluster.wait_ready("web", 4)
    cluster.api.delete(path_of(owner), {"propagationPolicy": "Orphan"})
    done = invoke("clean-up", f"--kubeconfig={cluster.kubeconfig}")
    assert (done.exit_code, written(cluster)) == (1, [web.moved])
    assert "its ReplicaSet is being deleted" in done.stderr


def test_pod_in_the_first_format_is_put_back_and_a_debugging_copy_is_not_adopted(cluster, controller):
    apps = crowded(cluster, "web", "early")
    release_in_the_first_format(cluster, apps["early"].moved, by="kube-system/descheduler")
    process = controller(SURGING)
    wait_pods(cluster, "early", apps["early"].all)

    web = apps["web"]
    new = surge(cluster, {"web": web})
    copying = "--copy-to=copy", "--set-image=app=debugger", "--keep-labels", "--keep-annotations"
    subprocess.run(kubectl(cluster, "debug", web.moved, *copying), check=True, capture_output=True)
    wait_until(lambda: written(cluster) == [web.moved], "the copy to lose our marks")
    copy = cluster.pod("copy")["metadata"]
    assert (copy["labels"], copy.get("ownerReferences")) == ({"app": "web"}, None)
    assert set(names(cluster.pods("web"))) == {*web.all, new["web"], "copy"}

    cluster.taint("old-web")
    wait_until(lambda: set(names(cluster.pods("web"))) == {*web.all, "copy"}, "the replacement to go")
    process.wait_log("Put pod back", pod=web.moved)
    assert [line["pod"] for line in process.logs("Put pod back")] == [apps["early"].moved, web.moved]
    assert process.metrics().value(MOVES, outcome="undone") == 2
