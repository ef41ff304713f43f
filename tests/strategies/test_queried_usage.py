"""LowNodeUtilization on a Prometheus query, whose replies do not say how old their data is."""

from functools import partial

import pytest

from reconciler.controller.usage_memory import UsageMemory, lookback
from reconciler.sandbox.objects import node
from reconciler.testing.objects import policy
from tests.guards.scene import loners
from tests.support.simulation import Simulation

SOURCE = {"source": "Prometheus"}
ARGS = {"thresholds": {"MetricResource": 20}, "targetThresholds": {"MetricResource": 50}}
POLICY = policy(
    {"LowNodeUtilization": ARGS | {"metricsUtilization": SOURCE | {"prometheus": {"query": "busy"}}}},
    metricsProviders=[SOURCE | {"prometheus": {"url": "http://prometheus"}}],
    guards={"settle": False},
)


def test_node_is_relieved_again_only_on_a_value_that_has_changed_since_the_last_exit():
    sim, history = (
        Simulation(node("hot"), node("cold"), *loners(9, "hot")),
        partial(UsageMemory().usage, "busy"),
    )
    sim.start(POLICY, window=10)

    def evictions_after(*shares):
        for share in shares:
            reply = {"cold": (sim.now, 0.0)} | ({"hot": (sim.now, share)} if share else {})
            sim.store.usage.put("busy", history(reply, sim.now))
            sim.run(15)
        return len(sim.evicted)

    assert evictions_after(*[0.9] * 20) == 1
    assert evictions_after(None, 0.9, 0.9 + 2e-16, 0.9) == 1
    assert evictions_after(0.9001) == 2
    assert evictions_after(0.8, 0.8) == 2  # That change may have come before the second pod's exit.
    assert evictions_after(0.7) == 3


def test_rate_that_drifts_after_its_last_sample_costs_one_pod():
    sim, history = (
        Simulation(node("hot"), node("cold"), *loners(9, "hot")),
        partial(UsageMemory().usage, "rate(busy[5m])"),
    )
    sim.start(POLICY, window=10)
    counts = []
    for poll in range(23):
        reply = {"cold": (sim.now, 0.0), "hot": (sim.now, 0.7 + poll / 100)}
        sim.store.usage.put("busy", history(reply, sim.now))
        counts.append(len(sim.run(15).evicted))
    assert counts == [1] * 22 + [2]  # After five minutes, only a live series still has a value.


@pytest.mark.parametrize(
    ("query", "seconds"),
    [
        ("busy", 0),
        ("rate(a[1m]) / rate(b[ 1h30m ])", 5400),
        ("avg_over_time(rate(a[90])[10m:1m])", 690),
        ('irate(a{cpu=~"[0-9]+", b="\\"[1d]"}[500ms]) # [1w]', 0.5),
    ],
)
def test_lookback_is_read_from_the_querys_ranges(query, seconds):
    assert lookback(query) == seconds
