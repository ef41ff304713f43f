"""LowNodeUtilization on a Prometheus query, whose replies do not say how old their data is."""

from reconciler.controller.query_history import QueryHistory
from tests.guards.scene import loners
from tests.support.objects import node, policy
from tests.support.simulation import Simulation

SOURCE = {"source": "Prometheus"}
ARGS = {"thresholds": {"MetricResource": 20}, "targetThresholds": {"MetricResource": 50}}
POLICY = policy(
    {"LowNodeUtilization": ARGS | {"metricsUtilization": SOURCE | {"prometheus": {"query": "busy"}}}},
    metricsProviders=[SOURCE | {"prometheus": {"url": "http://prometheus"}}],
    guards={"settle": False},
)


def test_node_is_relieved_again_only_on_a_value_that_has_changed_since_the_last_exit():
    sim, history = Simulation(node("hot"), node("cold"), *loners(9, "hot")), QueryHistory()
    sim.start(POLICY, window=10)

    def evictions_after(*shares):
        for share in shares:
            reply = {"cold": (sim.now, 0.0)} | ({"hot": (sim.now, share)} if share else {})
            sim.store.usage.put("busy", history.usage(reply, sim.now))
            sim.run(15)
        return len(sim.evicted)

    assert evictions_after(*[0.9] * 20) == 1
    assert evictions_after(None, 0.9) == 1
    assert evictions_after(0.9001) == 2
    assert evictions_after(0.8, 0.8) == 2  # That change may have come before the second pod's exit.
    assert evictions_after(0.7) == 3
