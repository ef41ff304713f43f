"""A dry run reports what a real run would evict, each pod once, and keeps nothing for longer than it must."""

import copy
from dataclasses import replace

import pytest

from reconciler.cluster.changes import Field
from reconciler.engine.engine import Engine
from reconciler.engine.plan import PlanRun
from reconciler.model.marks import EVICT
from reconciler.model.pods import Pod
from reconciler.planners.consolidation import ConsolidateNodes
from reconciler.policy.v1alpha2 import in_pass_order
from reconciler.sandbox.objects import node
from reconciler.settings.guards import GuardSettings
from reconciler.testing.chaos import APPS, FIELDS
from reconciler.testing.objects import anti_affinity, budget, policy, replicas, running, spread
from reconciler.testing.simulation import loaded
from tests.engine.test_incremental import TRIALS, instances_of
from tests.guards.scene import TAINTS, arrive, loner, loners, scene
from tests.support.memory import reachable
from tests.support.simulation import Chaos, Simulation

OLD = {"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}
SPREAD = "RemovePodsViolatingTopologySpreadConstraint"
LOW = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}


def dry(sim, rules, seconds=3600):
    sim.start(rules, dry_run=True).run(seconds)
    assert sim.evicted == []
    return sim


def pretended(sim):
    overlay = sim.engine.accounting.overlay
    return len(overlay.pods), len(overlay.bookings)


def test_pods_that_must_take_turns_for_room_are_all_reported():
    pods = *loners(4, "a", cpu="1500m"), *loners(4, "b", cpu="1500m")  # Each node is three quarters full.
    sim = dry(Simulation(node("a"), node("b"), *pods), policy(OLD, evictor={"nodeFit": True}))
    assert (sorted(sim.journal.done), sim.held) == ([pod["metadata"]["name"] for pod in pods], {})


@pytest.mark.parametrize("pdb", [[], [budget("web", 1)]], ids=["maxUnavailable", "pdb"])
def test_so_are_replicas_that_must_go_one_at_a_time(pdb):
    sim = dry(scene(*replicas("web", *["bad"] * 4), *pdb), policy(TAINTS))
    assert sim.journal.done == [f"web-{index}" for index in range(4)]


def test_and_the_siblings_of_an_unready_pod():
    pods = replicas("web", *["bad"] * 4)
    running(pods[0], ready=False)
    assert len(dry(scene(*pods), policy(TAINTS)).journal.done) == 4


def test_and_pods_whose_replacements_need_each_others_room():
    def kept_off(own, other):
        return replicas(own, own, own, cpu="4", tolerations=[{"key": other, "operator": "Exists"}])

    nodes = node("a", taints=["a"]), node("b", taints=["b"])
    sim = dry(Simulation(*nodes, *kept_off("a", "b"), *kept_off("b", "a")), policy(TAINTS))
    assert len(sim.journal.done) == 4


def test_a_crash_loop_is_reported_once_and_forgotten_when_it_ends():
    def enter(state, seconds):
        statuses = [{"name": "app", "restartCount": 9, "state": state}]
        arrive(sim, "crash", "a", ready=False, status={"containerStatuses": statuses}).run(seconds)

    looping = {"podRestartThreshold": 5, "states": ["CrashLoopBackOff"]}
    sim = dry(scene(), policy({"RemovePodsHavingTooManyRestarts": looping}))
    for _ in range(3):
        enter({"waiting": {"reason": "CrashLoopBackOff"}}, 297)
        enter({"running": {}}, 3)
    assert (sim.journal.done, pretended(sim.run(60))) == (["crash"], (0, 0))


def test_room_that_a_replacement_took_stays_taken():
    sim = dry(scene(*loners(5, cpu="5")), policy(TAINTS, evictor={"nodeFit": True}))
    assert (len(sim.journal.done), list(sim.held.values())) == (2, ["nodeFit"] * 3)


def test_a_replacement_with_nowhere_to_go_counts_as_down_until_there_is_room():
    sim = dry(scene(*replicas("web", "bad", "bad", nodeSelector={"disk": "ssd"})), policy(TAINTS))
    assert (sim.journal.done, sim.held) == (["web-0"], {"web-1": "maxUnavailable"})
    sim.put(node("c", labels={"disk": "ssd"}))
    assert sim.run(5).journal.done == ["web-0", "web-1"]


def test_a_replacement_can_take_its_victims_own_place():
    pods = replicas("web", "a", "b", cpu="7")
    assert dry(Simulation(node("a"), node("b"), *pods), policy(OLD)).journal.done == ["web-0", "web-1"]


def test_balancing_stops_where_a_real_run_would():
    sim = dry(Simulation(node("full"), node("a"), node("b"), *loners(7, "full", cpu="1")), policy(LOW))
    assert len(sim.journal.done) == 3


ENDINGS = {
    "the taint goes": (TAINTS, [loner()], lambda sim: sim.taint("bad")),
    "the pod goes": (TAINTS, [loner()], lambda sim: sim.delete("Pod", "victim")),
    "the node goes": (TAINTS, [loner()], lambda sim: sim.delete("Node", "bad")),
    "the node opts out": (
        TAINTS,
        [loner()],
        lambda sim: sim.put(node("bad", taints=["broken"], labels={EVICT: "false"})),
    ),
    "the pod gains a toleration": (TAINTS, [loner()], lambda sim: tolerate(sim, "victim")),
    "the policy excludes the taint": (
        TAINTS,
        [loner()],
        lambda sim: sim.engine.set_policy(loaded(policy({TAINTS: {"excludedTaints": ["broken"]}}))),
    ),
    "the policy protects the pod": (
        TAINTS,
        [loner()],
        lambda sim: sim.engine.set_policy(loaded(policy(TAINTS, evictor={"minReplicas": 2}))),
    ),
    "the policy drops the rule": (TAINTS, [loner()], lambda sim: sim.engine.set_policy(loaded(policy()))),
    "its peer goes": (
        "RemovePodsViolatingInterPodAntiAffinity",
        [loner(on="a", affinity=anti_affinity("peer")), *replicas("peer", "a")],
        lambda sim: sim.delete("Pod", "peer-0"),
    ),
    "its node empties": (LOW, loners(3, "a", cpu="2"), lambda sim: sim.delete("Pod", "a-2")),
}


def tolerate(sim, name):
    pod = sim.get("Pod", name)
    pod["spec"]["tolerations"] = [{"operator": "Exists"}]
    sim.put(pod)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("seconds", [0, 3600], ids=["in mid-move", "long after"])
def test_nothing_is_kept_once_the_violation_has_ended(ending, seconds):
    rule, pods, end = ENDINGS[ending]
    sim = scene(*copy.deepcopy(pods)).start(policy(), dry_run=True)
    sim.engine.set_policy(loaded(policy(rule, guards={"settle": False})))
    assert (len(sim.run(0.5 + seconds).journal.done), pretended(sim)) == (1, (1, 1))
    end(sim)
    assert (len(sim.run(3).journal.done), pretended(sim)) == (1, (0, 0))


def test_nor_if_it_ends_just_after_the_report():
    sim = scene(loner(on="a")).start(policy(TAINTS), dry_run=True)
    # It stops at each yield.
    sim.engine.advance = lambda review, *_, **__: Engine.advance(sim.engine, review, -1)
    sim.taint("a", "repair")
    while not sim.journal.done:
        sim.now += 0.001
        sim.engine.step()
    sim.taint("a")
    assert pretended(sim.run(3)) == (0, 0)


def test_no_scope_goes_on_waiting_for_a_reported_pod_that_has_gone():
    sim = dry(scene(loner()), policy(TAINTS))
    sim.delete("Pod", "victim")
    assert sim.run().engine.findings.by_key == {}


def test_a_violation_that_returns_is_reported_again():
    sim = dry(scene(loner()), policy(TAINTS))
    sim.taint("bad")
    sim.run().taint("bad", "broken")
    assert sim.run(3600).journal.done == ["victim", "victim"]


@pytest.mark.parametrize("unrelated", [0, 1])
def test_a_move_that_only_a_pretended_one_calls_for_is_reported_once_and_ends_with_it(unrelated):
    """The tainted node's pods can only go to the east zone, which unbalances a spread that is even now."""
    rule = {"topologySpreadConstraints": [spread("web", when="ScheduleAnyway")]}
    nodes = (
        node("east", zone="east", labels={"big": ""}),
        node("west", zone="west"),
        node("bad", zone="west", taints=["x"]),
    )
    movers = replicas("web", "bad", "bad", nodeSelector={"big": ""})
    sim = Simulation(*nodes, *movers, *replicas("web", *["east"] * 4, **rule)[2:])
    sim.put(node("other", zone="west", taints=["x"]), *loners(unrelated, "other"))
    dry(sim, policy(TAINTS, {SPREAD: {"constraints": ["ScheduleAnyway"]}}), 86400)
    assert sorted(sim.journal.done)[unrelated:] == ["web-0", "web-1", "web-2"]
    sim.taint("bad")
    assert (len(sim.run(86400).journal.done), pretended(sim)) == (3 + unrelated, (unrelated, unrelated))


def mixed(name, seed):
    """A random cluster, and a policy of this strategy and a rival, with the guards that need no time on."""
    chaos = Chaos(seed, TRIALS[name][0] * 3 + APPS)
    for _ in range(15):
        chaos.change(
            chaos.pick([field for field in FIELDS if field not in (Field.POD_LEAVING, Field.BOOKING)])
        )
    own, rival = instances_of(name), instances_of("RemovePodsViolatingNodeTaints").instances[0]
    instances = in_pass_order([own.instances[seed % len(own.instances)], replace(rival, id="rival")])
    guards = own.settings.guards.model_copy(update={"max_unavailable": GuardSettings().max_unavailable})
    settings = replace(own.settings, guards=guards, max_total=chaos.pick([None, None, 2]))
    return chaos, replace(own, instances=instances, settings=settings)


@pytest.mark.parametrize("name", TRIALS)
def test_its_first_pass_is_the_plan(name, sampled, few_seeds):
    compared = 0
    for seed in sampled(range(200 if name == "MakeRoomForPendingPods" else 100)):  # It seldom finds a move.
        chaos, rules = mixed(name, seed)
        planned = [
            (each.id, step.pod.name, step.destination)
            for each, step in PlanRun(chaos.store, rules).run().evictions
        ]
        reported = []

        def note(command, step, reported=reported):
            reported.append((command.owner.id, step.pod.name, step.destination))

        chaos.journal.evicted = note
        chaos.start(rules, dry_run=True, seconds=0)
        assert reported == planned, f"seed {seed}"
        compared += len([each for each in planned if each[0] != "rival"])
    assert compared >= 5 or few_seeds


@pytest.mark.parametrize("name", TRIALS)
def test_it_comes_to_rest_after_any_change_and_leaves_nothing_behind(name, sampled):
    for seed in sampled(range(6)):
        chaos, rules = mixed(name, seed)
        chaos.start(replace(rules, settings=replace(rules.settings, max_total=None)), dry_run=True)
        for step in range(30):
            chaos.change()
            before = len(chaos.journal.done)
            reported = chaos.run(40).journal.done[before:]
            assert len(reported) == len(set(reported)), f"seed {seed}, step {step}"
        for pod in chaos.names("Pod"):
            chaos.delete("Pod", pod)
        chaos.run(3600).engine.prune()
        assert pretended(chaos) == (0, 0)
        # The copy of a strategy that probes the real cluster keeps its last choice until it is next asked.
        ends, own = [chaos, chaos.journal], [each.strategy.inner for each in chaos.engine.instances]
        ends += [
            each
            for each in reachable(chaos.engine, ends)
            if isinstance(each, ConsolidateNodes) and each not in own
        ]
        assert not [each for each in reachable(chaos.engine, ends) if isinstance(each, Pod)]
