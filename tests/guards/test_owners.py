"""Only what comes back is evicted, whoever owns it."""

from dataclasses import replace
from itertools import permutations

import pytest

from reconciler.model.durations import show_time
from reconciler.model.marks import EVICT, EVICTION_IN_PROGRESS, REQUEST_EVICT_ONLY
from reconciler.sandbox.objects import node
from reconciler.strategies.registry import STRATEGIES
from reconciler.testing.objects import START, budget, policy, replicas
from tests.engine.test_incremental import TRIALS, instances_of
from tests.guards.scene import DUPLICATES, TAINTS, arrive, change, enforcing, hold_of, loner, scene, terminate
from tests.support.objects import service, statefulset
from tests.support.operators import leader_worker_set, rollout_marks, rollout_pods
from tests.support.simulation import Chaos, Simulation, deployed

CUSTOM = "Database.example.com"
LIFETIME = {"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}
ROLLING = "strimzi.io/manual-rolling-update"
WIDE = {"cpu": "20"}


def members(*nodes, **template):
    return replicas("db", *nodes, owner_kind=CUSTOM, **template)


def ordered(*nodes):
    owner = statefulset("db", len(nodes))
    del owner["spec"]["podManagementPolicy"]
    return [*replicas("db", *nodes, owner_kind="StatefulSet"), owner]


def set_ready(sim, name, ready):
    return change(sim, "Pod", name, status={"conditions": [{"type": "Ready", "status": str(ready)}]})


@pytest.mark.parametrize("restart_policy", ["Never", "OnFailure"])
@pytest.mark.parametrize(
    ("strategy", "on", "evictions"), [(DUPLICATES, "a", 0), (TAINTS, "bad", 0), (LIFETIME, "a", 1)]
)
def test_a_pod_that_runs_to_completion_goes_only_by_an_explicit_rule(restart_policy, strategy, on, evictions):
    evicted, held = scene(*members(on, on, restartPolicy=restart_policy)).plan(policy(strategy))
    assert (len(evicted), "jobs" in held.values()) == (evictions, not evictions)


@pytest.mark.parametrize(("strategy", "on"), [(DUPLICATES, "a"), (TAINTS, "bad")])
@pytest.mark.parametrize(
    "exempt",
    [
        {"owner_kind": CUSTOM, "annotations": {EVICT: "true"}},
        {"owner_kind": "Job", "annotations": {EVICT: "true"}},
        {"owner_kind": CUSTOM, "annotations": {REQUEST_EVICT_ONLY: ""}},
        {"owner_kind": "VirtualMachineInstance"},
    ],
)
def test_a_mark_or_a_migration_lets_it_go(strategy, on, exempt):
    assert len(scene(*replicas("vm", on, on, restartPolicy="Never", **exempt)).plan(policy(strategy))[0]) == 1


@pytest.mark.parametrize("value", ["", "no"])
def test_no_other_value_of_that_mark_does(value):
    sim = scene(*members("bad", restartPolicy="Never", annotations={EVICT: value}))
    assert sim.plan(policy(TAINTS)) == ([], {"db-0": "jobs"})


def test_a_job_of_another_group_does_not_use_the_built_in_ones_retries():
    built_in = {"kind": "Job", "metadata": {"name": "work", "namespace": "default"}, "spec": {}}
    sim = scene(built_in, *replicas("work", "bad", owner_kind="Job.batch.volcano.sh"))
    assert sim.plan(policy(TAINTS)) == ([], {"work-0": "jobs"})


@pytest.mark.parametrize(("strategy", "evicted"), [(TAINTS, []), (LIFETIME, ["victim"])])
def test_an_owner_that_is_no_controller_promises_nothing(strategy, evicted):
    pod = loner(owner_kind="ConfigMap")
    pod["metadata"]["ownerReferences"][0]["controller"] = False
    assert scene(pod).plan(policy(strategy)) == (evicted, {} if evicted else {"victim": "replacement"})


@pytest.mark.parametrize(("guards", "outcomes"), [({}, []), ({"replacement": False}, ["futile"])])
def test_its_replacement_is_awaited_only_if_the_policy_trusts_such_owners(guards, outcomes):
    pods = replicas("web", "a", "a", owner_kind="ConfigMap")
    for each in pods:
        each["metadata"]["ownerReferences"][0]["controller"] = False
    assert scene(*pods).start(policy(LIFETIME, guards=guards)).run(600).journal.outcomes == outcomes


@pytest.mark.parametrize("guards", [{}, {"replacement": False}])
def test_no_node_is_emptied_of_a_pod_with_no_controller(guards):
    rules = policy({"ConsolidateNodes": {"minNodes": 1}}, moves={"steer": True}, guards=guards)
    pod, fixed = loner(on="a"), loner("fixed", "b", owner=None)
    assert Simulation(node("a"), node("b"), pod, fixed).plan(rules)[0] == ["victim"]
    pod["metadata"]["ownerReferences"][0]["controller"] = False
    assert Simulation(node("a"), node("b"), pod, fixed).plan(rules)[0] == []


@pytest.mark.parametrize("kind", ["StatefulSet.apps.kruise.io", "StatefulSet.example.com", "StatefulSet"])
def test_a_namesake_that_is_scaled_to_zero_says_nothing_of_the_pod(kind):
    namesake = statefulset("db", 0)
    if kind == "StatefulSet":
        namesake["metadata"]["uid"] = "another"
    assert enforcing(namesake, *replicas("db", "bad", owner_kind=kind, **WIDE)).held == {
        "db-0": "lastReplica"
    }


def test_pods_of_two_unknown_owners_with_one_name_do_not_stand_in_for_each_other():
    other = loner("other", "a", owner="db", owner_kind="Database.elsewhere.com")
    assert enforcing(*members("bad", **WIDE), other).held == {"db-0": "lastReplica"}


def test_nor_do_they_share_a_budget():
    others = [loner(f"other-{i}", "a", owner="db", owner_kind="Database.elsewhere.com") for i in range(6)]
    assert len(enforcing(*members("bad", "bad", "a"), *others).evicted) == 1


@pytest.mark.parametrize("name", ["db-1", "db-new"])
def test_a_member_of_an_unknown_owner_is_down_until_it_is_back(name):
    sim = enforcing(*members("a", "b", "b"))
    terminate(sim, "db-1").taint("a", "broken")
    assert sim.run(600).held == {"db-0": "maxUnavailable"}
    sim.delete("Pod", "db-1")
    assert sim.run(20).evicted == []
    assert arrive(sim, name, "b", app="db", owner_kind=CUSTOM, ready=False).evicted == []
    assert set_ready(sim, name, True).evicted == ["db-0"]


def test_one_that_was_replaced_while_it_exited_is_not_waited_for():
    sim = enforcing(*members("a", "b", "b"))
    arrive(terminate(sim, "db-1"), "db-new", "b", app="db", owner_kind=CUSTOM).taint("a", "broken")
    sim.delete("Pod", "db-1")
    assert sim.run().evicted == ["db-0"]


@pytest.mark.parametrize(("conditions", "wait"), [([], 300), (["DisruptionTarget"], 3600)])
def test_one_that_does_not_come_back_was_scaled_away(conditions, wait):
    sim = enforcing(*members("a", "b", "b"))
    change(
        sim, "Pod", "db-1", status={"conditions": [{"type": each, "status": "True"} for each in conditions]}
    )
    sim.delete("Pod", "db-1")
    sim.taint("a", "broken")
    assert (sim.run(wait - 5).evicted, sim.run(10).evicted) == ([], ["db-0"])


def test_the_hold_names_a_member_that_is_stuck():
    sim = terminate(enforcing(*members("a", "b", "b")), "db-1")
    sim.taint("a", "broken")
    assert "db-1 being replaced or gone" in hold_of(sim.run(), "db-0").lifted_by


def one_set_for_each_member(*nodes, controllers="db db db"):
    objects = []
    for name, on, controller in zip("xyz", nodes, controllers.split(), strict=True):
        owner = statefulset(name, 1)
        reference = {
            "apiVersion": "example.com/v1",
            "kind": "Database",
            "name": controller,
            "controller": True,
        }
        owner["metadata"]["ownerReferences"] = [reference]
        objects += [owner, *replicas(name, on, owner_kind="StatefulSet")]
    return objects


def test_the_stateful_sets_of_one_operators_object_share_a_budget():
    assert len(enforcing(*one_set_for_each_member("bad", "bad", "worse", controllers="a b c")).evicted) == 3
    sim = enforcing(*one_set_for_each_member("bad", "bad", "a"))
    assert (sim.run(60).evicted, sim.held) == (["x-0"], {"y-0": "maxUnavailable"})
    assert arrive(sim, "x-0", "b", app="x", owner_kind="StatefulSet").evicted == ["x-0", "y-0"]


def test_and_wait_for_each_other():
    sim = set_ready(enforcing(*one_set_for_each_member("a", "b", "b")), "y-0", False)
    sim.taint("a", "broken")
    assert sim.run().held == {"x-0": "maxUnavailable"}
    assert change(sim, "StatefulSet", "y", spec={"replicas": 0}).evicted == ["x-0"]


@pytest.mark.parametrize("replaced", [True, False])
@pytest.mark.parametrize("listed", [list, lambda pods: pods[::-1]])
def test_a_failed_member_is_down_unless_a_newer_pod_exists(replaced, listed):
    pods = members("bad", "a", "b")
    failed_at = show_time(START - 600)
    pods[1]["status"] = {
        "phase": "Failed",
        "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": failed_at}],
    }
    if replaced:
        pods[2]["metadata"]["creationTimestamp"] = failed_at
    assert scene(*listed(pods)).plan(policy(TAINTS))[0] == (["db-0"] if replaced else [])


@pytest.mark.parametrize("phase", ["Failed", "Succeeded"])
def test_a_member_that_the_kubelet_stopped_is_down_whatever_its_exit_code(phase):
    sim = change(enforcing(*members("a", "b", "b")), "Pod", "db-1", status={"phase": phase, "conditions": []})
    sim.taint("a", "broken")
    assert sim.run(600).held == {"db-0": "maxUnavailable"}


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_member_that_was_replaced_twice_is_not_down(order):
    pods = [loner(f"try-{index}", "a", owner="db", owner_kind=CUSTOM) for index in range(3)]
    for each, age in zip(pods, [3000, 2000, 1000], strict=True):
        each["metadata"]["creationTimestamp"] = show_time(START - age)
    for each, age in zip(pods, [2000, 1000], strict=False):
        ended = {"type": "Ready", "status": "False", "lastTransitionTime": show_time(START - age)}
        each["status"] = {"phase": "Failed", "conditions": [ended]}
    assert enforcing(*members("bad", "b"), *(pods[index] for index in order)).evicted == ["db-0"]


@pytest.mark.parametrize(
    ("selectors", "evicted"),
    [
        ([rollout_marks("blue")], []),
        ([rollout_marks("blue"), {"app": "shop"}], []),
        ([{"app": "shop"}, rollout_marks("green")], ["blue-0"]),
        ([], []),  # We have been told of no Service at all.
    ],
)
def test_another_revision_stands_in_only_behind_the_same_services(selectors, evicted):
    services = [service(f"s{index}", each) for index, each in enumerate(selectors)]
    sim = enforcing(*rollout_pods("blue", "bad", **WIDE), *rollout_pods("green", "a"), *services)
    assert (sim.evicted, sim.held) == (evicted, {} if evicted else {"blue-0": "lastReplica"})


def test_a_promotion_lets_the_old_revision_go():
    pods = [*rollout_pods("blue", "bad", **WIDE), *rollout_pods("green", "a")]
    sim = enforcing(*pods, service("active", rollout_marks("blue")))
    sim.put(service("active", rollout_marks("green")))
    assert sim.run().evicted == ["blue-0"]


def test_the_preview_does_not_widen_the_active_revisions_budget():
    pods = [*rollout_pods("blue", *["bad"] * 4), *rollout_pods("green", *"aabb")]
    assert len(enforcing(*pods, service("active", rollout_marks("blue"))).evicted) == 1


@pytest.mark.parametrize(("selector", "evictions"), [({"app": "shop"}, 1), (rollout_marks("blue"), 2)])
def test_nor_does_a_pdb_that_counts_the_preview_too(selector, evictions):
    pods, pdb = [*rollout_pods("blue", *["bad"] * 2, "a"), *rollout_pods("green", *"aa")], budget("shop", 2)
    pdb["spec"]["selector"] = {"matchLabels": selector}
    assert len(enforcing(*pods, pdb, service("active", rollout_marks("blue"))).evicted) == evictions


@pytest.mark.parametrize("knows_owner", [True, False])
def test_an_ordered_pod_stays_while_a_lower_one_is_down(knows_owner):
    objects = ordered("a", "a", "a", "a", "b")
    sim = enforcing(*(objects if knows_owner else objects[:-1]))
    set_ready(sim, "db-0", False).taint("b", "broken")
    assert (sim.run(600).held, "db-0 is down" in hold_of(sim, "db-4").why) == ({"db-4": "replacement"}, True)
    assert set_ready(sim, "db-0", True).evicted == ["db-4"]


@pytest.mark.parametrize(("missing", "knows_owner"), [(0, True), (2, True), (2, False)])
def test_or_is_missing(missing, knows_owner):
    objects = ordered("a", "a", "a", "a", "bad")
    del objects[missing]
    assert enforcing(*(objects if knows_owner else objects[:-1])).held == {"db-4": "replacement"}


def test_or_was_seen_to_go():
    sim = enforcing(*ordered("a", "a", "a", "a", "b")[:-1])
    sim.delete("Pod", "db-0")
    sim.taint("b", "broken")
    assert "db-0 is down" in hold_of(sim.run(200), "db-4").why


def test_unless_its_owner_can_skip_ordinals():
    pods = replicas("db", "a", "a", "a", "bad", owner_kind="StatefulSet.apps.kruise.io")
    del pods[1]
    assert enforcing(*pods).evicted == ["db-3"]


def test_a_higher_one_that_is_down_does_not_matter():
    sim = set_ready(enforcing(*ordered("b", "a", "a", "a", "a")), "db-4", False)
    sim.taint("b", "broken")
    assert sim.run().evicted == ["db-0"]


def test_nor_does_a_lower_one_of_a_parallel_set():
    sim = enforcing(statefulset("db", 5), *replicas("db", *"aaaab", owner_kind="StatefulSet"))
    set_ready(sim, "db-0", False).taint("b", "broken")
    assert sim.run().evicted == ["db-4"]


@pytest.mark.parametrize("nodes", [["bad", "a", "a", "a", "worse"], ["worse", "a", "a", "a", "bad"]])
def test_two_pods_of_an_ordered_set_never_go_together(nodes):
    sim = enforcing(*ordered(*nodes))
    assert (len(sim.evicted), list(sim.held.values())) == (1, ["replacement"])


@pytest.mark.parametrize(
    ("nodes", "evicted"), [(["a", "b", "a", "bad"], ["db-3", "db-1"]), (["a", "bad", "a", "b"], ["db-1"])]
)
def test_a_victim_that_does_not_return_holds_only_the_pods_above_it(nodes, evicted):
    sim = enforcing(*ordered(*nodes)[:-1], budget("db", 2), guards={"backoff": False})
    sim.put(budget("db", 3))
    sim.taint("b", "broken")
    assert (len(sim.run(100).evicted), sim.run(100).evicted) == (1, evicted)


def test_any_new_pod_ends_the_wait_for_a_replacement_that_is_overdue():
    sim = enforcing(*replicas("db", "b", "a", "bad", owner_kind="StrimziPodSet")).run(600)
    sim.taint("b", "broken")
    assert sim.run().held == {"db-0": "maxUnavailable"}
    assert arrive(sim, "db-7", "a", app="db", owner_kind="StrimziPodSet").evicted == ["db-2", "db-0"]


def test_a_stateful_sets_new_pod_is_not_taken_for_the_replacement_of_another():
    sim = enforcing(statefulset("db", 3), *replicas("db", "bad", "a", "a", owner_kind="StatefulSet"))
    assert arrive(sim, "db-3", "b", app="db", owner_kind="StatefulSet").journal.outcomes == []
    assert arrive(sim, "db-0", "b", app="db", owner_kind="StatefulSet").journal.outcomes == ["helped"]


def on_delete(on, newest):
    owner = statefulset("db", 2) | {"status": {"updateRevision": newest}}
    owner["spec"]["updateStrategy"] = {"type": "OnDelete"}
    labels = {"controller-revision-hash": "db-old"}
    return scene(owner, *replicas("db", on, on, owner_kind="StatefulSet", labels=labels))


def test_balance_upgrades_no_pod():
    sim = on_delete("a", "db-new").start(policy(DUPLICATES, guards={"settle": False}))
    assert (sim.evicted, set(sim.held.values())) == ([], {"replacement"})
    assert len(change(sim, "StatefulSet", "db", status={"updateRevision": "db-old"}).evicted) == 1


def test_nor_where_an_owner_that_cannot_be_read_has_two_revisions():
    pods = replicas("db", "a", "a", owner_kind="StatefulSet")
    assert len(scene(*pods).plan(policy(DUPLICATES))[0]) == 1
    pods[1]["metadata"]["labels"]["controller-revision-hash"] = "db-new"
    assert scene(*pods).plan(policy(DUPLICATES)) == ([], {"db-0": "replacement", "db-1": "replacement"})


def test_a_taint_does_and_the_reason_says_so():
    sim = on_delete("bad", "db-new")
    sim.accepting = False
    [command] = sim.start(policy(TAINTS)).engine.tracker.outbox
    assert "would come back as the revision db-new" in command.eviction.reason


@pytest.mark.parametrize("mark", [{EVICTION_IN_PROGRESS: ""}, {ROLLING: "true"}])
def test_a_pod_that_its_operator_is_removing_is_leaving_already(mark):
    pods = members("bad", "bad", "a")
    pods[0]["metadata"]["annotations"] = mark
    sim = enforcing(*pods).run(3600)
    assert (sim.evicted, sim.held) == ([], {"db-1": "maxUnavailable"})
    assert change(sim, "Pod", "db-0", metadata={"annotations": {}}).evicted == ["db-0"]


@pytest.mark.parametrize("mark", [{EVICTION_IN_PROGRESS: ""}, {ROLLING: "true"}])
def test_it_counts_against_a_pdb_whose_status_has_it_as_healthy(mark):
    pods = members("a", "bad", "a")
    pods[0]["metadata"]["annotations"] = mark
    sim = enforcing(*pods, budget("db", 1, 3, 2))
    assert (sim.held, terminate(sim, "db-0").held) == ({"db-1": "pdb"}, {"db-1": "pdb"})
    sim.delete("Pod", "db-0")
    assert sim.run().evicted == ["db-1"]


def test_an_eviction_with_an_unclear_reply_goes_on_in_the_background_once_the_pod_is_marked():
    sim = scene(*members("bad", "bad", "a"))
    sim.accepting = False
    sim.answer(sim.start(policy(TAINTS)).engine.tracker.outbox.popleft(), "unknown")
    change(sim, "Pod", "db-0", metadata={"annotations": {ROLLING: "true"}}).run(120)
    assert (sim.waiting, sim.journal.failures) == ([], [])
    sim.delete("Pod", "db-0")
    assert sim.run().journal.done == ["db-0"]


@pytest.mark.parametrize(
    ("objects", "kinds"),
    [
        (deployed("web", "bad"), ["ReplicaSet", "Deployment"]),
        (leader_worker_set(["bad", "a"]), ["StatefulSet", "LeaderWorkerSet", "leaderworkerset"]),
        (members("bad"), ["Database", CUSTOM]),
        (replicas("nightly-29345678", "bad", owner_kind="Job", annotations={EVICT: "true"}), ["CronJob"]),
        (rollout_pods("blue", "bad"), ["Rollout"]),
        (replicas("db", "bad", owner_kind="StatefulSet.apps.kruise.io"), ["StatefulSet.apps.kruise.io"]),
    ],
)
def test_an_owner_can_be_excluded_by_its_own_kind_or_that_of_the_real_owner(objects, kinds):
    def evictions(kind):
        return len(scene(node("c"), *objects).plan(policy({TAINTS: {"excludeOwnerKinds": [kind]}}))[0])

    assert [evictions(kind) for kind in (*kinds, "DaemonSet")] == [*[0] * len(kinds), 1]


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_takes_exclude_owner_kinds(name, sampled):
    def evicts(kinds, seeds):
        rules = instances_of(name)
        specs = [
            replace(each, args=each.args.model_copy(update={"exclude_owner_kinds": kinds}))
            for each in rules.instances
        ]
        rules = replace(rules, instances=tuple(specs))
        return any(Chaos(seed, TRIALS[name][0]).start(rules).run(400).evicted for seed in seeds)

    assert evicts(["Job"], range(16))
    assert not evicts(["ReplicaSet"], sampled(range(16)))
