"""Polls of the autoscaler's status and of the nodes' prices."""

from structlog.testing import capture_logs

from reconciler.controller.autoscaler import CHECK, RESTARTS_WITHIN, AutoscalerPoller
from reconciler.controller.prices import PricePoller
from reconciler.kube import credentials
from reconciler.sandbox.objects import node, path_of
from reconciler.testing.objects import autoscaler_status, policy
from reconciler.testing.simulation import Simulation, loaded

NAME = "default/scaling"


def following(loop, client, sim):
    async def make():
        poller = AutoscalerPoller(client, sim.store, lambda: sim.now)
        poller.follow(NAME)
        return poller

    return loop.call(make)


def test_status_is_followed_through_a_failure_and_a_restart(cluster, loop, client, proxy):
    def polled():
        loop.call(poller.poll)
        return sim.store.autoscaler.get(NAME)

    sim, status = Simulation(), autoscaler_status({"web": (5, 3)}, config_map=NAME)
    poller = following(loop, client, sim)
    with proxy.fail(500, times=None, resource="configmaps"):
        assert "not been read yet" in polled().unknown
    assert polled() is None
    cluster.create(status)
    assert polled().groups[0].size == 5
    cluster.api.patch(path_of(status), {"data": autoscaler_status({"web": (4, 3)})["data"]})
    last = polled()
    assert last.groups[0].size == 4
    with proxy.fail(500, times=None, resource="configmaps"):
        assert polled() == last
    cluster.api.delete(path_of(status))
    assert polled() == last
    sim.now += RESTARTS_WITHIN
    assert polled() is None


def test_forbidden_status_turns_the_check_off_until_the_named_rule_is_granted(cluster, loop, account):
    cluster.create(autoscaler_status({"web": (5, 3)}, config_map=NAME))
    sim = Simulation()
    poller = following(loop, loop.connect(account.kubeconfig), sim)
    loop.call(poller.poll)
    assert not sim.store.autoscaler
    assert 'resourceNames: ["scaling"], verbs: ["get"]} to a Role in default' in poller.checks_off()[CHECK]
    account.allow(("", "configmaps", "get", "scaling"))
    loop.call(poller.poll)
    assert sim.store.autoscaler[NAME].groups and not poller.checks_off()


def test_prices_leave_out_bad_samples_and_outlast_a_failure(loop, serve, tmp_path, monkeypatch):
    def polled(*samples, status=200):
        result = [{"metric": {"node": name}, "value": [1, price]} for name, price in samples]
        reply = {"status": "success", "data": {"resultType": "vector", "result": result}}
        server.answer = lambda received: (status, reply)
        loop.call(poller.poll)
        return sim.store.prices["cost"]

    async def make():
        providers = [{"source": "Prometheus", "prometheus": {"url": server.url}}]
        poller = PricePoller(None, sim.store)
        poller.follow(loaded(policy(prices={"query": "cost"}, metricsProviders=providers)))
        return poller

    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    server, sim = serve("http"), Simulation(node("a"), node("b"))
    poller = loop.call(make)
    bad = [("b", price) for price in ("NaN", "-1", "+Inf", "0")]
    assert polled(("a", "2.5"), ("a", "1.5"), ("gone", "1"), *bad) == {"a": 1.5}
    with capture_logs() as logs:
        assert polled(status=403) == polled() == {"a": 1.5}
    assert [each["event"] for each in logs] == ["Cannot read prices"]
    assert polled(("b", "3")) == {"a": 1.5, "b": 3}
