"""What one process has learnt of a node's usage holds the next one too."""

import json

import pytest

from reconciler.controller.usage_memory import UsageMemory
from reconciler.disruption import ledger
from reconciler.disruption.ledger_format import UsageRow
from reconciler.sandbox.objects import node
from reconciler.testing.objects import START, policy
from tests.guards.scene import change, loners, terminate
from tests.strategies.test_queried_usage import ARGS, SOURCE
from tests.support.simulation import Simulation


class Processes:
    """Short-lived processes that share nothing but the cluster and the ledger."""

    def __init__(self, query="busy"):
        self.query, self.text = query, None
        self.sim = Simulation(node("hot"), node("cold"), *loners(9, "hot"))

    def run(self, share, after=120, exits=True):
        """Start one that reads this share, or with None gets no reply. Returns how many pods it evicts."""
        sim = self.sim = Simulation(*self.sim.objects.values(), now=self.sim.now + after)
        metrics = SOURCE | {"prometheus": {"query": self.query}}
        rules = policy(
            {"LowNodeUtilization": ARGS | {"metricsUtilization": metrics}},
            metricsProviders=[SOURCE | {"prometheus": {"url": "http://prometheus"}}],
            guards={"settle": False, "backoff": False},
        )
        sim.accepting, self.memory = False, UsageMemory()
        sim.start(rules, window=10)
        if self.text:
            known = ledger.read(self.text)
            ledger.restore(sim.engine.accounting, known, sim.now)
            self.memory.restore(known.usage, sim.now)
        sim.run()
        if share is not None:
            reply = {"cold": (sim.now, 0.0), "hot": (sim.now, share)}
            sim.store.usage.put(self.query, self.memory.usage(self.query, reply, sim.now))
        victims = sim.run().waiting
        for name in victims:
            sim.answer(sim.engine.tracker.outbox.popleft(), "accepted")
            terminate(sim, name)
            if exits:
                sim.delete("Pod", name)
        self.save()
        return len(victims)

    def save(self):
        accounting = self.sim.engine.accounting
        self.text = ledger.encode(accounting, self.sim.now, usage=self.memory.rows(accounting, {self.query}))


@pytest.mark.parametrize("after", [120, 86400])
def test_a_frozen_value_costs_one_pod_however_often_and_late_a_process_starts(after):
    processes = Processes()
    shares = 0.9, 0.9, 0.9, None, 0.9, None, 0.8, 0.8
    assert [processes.run(share, after) for share in shares] == [1, 0, 0, 0, 0, 0, 1, 0]


def test_a_change_counts_only_once_the_querys_range_has_passed_since_the_exit():
    processes = Processes("rate(busy[5m])")
    assert [processes.run(0.7 + index / 100) for index in range(9)] == [1, 0, 0, 0, 1, 0, 0, 0, 1]


def test_a_victim_that_outlives_the_process_holds_its_node_until_it_has_exited():
    processes = Processes()
    assert [processes.run(share, exits=False) for share in (0.9, 0.8, 0.7, 0.6)] == [1, 0, 0, 0]
    [victim] = [pod.name for pod in processes.sim.store.pods.values() if pod.leaving]
    processes.sim.delete("Pod", victim)
    assert [processes.run(share) for share in (0.9, 0.8)] == [0, 1]


def test_a_victim_has_exited_when_it_finishes_even_if_its_object_stays():
    processes = Processes()
    processes.run(0.9, exits=False)
    [victim] = [pod.name for pod in processes.sim.store.pods.values() if pod.leaving]
    change(processes.sim, "Pod", victim, status={"phase": "Succeeded"})
    processes.save()
    assert [processes.run(share) for share in (0.9, 0.9, 0.8)] == [0, 0, 1]


def test_another_querys_value_is_no_change():
    processes = Processes()
    assert [processes.run(0.9), processes.run(0.9)] == [1, 0]
    processes.query = "busier"
    assert [processes.run(share) for share in (0.95, 0.95, 0.9)] == [0, 0, 1]


def test_a_node_leaves_the_ledger_once_its_value_has_changed():
    processes = Processes()
    assert [processes.run(0.9), processes.run(0.9)] == [1, 0]
    assert json.loads(processes.text)["usage"]
    processes.run(0.4)
    assert not json.loads(processes.text)["usage"]


@pytest.mark.parametrize("victims", [0, 100])
def test_the_ledger_keeps_the_latest_exits_within_its_size(victims):
    accounting = Simulation().start(policy()).engine.accounting
    rows = [UsageRow(f"node-{index}", START - index, ["u" * 36] * victims, {}) for index in range(5000)]
    text = ledger.encode(accounting, START, usage=rows)
    kept = ledger.read(text).usage
    assert (len(text) <= ledger.MAX_BYTES, 100 < len(kept) <= 1000) == (True, True)
    assert kept == rows[: len(kept)]
