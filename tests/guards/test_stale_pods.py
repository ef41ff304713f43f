"""What is held, and what is concluded of moves, while our copy of the pods is behind."""

import pytest

from reconciler.disruption import ledger
from reconciler.guards import stale_pods
from reconciler.sandbox.objects import node
from reconciler.testing.objects import pod, policy, replicas, running
from tests.support.simulation import Simulation, deployed

TAINTS = "RemovePodsViolatingNodeTaints"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def behind(rules, *pods):
    sim = Simulation(node("bad"), node("good", labels={"pool": "web"}), *pods)
    sim.store.set_pods_behind(True)
    return sim.start(rules)


def test_only_taints_are_enforced_and_the_rest_is_woken():
    old = {"matchLabels": {"app": "old"}}
    rules = policy(TAINTS, {"PodLifeTime": {"maxPodLifeTimeSeconds": 3700, "labelSelector": old}})
    sim = behind(rules, *replicas("old", "good"), *replicas("web", "bad", "good"))
    sim.taint("bad", "broken")
    assert (sim.run(200).evicted, sim.held) == (["web-0"], {"old-0": "stalePods"})
    sim.store.set_pods_behind(False)
    assert sim.run().evicted == ["web-0", "old-0"]


@pytest.mark.parametrize("cause", ["surge", "large namespace", "last replica", "nodeFit", "node affinity"])
def test_an_eviction_that_the_reads_cannot_cover_waits(cause, monkeypatch):
    rules, pods = policy(TAINTS), replicas("web", "bad", "good")
    if cause == "surge":
        rules, pods = policy(TAINTS, moves={"surge": True}), deployed("web", "bad")
    elif cause == "large namespace":
        monkeypatch.setattr(stale_pods, "MOST_PODS_TO_READ", 0)
    elif cause == "last replica":
        pods = replicas("web", "bad")
    elif cause == "nodeFit":
        rules = policy(TAINTS, evictor={"nodeFit": True})
    else:
        rules = policy({"RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [REQUIRED]}})
        term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
        affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
        pods = replicas("web", "bad", "good", affinity=affinity)
    sim = behind(rules, *pods)
    sim.taint("bad", "broken")
    assert (sim.run().held, sim.evicted, sim.writes) == ({"web-0": "stalePods"}, [], [])
    sim.store.set_pods_behind(False)
    assert sim.run().evicted or sim.writes


def test_an_eviction_that_needs_a_destination_is_called_off_when_the_pods_fall_behind():
    sim = Simulation(node("bad"), node("good"), *replicas("web", "bad")).start(policy(TAINTS))
    sim.accepting = False
    sim.taint("bad", "broken")
    [command] = sim.run().engine.tracker.outbox
    assert sim.engine.tracker.still_wanted(command)
    sim.store.set_pods_behind(True)
    assert not sim.engine.tracker.still_wanted(command)


def test_a_decision_on_an_owner_that_was_behind_is_made_again_though_its_watch_has_caught_up():
    sim = Simulation(node("bad"), node("good"), *deployed("web", "bad", "good")).start(policy(TAINTS))
    sim.accepting = False
    sim.store.workloads["Deployment"].set_behind(True)
    sim.taint("bad", "broken")
    [command] = sim.run().engine.tracker.outbox
    sim.store.workloads["Deployment"].set_behind(False)
    assert sim.engine.tracker.needs_confirming(command)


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
