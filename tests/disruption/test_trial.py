"""A profile with `dryRun: true`, beside profiles that really evict."""

from dataclasses import replace

import pytest

from reconciler.disruption import ledger
from reconciler.policy.resources import merge_resources
from reconciler.sandbox.objects import node
from reconciler.testing.chaos import APPS
from reconciler.testing.objects import budget, policy, profile, replicas
from reconciler.testing.simulation import loaded
from tests.engine.test_incremental import TRIALS, instances_of
from tests.guards.scene import TAINTS, loner, loners, scene, written
from tests.policy import policies
from tests.support.commands import input_flags, json_of, text_of
from tests.support.simulation import Chaos, Simulation

OLD = {"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}


def trial(*strategies, name="trial", **keywords):
    return profile(*strategies, name=name, **keywords) | {"dryRun": True}


@pytest.mark.parametrize(
    "settings",
    [
        {"maxNoOfPodsToEvictTotal": 1},
        {"maxNoOfPodsToEvictPerNamespace": 1},
        {"guards": {"rate": {"perSecond": 0.001, "burst": 1}}},
    ],
)
def test_it_has_limits_and_a_rate_of_its_own_and_leaves_the_ledger_alone(settings):
    sim = scene(*loners(3, "a")).start(policy(profiles=[trial(OLD), profile(TAINTS)], **settings)).run(10)
    assert (sim.journal.done, sim.evicted) == (["a-0"], [])
    assert ledger.read(written(sim)).charges == []
    assert sim.engine.findings.by_guard == {}

    sim.taint("a", "broken")
    assert sim.run().evicted == ["a-0"]


@pytest.mark.parametrize("pdb", [[], [budget("web", 1)]], ids=["maxUnavailable", "pdb"])
def test_it_uses_none_of_a_workloads_budget(pdb):
    sim = scene(*replicas("web", "a", "b", "b", "b"), *pdb)
    sim.start(policy(profiles=[trial(OLD), profile(TAINTS)]), window=300).taint("b", "broken")
    assert sim.run(0.1).evicted == ["web-1"]


def test_it_books_no_room():
    big = (
        loner("old", "bad", cpu="6"),
        loner("young", "worse", cpu="6", tolerations=[{"key": "broken", "operator": "Exists"}]),
    )
    sim = scene(*big, loner("filler", "b", cpu="6", owner=None))
    only_old = {TAINTS: {"nodeSelector": "kubernetes.io/hostname=bad"}}
    live = profile({TAINTS: {"includedTaints": ["new"]}}, evictor={"nodeFit": True})
    sim.start(policy(profiles=[trial(only_old), live])).run(10)
    assert sim.journal.done == ["old"]
    sim.taint("worse", "new")
    assert sim.run().evicted == ["young"]


def test_two_trials_hide_no_pod_from_each_other():
    sim = scene(loner()).start(policy(profiles=[trial(TAINTS), trial(OLD, name="other")])).run(600)
    assert (sim.journal.done, sim.evicted) == (["victim", "victim"], [])


def test_going_live_evicts_what_was_reported_and_going_back_stops_at_once():
    sim = scene(loner()).start(policy(profiles=[trial(TAINTS)])).run(10)
    sim.accepting = False
    sim.engine.set_policy(loaded(policy(profiles=[profile(TAINTS, name="trial")])))
    [command] = sim.run().engine.tracker.outbox
    assert sim.engine.tracker.still_wanted(command)
    sim.engine.set_policy(loaded(policy(profiles=[trial(TAINTS)])))
    assert not sim.engine.tracker.still_wanted(command)


def test_putting_a_profile_on_trial_takes_none_of_its_protections_off_the_teams():
    narrow = trial(OLD, evictor={"labelSelector": {"matchLabels": {"canary": "yes"}}})
    team = policies.resource(policies.profile(policies.entry(TAINTS)), namespace="default")
    merged = merge_resources(loaded(policy(profiles=[narrow, profile()])), [team]).policy
    sim = scene(loner()).start(merged)
    assert (sim.evicted, sim.held) == ([], {"victim": "protection"})


def test_a_namesake_on_trial_does_not_reset_a_live_instances_own_limit():
    low = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}, "evictionLimits": {"node": 1}}
    live = profile({"LowNodeUtilization": low})
    sim = scene(*loners(7, "a", cpu="1")).start(policy(profiles=[live])).run(60)
    sim.engine.set_policy(loaded(policy(profiles=[live | {"dryRun": True}, live])))
    assert (len(sim.run(100).journal.done), len(sim.evicted)) == (2, 1)


def test_a_trials_many_waiters_do_not_delay_a_live_pod_that_waits_for_a_node():
    aged = [loner(f"p{index}", f"n{index}", cpu="6") for index in range(200)]
    picky = loner("picky", cpu="6", nodeSelector={"gpu": "yes"})
    sim = Simulation(node("bad", taints=["x"]), *(node(f"n{index}") for index in range(200)), *aged, picky)
    fit = {"nodeFit": True}
    sim.start(policy(profiles=[profile(TAINTS, evictor=fit), trial(OLD, evictor=fit)])).run(60)
    sim.put(node("spare"))
    sim.run(0.001).delete("Node", "spare")
    sim.run(0.1).put(node("gpu", labels={"gpu": "yes"}))
    assert sim.run(0.05).evicted == ["picky"]


def test_a_team_can_put_its_own_policy_on_trial():
    team = policies.resource(policies.profile(policies.entry(TAINTS), dryRun=True), namespace="default")
    merged, verdicts = merge_resources(loaded(policy()), [team])
    sim = scene(loner()).start(merged)
    assert (sim.journal.done, sim.evicted) == (["victim"], [])
    assert verdicts["rules"].message == f"Runs {TAINTS} (dry run)"


@pytest.mark.parametrize("name", TRIALS)
def test_whatever_is_on_trial_the_live_profile_evicts_the_same_pods(name, sampled, few_seeds):
    live = instances_of("RemovePodsViolatingNodeTaints")
    live = replace(live, instances=live.instances[:1], settings=replace(live.settings, max_total=3))
    tried = [
        replace(each, profile=replace(each.profile, dry_run=True)) for each in instances_of(name).instances
    ]
    reported = 0
    for seed in sampled(range(6), none_to_spare=True):
        runs = []
        for rules in (live, replace(live, instances=(*tried, *live.instances))):
            chaos = Chaos(seed, TRIALS[name][0] * 3 + APPS).start(rules, window=60)
            for _ in range(40):
                chaos.change()
                chaos.run(3)
            runs.append((chaos.evicted, sorted(each.uid for each in ledger.read(written(chaos)).charges)))
        assert runs[0] == runs[1], f"seed {seed}"
        reported += len(chaos.journal.done) - len(chaos.evicted)
    assert reported > 0 or few_seeds


def test_plan_and_explain_keep_it_apart(tmp_path):
    objects = node("bad", taints=["broken"]), node("a"), loner(), loner("fine", "a")
    rules = policy(profiles=[trial(OLD), profile(TAINTS)], maxNoOfPodsToEvictTotal=1)
    flags = input_flags(tmp_path, rules, *objects)
    plan = json_of("plan", *flags)
    assert [
        [(each["name"], each["dryRun"]) for each in plan[key]] for key in ("evictions", "trials", "held")
    ] == [
        [("victim", False)],
        [("fine", True)],
        [("victim", True)],
    ]
    assert "would evict 1 pod.\nProfiles on trial would report 1 eviction" in text_of("plan", *flags)
    assert json_of("explain", "default/fine", *flags)["verdict"] == "stays"
    assert "only a profile on trial wants it gone" in text_of("explain", "default/fine", *flags)
    assert json_of("explain", "default/victim", *flags)["verdict"] == "evict"
