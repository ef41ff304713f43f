"""The owners of a released pod are deleted, under the real garbage collector."""

import signal

import pytest

from reconciler.sandbox import Sandbox, path_of
from reconciler.sandbox.objects import deployment
from reconciler.testing.objects import pdb, policy
from tests.support.commands import text_of
from tests.support.moves import crowded, names, surge, wait_clean, wait_pods, written
from tests.support.wait import wait_until

SURGING = policy("RemovePodsViolatingNodeTaints", moves={"surge": True})
NO_ADOPTER = "its ReplicaSet is gone, and nothing would adopt it"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(controllers=["deployment", "replicaset", "disruption", "garbagecollector"]) as box:
        yield box


def delete_replica_set(cluster, app, cascade):
    [found] = cluster.api.list("/apis/apps/v1/replicasets", labelSelector=f"app={app}")
    cluster.api.delete(path_of(found), {"propagationPolicy": cascade})


def owners(cluster, name):
    return [each["kind"] for each in cluster.pod(name)["metadata"].get("ownerReferences", ())]


def test_released_pod_is_adopted_again_or_removed_when_an_owner_is_deleted(cluster, controller):
    """Three apps lose an owner while the controller runs. The others do after it is killed."""
    unwatched = "later", "abandoned", "pruned", "retired"
    apps = crowded(cluster, "orphaned", "headless", "deleted", *unwatched)
    process = controller(SURGING)
    new = surge(cluster, apps)

    delete_replica_set(cluster, "orphaned", "Orphan")
    cluster.api.delete(path_of(deployment("headless")), {"propagationPolicy": "Orphan"})
    delete_replica_set(cluster, "deleted", "Background")
    for app in "orphaned", "headless", "deleted":
        process.wait_log("Calling off a move", pod=apps[app].moved)
        cluster.taint(f"old-{app}")
    for app in "orphaned", "headless":
        wait_pods(cluster, app, apps[app].all)
    wait_until(lambda: set(written(cluster)) == {apps[app].moved for app in unwatched})
    assert process.logs("Cannot undo a move") == []

    process.signal(signal.SIGKILL)
    process.wait()
    later, abandoned, pruned, retired = (apps[app] for app in unwatched)
    for app, replicas in ("pruned", 3), ("retired", 0):
        template = {"metadata": {"labels": {"version": "2"}}}
        spec = {"replicas": replicas, "minReadySeconds": 0, "revisionHistoryLimit": 0, "template": template}
        cluster.api.patch(path_of(deployment(app)), {"spec": spec})
    cluster.api.delete(path_of(pdb("retired")))
    delete_replica_set(cluster, "later", "Orphan")
    cluster.api.delete(path_of(deployment("abandoned")), {"propagationPolicy": "Orphan"})
    wait_until(
        lambda: all(owners(cluster, each.moved) == ["Deployment"] for each in (later, pruned, retired))
    )
    wait_until(lambda: owners(cluster, abandoned.moved) == ["ReplicaSet"])
    delete_replica_set(cluster, "abandoned", "Orphan")
    wait_until(lambda: not owners(cluster, abandoned.moved))
    assert text_of("clean-up", f"--kubeconfig={cluster.kubeconfig}").splitlines() == [
        *(f"Put back the pod default/{each.moved}." for each in (abandoned, later)),
        *(f"Evicted the released pod default/{each.moved}, as {NO_ADOPTER}." for each in (pruned, retired)),
    ]
    wait_pods(cluster, "later", later.all)
    for app, replicas in ("deleted", 3), ("pruned", 3), ("retired", 0):
        wait_clean(cluster, app, replicas)
    # With both of its owners gone, the pod is an orphan like the others, and has the same labels.
    orphans = cluster.pods("abandoned")
    assert set(names(orphans)) == {*abandoned.all, new["abandoned"]}
    assert all(pod["metadata"]["labels"] == orphans[0]["metadata"]["labels"] for pod in orphans)
    assert [each.name for each in cluster.recorder.wait(2)] == [pruned.moved, retired.moved]
