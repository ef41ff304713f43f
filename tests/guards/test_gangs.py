"""A gang stays put for balance, and counts as one replica of its service."""

import pytest

from reconciler.model.marks import EVICT, WINDOW
from reconciler.sandbox.objects import node
from reconciler.testing.objects import budget, policy, replicas, running
from tests.guards.scene import DUPLICATES, TAINTS, change, enforcing, hold_of, scene, terminate
from tests.support.objects import statefulset
from tests.support.operators import leader_worker_set, lws_pod, ray_cluster, ray_pod
from tests.support.simulation import deployed

BALANCE = policy(DUPLICATES, guards={"settle": False})
RUN = "example.com/run"


def requesting(objects, name, cpu):
    [pod] = [each for each in objects if each["kind"] == "Pod" and each["metadata"]["name"] == name]
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpu
    return objects


@pytest.mark.parametrize(
    ("marks", "is_gang"),
    [
        ({}, False),
        ({"labels": {"jobset.sigs.k8s.io/jobset-name": "x"}}, True),
        ({"labels": {"training.kubeflow.org/job-name": "x"}}, True),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "x"}}, True),
        ({"labels": {"kueue.x-k8s.io/pod-group-name": "x"}}, True),
        ({"annotations": {"kueue.x-k8s.io/pod-group-name": "x"}}, True),
        ({"annotations": {"scheduling.k8s.io/group-name": "x"}}, True),
        ({"annotations": {"scheduling.volcano.sh/group-name": "x"}}, True),
        ({"annotations": {"pod-group-name": "x"}}, True),
        ({"annotations": {"yunikorn.apache.org/task-group-name": "x"}}, True),
        ({"labels": {"ray.io/cluster": "x", "ray.io/worker-group-replica-name": "y"}}, True),
        ({"schedulingGroup": {"podGroupName": "x"}}, True),
        ({"workloadRef": {"name": "x", "podGroup": "y"}}, True),
        # Volcano and Kueue put ordinary workloads in groups too.
        ({"annotations": {"scheduling.k8s.io/group-name": "podgroup-1234"}}, False),
        (
            {
                "annotations": {
                    "kueue.x-k8s.io/pod-group-name": "x",
                    "kueue.x-k8s.io/pod-suspending-parent": "statefulset",
                }
            },
            False,
        ),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "x"}, "annotations": {EVICT: "true"}}, False),
    ],
)
def test_a_gang_is_not_moved_for_balance(marks, is_gang):
    evicted, held = scene(*replicas("web", "a", "a", **marks)).plan(BALANCE)
    assert (len(evicted), set(held.values())) == ((0, {"gangs"}) if is_gang else (1, set()))


def test_a_schedulers_group_of_one_pod_is_no_gang():
    pods = replicas("web", "a", "a")
    for each in pods:
        each["metadata"]["annotations"] = {"pod-group-name": f"pg-{each['metadata']['name']}"}
    assert len(scene(*pods).plan(BALANCE)[0]) == 1


@pytest.mark.parametrize(("size", "evictions"), [(1, 1), (2, 0)])
def test_a_leader_worker_set_with_no_workers_is_balanced(size, evictions):
    sim = scene(*leader_worker_set(["a"] * size, ["a"] * size))
    assert len(sim.plan(BALANCE)[0]) == evictions


@pytest.mark.parametrize(
    ("settings", "evictions"),
    [
        ({}, 1),
        ({"workloads": {"gangLabels": [RUN]}}, 0),
        ({"workloads": {"gangLabels": [RUN]}, "guards": {"gangs": False}}, 1),
    ],
)
def test_a_policy_can_name_a_gang_label(settings, evictions):
    sim = scene(*replicas("web", "a", "a", labels={RUN: "1"}))
    assert len(sim.plan(policy(DUPLICATES, **settings))[0]) == evictions


@pytest.mark.parametrize("says_size", [True, False])
@pytest.mark.parametrize("with_owners", [True, False])
def test_the_next_group_waits_through_every_stage_of_the_first_ones_restart(says_size, with_owners):
    size = 2 if says_size else None
    sim = enforcing(
        *leader_worker_set(["a", "bad"], ["a", "bad"], says_size=says_size, with_owners=with_owners)
    )

    def stays_held():
        assert (sim.run(20).evicted, sim.held) == (["llm-0-1"], {"llm-1-1": "maxUnavailable"})

    stays_held()
    terminate(sim, "llm-0")
    stays_held()
    sim.delete("Pod", "llm-0")
    if with_owners:
        sim.delete("StatefulSet", "llm-0")
    stays_held()
    sim.put(lws_pod(0, 0, "a", size))
    stays_held()
    sim.put(lws_pod(0, 1, "b", size, ready=False, age=0))
    stays_held()
    change(sim, "Pod", "llm-0-1", status={"conditions": [{"type": "Ready", "status": "True"}]})
    assert sim.evicted == ["llm-0-1", "llm-1-1"]
    assert sim.journal.outcomes == ["helped"]


@pytest.mark.parametrize("with_owners", [True, False])
def test_a_new_process_sees_that_a_group_lacks_a_member(with_owners):
    objects = leader_worker_set(["a", "a"], ["a", "bad"], says_size=not with_owners, with_owners=with_owners)
    del objects[1]
    assert scene(*objects).plan(policy(TAINTS)) == ([], {"llm-1-1": "maxUnavailable"})


def test_a_terminating_member_does_not_hide_that_another_group_lacks_one():
    sim = enforcing(*leader_worker_set(["a", "bad", "a"], ["a", "bad", "a"], says_size=False)).run(60)
    terminate(sim, "llm-1-2").engine.start("check")
    assert sim.run().evicted == ["llm-0-1"]


def test_the_members_of_one_group_go_together():
    sim = scene(*leader_worker_set(["bad", "bad", "worse"], ["a", "a", "bad"]))
    evicted, held = sim.plan(policy(TAINTS))
    assert (sorted(evicted), held) == (["llm-0", "llm-0-1", "llm-0-2"], {"llm-1-2": "maxUnavailable"})


def test_a_share_of_the_groups_can_go_at_once():
    evicted, held = scene(*leader_worker_set(*[["a", "bad"]] * 8)).plan(policy(TAINTS))
    assert (len(evicted), len(held)) == (2, 6)


def test_a_budget_that_counts_pods_does_not_let_every_group_go():
    everything = budget("llm", allowed=2)
    everything["spec"]["selector"] = {}
    sim = scene(*leader_worker_set(["a", "bad"], ["a", "bad"]), everything)
    assert sim.plan(policy(TAINTS)) == (["llm-0-1"], {"llm-1-1": "maxUnavailable"})


def test_an_eviction_is_called_off_if_the_other_group_fails_before_it_is_sent():
    sim = scene(*leader_worker_set(["a", "bad"], ["a", "b"]))
    sim.accepting = False
    assert sim.start(policy(TAINTS)).waiting == ["llm-0-1"]
    sim.accepting = True
    change(sim, "Pod", "llm-1", status={"conditions": []})
    assert (sim.evicted, sim.held) == ([], {"llm-0-1": "maxUnavailable"})


def test_a_lifetime_rule_takes_one_group_at_a_time():
    sim = scene(*leader_worker_set(["a", "b"], ["a", "b"]))
    evicted, _ = sim.plan(policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}))
    assert sorted(evicted) == ["llm-0", "llm-0-1"]


@pytest.mark.parametrize("stranded", ["llm-0", "llm-0-1"])
def test_the_last_group_stays_unless_each_member_has_a_node(stranded):
    objects = requesting(leader_worker_set(["large", "bad"]), stranded, "20")
    sim = enforcing(node("large", cpu="32", unschedulable=True), *objects)
    assert (sim.evicted, sim.held) == ([], {"llm-0-1": "lastReplica"})
    sim.put(node("new", cpu="32"))
    assert sim.run().evicted == ["llm-0-1"]


def test_the_members_of_the_last_group_do_not_count_on_the_same_room():
    objects = requesting(requesting(leader_worker_set(["bad", "worse"]), "llm-0", "20"), "llm-0-1", "20")
    sim = enforcing(node("large", cpu="32"), *objects)
    assert (sim.evicted, set(sim.held.values())) == ([], {"lastReplica"})


def test_a_group_with_nowhere_to_go_leaves_while_another_serves():
    objects = requesting(leader_worker_set(["a", "bad"], ["a", "b"]), "llm-0-1", "20")
    assert enforcing(*objects).evicted == ["llm-0-1"]


@pytest.mark.parametrize("is_ready", [True, False])
@pytest.mark.parametrize("mark", [{EVICT: "false"}, {WINDOW: "unreadable"}])
def test_a_member_that_must_stay_keeps_its_gang(mark, is_ready):
    objects = leader_worker_set(["a", "bad"])
    objects[0]["metadata"]["annotations"] |= mark
    running(objects[1], ready=is_ready)
    sim = enforcing(*objects)
    assert (sim.held, "default/llm-0 must stay" in hold_of(sim, "llm-0-1").why) == (
        {"llm-0-1": "gangs"},
        True,
    )
    assert change(sim, "Pod", "llm-0", metadata={"annotations": {}}).evicted == ["llm-0-1"]


def test_so_does_one_that_the_evictor_protects():
    objects = leader_worker_set(["a", "bad"])
    objects[0]["spec"]["volumes"] = [{"name": "cache", "emptyDir": {}}]
    assert enforcing(*objects).held == {"llm-0-1": "gangs"}


def expendable(objects):
    for each in objects:
        each["metadata"]["annotations"][EVICT] = "true"
    return objects


def test_the_evict_annotation_lets_a_group_move_but_not_all_at_once():
    assert len(scene(*expendable(leader_worker_set(["a", "a"], ["a", "a"]))).plan(BALANCE)[0]) == 1
    sim = enforcing(*expendable(leader_worker_set(["bad", *"aaa"], ["bad", *"aaa"])))
    assert (sim.evicted, sim.held) == (["llm-0"], {"llm-1": "maxUnavailable"})
    assert "the gang llm/0 is not fully ready" in hold_of(sim, "llm-1").why


def test_nor_does_it_beat_another_members_opt_out():
    objects = expendable(leader_worker_set(["a", "bad"]))
    objects[0]["metadata"]["annotations"][EVICT] = "false"
    assert enforcing(*objects).held == {"llm-0-1": "gangs"}


def test_naming_a_gang_label_never_lets_more_pods_go():
    sim = enforcing(*replicas("db", *["bad"] * 3, labels={RUN: "1"}), workloads={"gangLabels": [RUN]})
    assert len(sim.evicted) == 1


def test_the_budget_of_another_member_keeps_its_gang():
    sim = enforcing(*leader_worker_set(["a", "bad"]), budget("llm", allowed=0))
    assert sim.held == {"llm-0-1": "gangs"}
    sim.put(budget("llm", allowed=1))
    assert sim.run().evicted == ["llm-0-1"]


@pytest.mark.parametrize(
    ("selector", "pods", "allowed", "groups"),
    [
        ({"matchLabels": {"app": "llm"}}, 8, 1, 1),
        ({}, 16, 1, 0),
        ({}, 16, 2, 1),
        ({}, 16, 3, 1),
        ({}, 16, 4, 2),
    ],
)
def test_no_more_groups_go_than_a_budget_has_room_for(selector, pods, allowed, groups):
    pdb = budget("llm", allowed, pods, pods - allowed)
    pdb["spec"]["selector"], pdb["status"]["expectedPods"] = selector, pods
    assert len(enforcing(*leader_worker_set(*[["a", "bad"]] * 8), pdb).evicted) == groups


def test_other_pods_of_the_namespace_wake_no_held_group():
    sim = enforcing(*leader_worker_set(["a", "bad"], ["a", "bad"])).run(10)
    reviews = len(sim.journal.reviews)
    sim.put(*replicas("web", "a", age=0))
    assert len(sim.run().journal.reviews) - reviews <= 1  # The new pod's own node.


def test_a_schedulers_gang_still_loses_its_pods_one_share_at_a_time():
    sim = scene(*replicas("web", *["bad"] * 4, labels={"scheduling.x-k8s.io/pod-group": "x"}))
    assert len(sim.plan(policy(TAINTS))[0]) == 1


def runs_with_own_workers(first_worker_on):
    leaders = replicas("lead", "a", "a", owner_kind="StatefulSet")
    for index, each in enumerate(leaders):
        each["metadata"]["labels"][RUN] = str(index)
    return [
        *replicas("work0", first_worker_on, owner_kind="StatefulSet", labels={RUN: "0"}),
        *replicas("work1", "bad", owner_kind="StatefulSet", labels={RUN: "1"}),
        *leaders,
        statefulset("lead", 2),
        statefulset("work0", 1),
        statefulset("work1", 1),
    ]


def test_gangs_of_a_policys_label_are_one_service_if_they_share_a_workload():
    assert len(enforcing(*runs_with_own_workers("bad")).evicted) == 2
    sim = enforcing(*runs_with_own_workers("bad"), workloads={"gangLabels": [RUN]})
    assert sim.run(60).evicted == ["work0-0"]


def test_such_a_gang_goes_once_the_other_is_ready():
    objects = runs_with_own_workers("b")
    running(objects[0], ready=False)
    sim = enforcing(*objects, workloads={"gangLabels": [RUN]})
    assert sim.held == {"work1-0": "maxUnavailable"}
    change(sim, "Pod", "work0-0", status={"conditions": [{"type": "Ready", "status": "True"}]})
    assert sim.evicted == ["work1-0"]


def test_a_group_that_is_scaled_away_while_it_moves_is_not_waited_for():
    sim = enforcing(*leader_worker_set(["a", "a"], ["a", "b"], ["bad", "bad"], with_owners=True))
    change(sim, "StatefulSet", "llm", spec={"replicas": 2}).delete("StatefulSet", "llm-2")
    sim.run(600).taint("b", "broken")
    assert (sim.run().evicted[2:], sim.journal.outcomes) == (["llm-1-1"], [])


def test_rays_multi_host_groups_go_one_at_a_time():
    hosts = [
        running(ray_pod(f"host-{group}-{index}", on, labels={"ray.io/worker-group-replica-name": group}))
        for group in "xy"
        for index, on in enumerate(["a", "a", "a", "bad"])
    ]
    assert scene(*ray_cluster("a"), *hosts).plan(policy(TAINTS)) == (
        ["host-x-3"],
        {"host-y-3": "maxUnavailable"},
    )


def test_a_member_of_a_gang_is_never_surged():
    sim = enforcing(*deployed("web", "bad"), workloads={"gangLabels": ["app"]}, moves={"surge": True})
    assert (sim.evicted, sim.writes) == (["web-0"], [])


def test_a_dry_run_reports_every_group_in_turn():
    sim = scene(*leader_worker_set(["a", "bad"], ["a", "bad"])).start(policy(TAINTS), dry_run=True)
    assert sim.run(10).journal.done == ["llm-0-1", "llm-1-1"]
