"""The direct read that rules out a pause, on the real API server and with a clock that the test moves."""

from types import SimpleNamespace

import anyio
import pytest

from reconciler.controller import pause_check
from reconciler.controller.pause_check import PauseCheck
from reconciler.kube.pause import READ_VALID_FOR
from reconciler.model.marks import PAUSED
from reconciler.testing.objects import namespace, policy
from tests.support.simulation import Simulation


@pytest.fixture
def sim(monkeypatch):
    sim = Simulation(namespace("kube-system")).start(policy())
    monkeypatch.setattr(pause_check, "time", SimpleNamespace(monotonic=lambda: sim.now))
    return sim


@pytest.fixture
def check(client, sim):
    return PauseCheck(client, sim.engine)


def test_many_evictions_share_one_read_until_it_is_too_old(loop, proxy, sim, check):
    async def ask_together():
        async with anyio.create_task_group() as tasks:
            for _ in range(30):
                tasks.start_soon(check.objection)

    assert not check.passes()
    loop.call(ask_together)
    sim.now += READ_VALID_FOR - 0.1
    assert (loop.call(check.objection), len(proxy.seen(resource="namespaces"))) == (None, 1)
    sim.now += 0.2
    assert not check.passes()
    assert (loop.call(check.objection), len(proxy.seen(resource="namespaces"))) == (None, 2)


def test_a_read_counts_from_when_it_began(loop, proxy, sim, check):
    with proxy.hold(resource="namespaces") as read:
        objection = loop.start(check.objection)
        read.wait()
        sim.now += READ_VALID_FOR
    assert "too late" in objection.result(30)


def test_a_read_does_not_overwrite_what_the_watch_reported_meanwhile(loop, proxy, sim, check):
    with proxy.hold(resource="namespaces") as read:
        objection = loop.start(check.objection)
        read.wait()
        sim.put(namespace("kube-system", annotations={PAUSED: "newer"}))
    objection.result(30)
    assert sim.store.namespaces["kube-system"].pause.reason == "newer"


def test_a_namespace_that_does_not_exist_has_no_pause(loop, client):
    engine = Simulation().start(policy(), lease_namespace="absent").engine
    assert loop.call(PauseCheck(client, engine).objection) is None


@pytest.mark.parametrize(("reply", "code"), [({}, 200), ({"items": [{}]}, 200), ({}, 403), ({}, 404)])
def test_any_other_reply_rules_out_nothing(loop, proxy, check, reply, code):
    proxy.serve("/api/v1/namespaces", reply, code)
    assert "could not be read to rule out a pause" in loop.call(check.objection)
