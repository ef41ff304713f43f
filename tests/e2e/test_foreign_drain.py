"""With `moves.surge`, a plain `kubectl drain` gets past a budget that would block it for ever."""

from reconciler.sandbox import path_of
from reconciler.sandbox.objects import deployment
from reconciler.testing.objects import pdb, policy
from tests.support.moves import (
    ReadyCounts,
    make_ready,
    names,
    slow_starter,
    wait_clean,
    wait_history,
    wait_replacement,
    written,
)
from tests.support.tools import kubectl
from tests.support.wait import wait_until

SURGING = policy("RemovePodsViolatingNodeTaints", moves={"surge": True})


def test_kubectl_drain_of_lone_replicas_finishes_with_no_downtime(cluster, controller, tmp_path):
    cluster.add_nodes("old")
    cluster.create(pdb("web", minAvailable=1), pdb("patient", minAvailable=1))
    old = {app: slow_starter(cluster, app) for app in ("web", "patient")}
    # We wait this long before we evict that pod, and kubectl does not.
    cluster.api.patch(path_of(deployment("patient")), {"spec": {"minReadySeconds": 300}})
    cluster.add_nodes("new")
    process = controller(SURGING)

    def drain(log):
        started = cluster.sandbox.spawn(kubectl(cluster, "drain", "old", "--timeout=60s"), log)
        wait_until(lambda: log.read_text().count("would violate") >= 2 or started.poll() is not None)
        return started

    with ReadyCounts(cluster) as ready:
        first = drain(tmp_path / "first.log")
        new = [wait_replacement(cluster, name, app=app) for app, name in old.items()]
        assert set(written(cluster)) == set(old.values())
        second = drain(tmp_path / "second.log")
        for pod in new:
            make_ready(cluster, pod)
        assert (first.wait(60), second.wait(60)) == (0, 0), (tmp_path / "second.log").read_text()
        assert [wait_clean(cluster, app, 1) for app in old] == [["new"], ["new"]]
        assert wait_until(lambda: len(ready.lowest) == 2 and ready.lowest) == {"web": 1, "patient": 1}
    assert names(cluster.pods()) == sorted(names(new))
    assert process.logs("Evicted pod", pod=old["patient"]) == []
    assert process.logs("Calling off a move") == process.logs("Cannot undo a move") == []
    [move] = wait_history(cluster, "patient", "unknown")
    assert (move["steps"], "something else removed" in move["why"]) == (["surge"], True)


def test_uncordon_in_mid_move_puts_the_pod_back(cluster, controller):
    cluster.add_nodes("old")
    cluster.create(pdb("web", minAvailable=1))
    old = slow_starter(cluster)
    cluster.add_nodes("new")
    process = controller(SURGING)
    cluster.api.patch("/api/v1/nodes/old", {"spec": {"unschedulable": True}})
    wait_replacement(cluster, old)
    cluster.api.patch("/api/v1/nodes/old", {"spec": {"unschedulable": None}})
    assert process.wait_log("Calling off a move")["why"] == "it no longer breaks the rule"
    assert (wait_clean(cluster, "web", 1), names(cluster.pods())) == (["old"], [old])
