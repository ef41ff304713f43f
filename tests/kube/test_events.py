from structlog.testing import capture_logs

from reconciler.kube import events
from reconciler.kube.events import EventWriter
from tests.support.wait import wait_until

EVENT = {
    "namespace": "default",
    "uid": "1",
    "type": "Normal",
    "reason": "PodLifeTime",
    "action": "Descheduled",
}


def test_an_event_is_written_once_despite_a_lost_reply_and_an_empty_rate(cluster, loop, proxy):
    client = loop.connect(proxy.kubeconfig, qps=0.001, burst=1)
    loop.call(client.throttle)
    writer = loop.call(EventWriter, client, lambda: 1_700_000_000)
    loop.start(writer.run)
    proxy.lose_reply(resource="events")
    name = "a" * 235 + "." + "b" * 17
    loop.call(writer.emit, name=name, note="€" * 500, **EVENT)
    wait_until(lambda: proxy.seen(status=409))
    [event] = cluster.events("PodLifeTime")
    assert (event["regarding"]["name"], event["note"]) == (name, "€" * 341)
    assert (event["reportingController"], event["action"]) == ("sigs.k8s.io.descheduler", "Descheduled")
    assert event["eventTime"] == "2023-11-14T22:13:20.000000Z"


def test_overflow_and_refusals_each_warn_once(loop, client, proxy, monkeypatch):
    monkeypatch.setattr(events, "QUEUE_SIZE", 3)
    writer = loop.call(EventWriter, client, lambda: 1_700_000_000)
    refusal = proxy.fail(403, times=None, message="no permission")
    with capture_logs() as logs:
        for _ in range(10):
            loop.call(writer.emit, name="web", note="", **EVENT)
        loop.call(writer.flush, 30)
    assert refusal.hits == 3
    overflow, refused = logs
    assert "faster" in overflow["why"]
    assert "no permission" in refused["why"]
