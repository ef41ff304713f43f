"""The executor and the ledger's writer against the real API server, on an engine whose clock stands still."""

import json
import math
from types import SimpleNamespace

import anyio
import pytest

from reconciler.controller import pause_check
from reconciler.controller.executor import Executor
from reconciler.controller.fresh_pods import FreshPods
from reconciler.controller.ledger_sync import LedgerSync
from reconciler.controller.move_writer import MoveWriter, UndoObserver
from reconciler.controller.pause_check import PauseCheck
from reconciler.controller.usage_memory import UsageMemory
from reconciler.kube.ledger import LedgerStore
from reconciler.kube.ordering import PodOrder
from reconciler.model.marks import AVOID, MOVE, Author, UndoRecord
from reconciler.testing.objects import pod, policy
from reconciler.wire.marks import write_undo_record
from reconciler.wire.objects import read_node
from tests.support.cluster import AT_ONCE
from tests.support.scene import lingering_pod
from tests.support.simulation import Simulation
from tests.support.wait import wait_until

LEDGER = "/api/v1/namespaces/default/configmaps/ledger"


@pytest.fixture
def sim(cluster):
    """A copy of the cluster, which hears of no later change."""
    cluster.add_nodes("bad", "good")
    cluster.deploy(lingering_pod("victim", "bad"))
    nodes = (cluster.api.get(f"/api/v1/nodes/{name}") for name in ("bad", "good"))
    sim = Simulation(*nodes, cluster.api.get("/api/v1/namespaces/default/pods/victim"))
    sim.accepting = False
    return sim.start(
        policy("RemovePodsViolatingNodeTaints", guards={"lastReplica": False}, maxNoOfPodsToEvictTotal=1)
    )


@pytest.fixture
def send(cluster, sim, loop, client):
    """Has the engine decide to evict `victim`. A call runs an executor until it has nothing left to do."""
    sync = LedgerSync(LedgerStore(client, "default", "ledger"), sim.engine, UsageMemory())
    loop.call(sync.load)
    cluster.taint("bad", "broken")
    sim.put(cluster.api.get("/api/v1/nodes/bad"))
    assert sim.run().waiting == ["victim"]

    async def run(may_act):
        def on_reply():
            if executor.idle:
                scope.cancel()

        pause_check = PauseCheck(client, sim.engine)
        writer = MoveWriter(client, sim.engine, Author("default/test"), UndoObserver(), pause_check)
        fresh = FreshPods(client, sim.store, PodOrder(sim.store, sim.intakes["Pod"]))
        executor = Executor(
            client, sim.engine, sync.save, writer, pause_check, may_act, on_reply, fresh_pods=fresh
        )
        with anyio.fail_after(30), anyio.CancelScope() as scope:
            await executor.run()

    return lambda may_act=lambda: True: loop.call(run, may_act)


def writes(proxy):
    return [(each.resource, each.status) for each in proxy.requests if each.method != "GET"]


def charged(cluster):
    return [each["uid"] for each in json.loads(cluster.api.get(LEDGER)["data"]["ledger.json"])["charges"]]


def test_a_limits_use_is_written_before_the_eviction_is_sent(cluster, proxy, sim, send):
    send()
    assert writes(proxy) == [("configmaps", 201), ("eviction", 201)]
    assert charged(cluster) == [cluster.pod("victim")["metadata"]["uid"]]
    assert sim.journal.done == ["victim"]


def test_nothing_is_sent_if_the_ledger_cannot_be_written(proxy, sim, send):
    proxy.fail(503, times=None, method="POST", resource="configmaps")
    send()
    assert (proxy.seen(resource="eviction"), sim.run(0.5).held) == ([], {"victim": "unconfirmed"})


def test_nothing_is_sent_if_the_pods_are_behind_and_cannot_be_read(proxy, sim, send):
    sim.store.set_pods_behind(True)
    proxy.fail(403, times=None, resource="pods")
    send()
    assert (proxy.seen(resource="eviction"), sim.run(0.4).held) == ([], {"victim": "unconfirmed"})


def test_nothing_is_sent_if_the_owner_is_behind_and_cannot_be_read(proxy, sim, send):
    sim.store.workloads["ReplicaSet"].set_behind(True)
    proxy.fail(500, times=None, resource="replicasets")
    send()
    assert (proxy.seen(resource="eviction"), sim.run(0.4).held) == ([], {"victim": "unconfirmed"})


def test_nothing_is_sent_once_the_lead_is_lost_while_the_ledger_is_written(proxy, sim, send):
    send(may_act=lambda: not proxy.seen(method="POST"))
    assert (writes(proxy), sim.journal.done) == ([("configmaps", 201)], [])


@pytest.mark.parametrize("replaced", [False, True], ids=["deleted", "replaced-under-its-name"])
def test_a_pod_that_went_meanwhile_is_no_failure(cluster, sim, send, replaced):
    cluster.api.delete("/api/v1/namespaces/default/pods/victim", AT_ONCE)
    if replaced:
        cluster.deploy(pod("victim", "good"))
    send()
    sim.delete("Pod", "victim")
    assert (sim.run().journal.gone, sim.journal.failures, sim.journal.done) == (["victim"], [], [])
    assert [each["metadata"].get("deletionTimestamp") for each in cluster.pods()] == [None] * replaced


def test_nothing_is_sent_if_the_read_for_a_pause_expires_just_before_the_request(
    monkeypatch, proxy, sim, send
):
    objection = PauseCheck.objection

    async def then_expire(check):
        assert await objection(check) is None
        monkeypatch.setattr(pause_check, "time", SimpleNamespace(monotonic=lambda: math.inf))

    monkeypatch.setattr(PauseCheck, "objection", then_expire)
    send()
    assert (proxy.seen(resource="eviction"), sim.journal.done) == ([], [])


def test_a_node_that_is_being_emptied_is_tainted_only_once_a_pause_is_ruled_out(proxy, sim, loop, client):
    sim.engine.accounting.overlay.avoid("drain", frozenset(["good"]))
    patches_seen = []

    def unpaused():
        patches_seen.append(len(proxy.seen(method="PATCH")))
        writer.wakeup.set()
        return len(patches_seen) > 3

    writer = MoveWriter(
        client, sim.engine, Author("default/test"), UndoObserver(), SimpleNamespace(passes=unpaused)
    )
    loop.start(lambda: writer.run(lambda: True))
    wait_until(lambda: proxy.seen(method="PATCH"))
    assert patches_seen[:4] == [0, 0, 0, 0]


def test_a_taint_takes_one_request_unless_the_node_has_changed_unseen(cluster, proxy, sim, loop, client):
    theirs = {MOVE: write_undo_record(UndoRecord("default/other", "ConsolidateNodes", sim.now + 60))}
    cluster.add_nodes("full", "tainted", "annotated", "taken")
    for name in "full", "taken":
        cluster.taint(name, "own")
        cluster.annotate(cluster.api.get(f"/api/v1/nodes/{name}"), {"own": "yes"})
    sim.put(*cluster.api.list("/api/v1/nodes"))
    cluster.taint("tainted", "own")
    cluster.annotate(cluster.api.get("/api/v1/nodes/annotated"), {"own": "yes"})
    cluster.taint("taken", "own", f"{AVOID}:PreferNoSchedule")
    cluster.annotate(cluster.api.get("/api/v1/nodes/taken"), theirs)
    sim.engine.accounting.overlay.avoid("drain", frozenset(["good", "full", "tainted", "annotated", "taken"]))
    writer = MoveWriter(client, sim.engine, Author("default/test"), UndoObserver(), SimpleNamespace())
    loop.call(lambda: writer._taint_avoided(lambda: True))

    raw = {each["metadata"]["name"]: each for each in cluster.api.list("/api/v1/nodes")}
    nodes = {name: read_node(each) for name, each in raw.items()}
    authors = {name: node.move.by for name, node in nodes.items() if node.steered}
    assert authors == dict.fromkeys(["good", "full", "tainted", "annotated"], "default/test") | {
        "taken": "default/other"
    }
    assert {name for name, node in nodes.items() if node.taints} == {"full", "tainted", "taken"}
    assert all("own" in raw[name]["metadata"]["annotations"] for name in ("full", "annotated"))
    assert len(proxy.seen(method="GET", resource="nodes")) == 3
