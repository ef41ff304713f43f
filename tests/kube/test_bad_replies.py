"""Events and lists that no healthy API server sends. None may end the process, or blind it for good."""

import pytest

from reconciler.cluster.store import Store
from reconciler.kube import listing
from reconciler.kube.errors import ApiError
from reconciler.kube.listing import list_into
from reconciler.kube.watch import Watch, WatchState
from reconciler.testing.objects import pod
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import PODS
from reconciler.wire.protobuf.framing import MAGIC, MEDIA_TYPE
from tests.support.protobuf import encoded, event_bytes, field, frame
from tests.support.wait import wait_until

JSON = "application/json"
WHOLE = {"namespace": "default", "name": "odd", "uid": "odd", "resourceVersion": "1"}
ENCODINGS = pytest.mark.parametrize("encoding", [JSON, MEDIA_TYPE], ids=["json", "protobuf"])


def pod_without(missing):
    if missing == "metadata":
        return {"kind": "Pod"}
    return {"kind": "Pod", "metadata": {key: value for key, value in WHOLE.items() if key != missing}}


def names(store):
    return {each.name for each in list(store.pods.values())}


class Followed:
    """A watch on pods that feeds a store."""

    def __init__(self, cluster, loop, client, proxy, encoding):
        self._cluster, self._proxy, self._sent = cluster, proxy, 0
        proxy.json_only = encoding == JSON
        self.store, self.restarts = Store(lambda: 0.0), []
        self._watch = Watch(client, PODS, Intake(self.store, PODS), lambda: None, self.restarts.append)
        self._task = loop.start(self._watch.run)
        wait_until(lambda: self._watch.state is WatchState.SYNCED)

    def lists_after(self, data):
        """Send the bytes, wait until a later pod shows, and return how many lists that took."""
        before = len(self._proxy.seen(query={"limit": "500"}))
        self._proxy.send("pods", data)
        self._sent += 1
        self._cluster.create(pod(name := f"later-{self._sent}", schedulerName="none"))

        def caught_up():
            assert not self._task.done(), self._task.exception()
            return name in names(self.store) and self._watch.state is WatchState.SYNCED

        wait_until(caught_up)
        return len(self._proxy.seen(query={"limit": "500"})) - before


@pytest.fixture
def followed(cluster, loop, client, proxy, encoding):
    return Followed(cluster, loop, client, proxy, encoding)


@ENCODINGS
@pytest.mark.parametrize("change", ["ADDED", "MODIFIED", "DELETED"])
def test_an_event_that_does_not_name_its_object_leads_to_a_list(followed, encoding, change):
    for missing in ("metadata", "namespace", "name", "uid"):
        assert followed.lists_after(event_bytes(change, pod_without(missing), encoding)) == 1


@ENCODINGS
def test_an_event_that_lacks_only_its_version_is_applied(followed, encoding):
    assert followed.lists_after(event_bytes("BOOKMARK", pod_without("metadata"), encoding)) == 0
    for change, present in (("ADDED", True), ("BOOKMARK", True), ("DELETED", False)):
        assert followed.lists_after(event_bytes(change, pod_without("resourceVersion"), encoding)) == 0
        assert ("odd" in names(followed.store)) == present
    assert followed.restarts == []


@pytest.mark.parametrize(
    ("encoding", "data"),
    [
        (JSON, b"no event\n"),
        (JSON, b'{"type":"ADDED","object":{"metadata":7}}\n'),
        (JSON, event_bytes("RENAMED", pod_without(None), JSON)),
        (MEDIA_TYPE, frame("ADDED", b"\xff")),
        (MEDIA_TYPE, (100_000_000).to_bytes(4)),
    ],
    ids=["text", "number", "type", "protobuf", "too-large"],
)
def test_an_event_that_cannot_be_read_leads_to_a_list(followed, data):
    assert followed.lists_after(data) == 1


@pytest.mark.parametrize("encoding", [JSON])
def test_an_error_event_of_the_wrong_shape_is_an_error_like_any_other(followed):
    followed.lists_after(event_bytes("ERROR", {"kind": "Status", "code": "x", "details": 7}, JSON))
    assert followed.restarts == ["error"]


def test_a_list_leaves_out_the_objects_that_cannot_be_read(loop, client, proxy):
    items = b"\xff", encoded(pod_without("metadata")), encoded(pod_without("name")), encoded(pod("fine"))
    body = field(1, field(2, b"42")) + b"".join(field(2, each) for each in items)
    proxy.serve_bytes(PODS.path, MAGIC + field(2, body), MEDIA_TYPE)
    store = Store(lambda: 0.0)
    assert loop.call(list_into, client, PODS, Intake(store, PODS)) == "42"
    assert names(store) == {"fine"}


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ({"metadata": 7}, "not a list"),
        ({"items": 7, "metadata": WHOLE}, "not a list"),
        ({"items": [{}] * (1 << 19)}, "over 1 MiB"),
    ],
    ids=["metadata", "items", "too-large"],
)
def test_a_page_that_cannot_be_used_fails_the_list(monkeypatch, loop, client, proxy, reply, why):
    monkeypatch.setattr(listing, "MAX_JSON_PAGE_BYTES", 1 << 20)
    monkeypatch.setattr(listing, "_RETRIES", 0)
    proxy.serve(PODS.path, reply)
    with pytest.raises(ApiError, match=why):
        loop.call(list_into, client, PODS, Intake(Store(lambda: 0.0), PODS))
