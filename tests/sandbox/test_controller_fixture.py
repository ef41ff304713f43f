"""The `controller` fixture shows a test the real controller's logs, metrics and exit code."""

from reconciler.testing.objects import pod, policy


def test_eviction_shows_in_recorder_log_and_metrics(cluster, controller):
    cluster.add_nodes("a", "b")
    cluster.deploy(pod("web", "a"))
    running = controller(policy("RemovePodsViolatingNodeTaints"))
    cluster.taint("a", "broken")

    assert [each.name for each in cluster.recorder.wait()] == ["web"]
    assert running.wait_log("Evicted pod", pod="web")["node"] == "a"
    assert running.logs("Evicted pod", pod="other") == []
    assert running.metrics().value("descheduler_pods_evicted_total", node="a") == 1
    assert running.stop() == 0
