"""Savings: each emptied node counts once, when it has gone, and money shows only with prices."""

import gzip
import json
import random

import anyio
import pytest

from reconciler.cli.savings_text import print_removed
from reconciler.cli.terminal import Page
from reconciler.controller.savings import DAY, Savings
from reconciler.disruption import ledger
from reconciler.guards.drains import EmptiedNode
from reconciler.model.durations import show_time
from reconciler.report.history import MOST_BYTES, MOST_REMOVED, Filter, Stored, decode, encode, record_report
from reconciler.report.savings import RemovedNode
from reconciler.sandbox.objects import node
from reconciler.server.metrics import Metrics
from reconciler.testing import Simulation
from reconciler.testing.objects import START, policy, released
from tests.guards.scene import change, loner, written
from tests.support.controller import Metrics as Scrape
from tests.support.simulation import replica

GPU = "nvidia.com/gpu"


def emptied(name="a", hourly=0.5, currency="USD", devices=None):
    return EmptiedNode(name, START - 900, START, "pack", "pool", 8, 32 << 30, devices or {}, hourly, currency)


def removed(*args, at=START + 600, seen=True, **keywords):
    return RemovedNode.of(emptied(*args, **keywords), at, seen)


def machine(name, created=START - 900):
    made = node(name)
    made["metadata"]["creationTimestamp"] = show_time(created)
    return made


class Leader:
    """One process. It takes over the `ledger` and the `history` that are in `stored`."""

    def __init__(self, sim, stored):
        self.sim, self.stored, self.metrics, self.leads = sim.start(policy()), stored, Metrics(), True
        self.savings = Savings(sim.engine, self.metrics, lambda: self.leads)
        sim.store.changes.handlers.append(self.savings.observe)
        self.emptied = sim.engine.accounting.state.drains.emptied
        self.read_ledger()

    def read_ledger(self):
        if text := self.stored.get("ledger"):
            ledger.restore(self.sim.engine.accounting, ledger.read(text), self.sim.now)

    def write_ledger(self):
        self.stored["ledger"] = written(self.sim)

    def write_history(self):
        self.savings.catch_up()
        if data := self.stored.get("history"):
            self.savings.merge(decode(data).removed)
        self.stored["history"] = encode(Stored([], None, nodes := self.savings.removed()))
        self.savings.count(nodes)
        self.savings.forget_counted()

    def metric(self, name="nodes", **labels):
        scrape = Scrape(anyio.run(self.metrics.render).decode())
        return scrape.value(f"descheduler_removed_{name}_total", **labels)

    def on_record(self):
        return [(each.name, each.seen) for each in decode(self.stored["history"]).removed]


@pytest.fixture
def leader():
    """It has emptied `a`, and not `b`."""
    leader = Leader(Simulation(machine("a"), machine("b")), {})
    leader.emptied["a"] = emptied(devices={GPU: 2})
    leader.write_ledger()
    return leader


def test_only_the_removal_of_a_node_that_we_emptied_counts(leader):
    leader.sim.delete("Node", "b")
    leader.sim.relist("Node")
    leader.write_history()
    assert (leader.on_record(), leader.metric(), leader.savings.summary()["awaiting"]) == ([], 0, 1)
    leader.sim.delete("Node", "a")
    leader.write_history()
    assert (leader.on_record(), leader.emptied) == ([("a", True)], {})
    assert leader.metric(price="known") == 1
    assert (leader.metric("devices", device=GPU), leader.metric("hourly_price", currency="USD")) == (2, 0.5)
    leader.sim.run(DAY + 1)
    summary = leader.savings.summary()
    assert (summary["awaiting"], summary["lastDay"]["nodes"], summary["onRecord"]["nodes"]) == (0, 0, 1)


@pytest.mark.parametrize(
    "writes", ["", "ledger", "history", "ledger history", "history ledger", "ledger history ledger"]
)
def test_it_counts_once_after_whichever_write_the_process_ends(leader, writes):
    leader.sim.delete("Node", "a")
    for each in writes.split():
        getattr(leader, f"write_{each}")()
    heir = Leader(leader.sim, leader.stored)
    heir.write_history()
    assert heir.on_record() == [("a", "history" in writes)]
    assert (leader.metric() + heir.metric(), heir.emptied) == (1, {})


def test_an_entry_that_comes_back_from_the_ledger_does_not_count_again(leader):
    leader.sim.delete("Node", "a")
    leader.write_history()
    leader.read_ledger()
    leader.write_history()
    assert (leader.on_record(), leader.metric(), leader.emptied) == ([("a", True)], 1, {})


def test_a_later_node_of_the_same_name_is_another_node(leader):
    leader.sim.objects["Node", "a"] = machine("a", START) | {"spec": {"unschedulable": True}}
    leader.sim.relist("Node")
    leader.write_history()
    leader.emptied["a"] = EmptiedNode(**vars(emptied(hourly=None)) | {"created": START})
    leader.sim.delete("Node", "a")
    leader.write_history()
    assert leader.on_record() == [("a", False), ("a", True)]
    assert (leader.metric(price="known"), leader.metric(price="unknown")) == (1, 1)


def test_a_node_that_gets_pods_after_the_strategy_has_left_the_policy_does_not_count(leader):
    leader.sim.put(loner("back", "a"))
    leader.write_history()
    leader.sim.delete("Node", "a")
    leader.write_history()
    assert leader.on_record() == []


def test_an_unreadable_node_has_not_gone(leader):
    change(leader.sim, "Node", "a", status={"allocatable": {"cpu": "many"}})
    assert leader.sim.store.nodes["a"].unreadable
    leader.write_history()
    assert leader.on_record() == []


def test_a_standby_counts_nothing_and_then_goes_by_the_ledger(leader):
    leader.leads = False
    leader.sim.delete("Node", "a")
    leader.savings.catch_up()
    assert leader.savings.removed() == []
    leader.savings.stand_by()
    leader.leads = True  # The leader in between saw pods return to the node, and dropped its entry.
    leader.write_history()
    assert (leader.on_record(), leader.metric()) == ([], 0)


def test_a_damaged_entry_is_dropped(leader):
    leader.emptied["a"] = emptied(hourly=-1)
    leader.sim.delete("Node", "a")
    leader.write_history()
    assert (leader.on_record(), leader.emptied) == ([], {})


def test_the_record_is_bounded_and_keeps_the_latest():
    nodes = [removed(f"n{number}", at=START + number) for number in range(MOST_REMOVED + 5)]
    stored = decode(encode(Stored([], None, nodes)))
    assert (stored.moves, list(stored.removed)) == ([], nodes[5:])
    assert "the last 1,000 removed nodes" in record_report(stored, Filter(), START)["note"]
    chance = random.Random(0)
    huge = [removed(devices={chance.randbytes(500).hex(): 1 for _ in range(20)}) for _ in range(100)]
    kept = decode(data := encode(Stored([], None, huge))).removed
    assert len(data) <= MOST_BYTES and 0 < len(kept) < len(huge) and kept[-1] == huge[-1]


def test_rows_that_cannot_be_read_are_left_out():
    good = vars(removed())
    faults = {"name": "\ud800"}, {"hourly": float("nan")}, {"at": 1e30}, {"memory": 2**70}, {"devices": 5}
    rows = [*(good | each for each in faults), None, {"uid": "a", "at": 5}, good | {"later": "key"}]
    data = gzip.compress(json.dumps({"version": 1, "moves": [], "removed": rows}).encode())
    assert decode(data) == ([], None, (removed(),))


MIXED = Stored(
    [],
    None,
    [
        removed("a", 0.0052, at=START + 60),
        removed("b", 2, "EUR", {GPU: 4}, seen=False),
        removed("c", None),
        removed("d", 0.1),
    ],
)


def shown(capsys, wanted):
    result, page = record_report(MIXED, wanted, START), Page()
    print_removed(page, result["removed"], result["savings"])
    page.show()
    return capsys.readouterr().out


def test_history_keeps_currencies_apart_and_says_what_is_not_known(capsys):
    result, text = record_report(MIXED, Filter(), START), shown(capsys, Filter())
    assert result["savings"]["money"] == [
        {"currency": "EUR", "hourly": 2, "monthly": 1460},
        {"currency": "USD", "hourly": 0.1052, "monthly": 76.796},
    ]
    assert [each["name"] for each in result["removed"] if not each["removedAt"]] == ["b"]
    assert f"by {show_time(START + 600)}" in text
    assert f"4 emptied nodes removed: 32 CPU, 128 GiB, 4 {GPU}." in text
    assert "2.00 EUR and 0.1052 USD an hour. The price of 1 node is not known." in text


def test_history_shows_no_money_without_prices(capsys):
    assert not {"HOURLY", "USD", "cost"} & set(shown(capsys, Filter(node="c")).split())


def test_history_filters_removed_nodes():
    def names(wanted):
        return [each["name"] for each in record_report(MIXED, wanted, START)["removed"]]

    assert (names(Filter(since=START + 61)), names(Filter(node="a"))) == (["b", "c", "d"], ["a"])
    assert record_report(MIXED, Filter(namespace="shop"), START)["savings"] is None


def test_a_node_whose_last_pod_is_still_being_surged_is_not_counted():
    sim = Simulation(machine("a"), machine("b"))
    leader = Leader(sim, {})
    leader.emptied["a"] = emptied()
    sim.put(released(replica("web-0", "a")))
    assert leader.savings.awaiting() == []
    sim.delete("Node", "a")
    leader.write_history()
    assert leader.on_record() == []
