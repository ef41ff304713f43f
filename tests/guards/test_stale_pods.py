"""What is held, and what is concluded of moves, while our copy of the pods is behind."""

import math

import pytest

from reconciler.disruption import ledger
from reconciler.guards import stale_pods
from reconciler.sandbox.objects import node
from reconciler.testing.objects import beside, pod, policy, replicas, running
from tests.support.simulation import Simulation, deployed

TAINTS = "RemovePodsViolatingNodeTaints"


def behind(rules, *pods):
    sim = Simulation(node("bad"), node("good"), *pods).start(rules)
    sim.store.set_pods_behind(True)
    return sim


def test_only_a_nodes_rules_are_enforced_and_the_rest_is_woken():
    rules = policy(TAINTS, {"PodLifeTime": {"maxPodLifeTimeSeconds": 3700}})
    sim = behind(rules, *replicas("old", "good"), *replicas("web", "bad"))
    sim.taint("bad", "broken")
    assert (sim.run(200).evicted, sim.held) == (["web-0"], {"old-0": "stalePods"})
    sim.store.set_pods_behind(False)
    assert sim.run().evicted == ["web-0", "old-0"]


@pytest.mark.parametrize("cause", ["surge", "large namespace", "affinity to another namespace"])
def test_an_eviction_that_the_reads_cannot_cover_waits(cause, monkeypatch):
    rules, pods = policy(TAINTS), replicas("web", "bad")
    if cause == "surge":
        rules, pods = policy(TAINTS, moves={"surge": True}), deployed("web", "bad")
    elif cause == "large namespace":
        monkeypatch.setattr(stale_pods, "MOST_PODS_TO_READ", 0)
    else:
        affinity = beside("db")
        [[term]] = affinity["podAffinity"].values()
        term["namespaces"] = ["data"]
        pods = [*replicas("web", "bad", affinity=affinity), *replicas("db", "good", namespace="data")]
    sim = behind(rules, *pods)
    sim.taint("bad", "broken")
    assert (sim.run().held, sim.evicted, sim.writes) == ({"web-0": "stalePods"}, [], [])
    sim.store.set_pods_behind(False)
    assert sim.run().evicted or sim.writes


@pytest.mark.parametrize(("unseen", "is_read"), [(1, False), (2, True), (math.inf, True)])
def test_the_destination_is_read_unless_more_nodes_have_room_than_can_have_filled_up(unseen, is_read):
    sim = behind(policy(TAINTS), node("spare"), *replicas("web", "bad"))
    sim.accepting = False
    sim.taint("bad", "broken")
    [command] = sim.run().engine.tracker.outbox
    to_read = sim.engine.tracker.confirm(command, [], unseen)
    assert to_read == (command.eviction.destination if is_read else None)
    assert sim.engine.tracker.needs_confirming(command) == is_read


def test_a_replacement_that_we_could_not_see_is_not_late():
    sim = behind(policy(TAINTS), *replicas("web", "bad", "good"))
    sim.taint("bad", "broken")
    assert sim.run(600).evicted == ["web-0"]
    [move] = sim.engine.accounting.replacements
    assert (move.overdue, sim.journal.outcomes) == (False, [])


def test_a_pod_that_a_read_finds_before_the_eviction_is_not_its_replacement():
    sim = behind(policy(TAINTS), *replicas("web", "bad", "good"))
    sim.accepting = False
    sim.taint("bad", "broken")
    assert sim.run().waiting == ["web-0"]
    sim.put(running(pod("web-2", "bad", owner="web")))
    assert [move.replacement for move in sim.engine.accounting.replacements] == [""]
    assert sim.journal.outcomes == []


def test_an_earlier_leaders_move_is_kept_though_its_victim_still_seems_to_run():
    def cluster():
        return Simulation(node("bad"), node("good"), *replicas("web", "bad", "good", "good"))

    first = cluster().start(policy(TAINTS))
    first.taint("bad", "broken")
    text = ledger.encode(first.run().engine.accounting, first.now)

    sim = cluster().start(policy(TAINTS), seconds=10)
    sim.store.set_pods_behind(True)
    ledger.restore(sim.engine.accounting, ledger.read(text), sim.now)
    sim.put(node("spare"))
    sim.taint("good", "broken")
    assert set(sim.run().held.values()) == {"stalePods"}
    assert ledger.read(ledger.encode(sim.engine.accounting, sim.now)).moves
    sim.delete("Pod", "web-0")
    sim.store.set_pods_behind(False)
    assert (set(sim.run().held.values()), sim.evicted) == ({"maxUnavailable"}, [])
