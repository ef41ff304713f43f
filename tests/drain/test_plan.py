"""What the simulation of a drain says of each pod."""

import pytest

from reconciler.model.marks import EVICT, PAUSED, PROFILE, SAFE_TO_EVICT
from reconciler.model.selectors import parse_selector
from reconciler.sandbox.objects import node, node_affinity
from reconciler.testing.objects import HOSTNAME, beside, budget, namespace, pod, running, spread
from tests.drain.scene import Scene
from tests.guards.scene import change
from tests.support.objects import statefulset
from tests.support.simulation import deployed, replica, shut_budget


def test_it_changes_nothing_in_the_view():
    scene = Scene(*deployed("web", "old", "old"))
    assert scene.planned() == scene.planned()
    assert (
        not scene.engine.accounting.cluster.bookings
        and not scene.engine.accounting.cluster.nodes["old"].cordoned
    )


def test_pods_share_the_room_that_is_left():
    fates = Scene(*deployed("web", "old", "old", "old", cpu="3")).fates()
    assert [(each.destination, each.problem) for each in fates.values()] == [
        ("a", None),
        ("b", None),
        ("", "stranded"),
    ]


def test_a_pod_with_little_choice_goes_first():
    choosy = deployed("zeta", "old", cpu="3", affinity=node_affinity(HOSTNAME, "old", "a"))
    fates = Scene(*deployed("alpha", "old", cpu="3500m"), *choosy).fates()
    assert [(name, each.destination) for name, each in fates.items()] == [("zeta-0", "a"), ("alpha-0", "b")]


def test_a_pod_follows_the_one_that_it_must_run_beside():
    fates = Scene(*deployed("app", "old", affinity=beside("cache")), *deployed("cache", "old")).fates()
    assert list(fates) == ["cache-0", "app-0"]
    assert fates["app-0"].destination == fates["cache-0"].destination != ""


@pytest.mark.parametrize(
    ("objs", "why"),
    [
        ([*deployed("web", "old", annotations={EVICT: "false"})], "is marked"),
        ([*deployed("web", "old", annotations={SAFE_TO_EVICT: "false"})], "safe-to-evict"),
        ([*deployed("web", "old"), namespace("kube-system", annotations={PAUSED: "incident"})], "incident"),
        ([*deployed("web", "old"), shut_budget(maxUnavailable=0)], "never move"),
        ([*deployed("web", "old", strategy={"type": "Recreate"}), shut_budget()], "Recreate"),
        ([*deployed("web", "old"), budget("web", 1), budget("web", 1, name="second")], "more than one"),
        ([*deployed("web", "old", cpu="5"), shut_budget()], "no node has room"),
    ],
)
def test_force_does_not_lift_a_block(objs, why):
    [fate] = Scene(*objs).planned().obstacles(force=True)
    assert fate.problem == "blocked" and why in fate.why
    assert fate.remedy and "guards." not in fate.remedy and "moves." not in fate.remedy


def test_a_paused_deployment_blocks_and_a_rollout_is_waited_for():
    scene = Scene(*deployed("web", "old"))
    assert (
        change(scene, "Deployment", "web", status={"updatedReplicas": 0, "replicas": 1})
        .fates()["web-0"]
        .waits_for
    )
    assert scene.fates()["web-0"][1:4] == ("surge", "a", None)
    assert change(scene, "Deployment", "web", spec={"paused": True}).fates()["web-0"].problem == "blocked"


def test_downtime_that_no_drain_could_avoid_is_announced():
    plan = Scene(*deployed("web", "old", strategy={"type": "Recreate"})).planned()
    [fate] = plan.fates
    assert (plan.obstacles(force=False), fate.goes_down, "Recreate" in fate.why) == ([], True, True)


def test_a_replica_whose_sibling_is_down_waits_and_is_not_given_up():
    scene = Scene(*deployed("web", "old", "a")[:2], replica("web-1", "a", ready=False))
    fate = scene.fates()["web-0"]
    assert (fate.problem, fate.goes_down, bool(fate.waits_for)) == (None, False, True)


def test_only_an_emptydir_needs_its_flag():
    empty = deployed("cache", "old", volumes=[{"name": "v", "emptyDir": {}}])
    objs = *empty, *deployed("logs", "old", volumes=[{"name": "v", "hostPath": {"path": "/var/log"}}])
    assert [each.pod.name for each in Scene(*objs).planned().obstacles(force=True)] == ["cache-0"]
    assert Scene(*objs, delete_emptydir_data=True).planned().obstacles(force=False) == []


def test_it_takes_pods_that_a_policy_would_protect_and_those_of_an_unready_node():
    system = deployed("dns", "old", priority=2_000_000_000, annotations={PROFILE: "nightly"})
    scene = Scene(*system, node("old", ready=False))
    assert scene.fates()["dns-0"].action == "surge"
    assert scene.drain().writes == ["surge dns-0"]


def test_it_leaves_what_the_pod_selector_leaves_out_and_finished_pods():
    done = running(pod("done", "old", labels={"app": "db"}), phase="Succeeded", ready=False)
    scene = Scene(
        *deployed("web", "old"), *deployed("db", "old"), done, pod_selector=parse_selector("app=db")
    )
    assert list(scene.fates()) == ["db-0"]


@pytest.mark.parametrize(("force", "action"), [(False, "wait"), (True, "evict")])
def test_a_bare_pod_that_runs_once_is_waited_for_unless_forced(force, action):
    scene = Scene(running(pod("task", "old", owner=None, restartPolicy="Never")), force=force)
    assert scene.fates()["task"].action == action
    assert scene.drain().evicted == (["task"] if force else [])


def with_expected(pdb, pods):
    pdb["status"]["expectedPods"] = pods
    return pdb


def test_a_finished_pod_does_not_hide_that_a_budget_never_allows():
    failed = running(replica("evicted", "a"), phase="Failed", ready=False)
    scene = Scene(*deployed("web", "old"), failed, with_expected(shut_budget(), 2))
    assert (scene.fates()["web-0"].waits_for, scene.drain().writes) == ("", ["surge web-0"])
    recreated = deployed("web", "old", strategy={"type": "Recreate"})
    assert Scene(*recreated, failed, with_expected(shut_budget(), 2)).fates()["web-0"].problem == "blocked"


def test_a_shut_budget_that_waits_for_a_starting_replica_is_no_problem():
    starting = replica("web-1", "a", ready=False)
    scene = Scene(*deployed("web", "old", "a")[:2], starting, with_expected(budget("web", 0, 1, 2), 2))
    fate = scene.fates()["web-0"]
    assert (fate.problem, bool(fate.waits_for)) == (None, True)


def test_more_stranded_replicas_than_a_budget_allows_are_blocked():
    scene = Scene(*deployed("web", "old", "old", cpu="5"), with_expected(budget("web", 1, 2, 1), 2))
    assert [each.problem for each in scene.fates().values()] == ["stranded", "blocked"]


def waiting(name, on, reason, **keywords):
    """A pod of `web` whose container waits for this reason."""
    unready = replica(name, on, ready=False, **keywords)
    unready["status"]["containerStatuses"] = [{"name": "app", "state": {"waiting": {"reason": reason}}}]
    return unready


def test_a_wait_for_a_broken_replica_is_a_problem():
    web = *deployed("web", "old", "a")[:2], waiting("web-1", "a", "CrashLoopBackOff")
    fate = Scene(*web).fates()["web-0"]
    assert (fate.problem, fate.goes_down, "web-1 is in CrashLoopBackOff" in fate.why) == ("down", True, True)
    assert Scene(*web, force=True).drain().evicted == ["web-0"]
    assert Scene(*web, with_expected(budget("web", 0, 1, 1), 2)).fates()["web-0"].problem == "blocked"


def test_unready_replicas_of_a_dead_node_are_blocked_by_their_budget():
    dead = (
        node("old", ready=False),
        replica("web-0", "old", ready=False),
        replica("web-1", "old", ready=False),
    )
    scene = Scene(deployed("web", "old", "old")[0], *dead, with_expected(budget("web", 0, 0, 1), 2))
    assert all(each.problem == "blocked" and "AlwaysAllow" in each.remedy for each in scene.fates().values())


def test_a_dead_node_can_be_drained_onto_the_only_other():
    scene = Scene(deployed("web", "old")[0], replica("web-0", "old", ready=False), node("old", ready=False))
    scene.delete("Node", "b")
    assert scene.drain().evicted == ["web-0"]


def test_a_job_that_cannot_start_is_not_waited_for():
    task = waiting("task", "old", "ImagePullBackOff", restartPolicy="Never")
    task["status"]["phase"] = "Pending"
    assert Scene(task).fates()["task"].problem == "blocked"


def test_another_order_is_tried_before_a_pod_is_called_stranded():
    apps = [
        each
        for name, cpu in {"x": "3", "y": "2", "z": "2"}.items()
        for each in deployed(name, "old", cpu=cpu)
    ]
    assert Scene(*apps, node("b", cpu="3")).planned().obstacles(force=False) == []


def test_it_goes_by_the_schedulers_pick_though_a_dependant_cannot_follow():
    app, busy = (
        deployed("app", "old", cpu="2", affinity=beside("cache")),
        running(pod("busy", "b", cpu="1500m")),
    )
    fates = Scene(*app, *deployed("cache", "old"), node("a", cpu="1"), busy).fates()
    assert (fates["cache-0"].destination, fates["app-0"].problem) == ("a", "stranded")


@pytest.mark.parametrize(("policy", "problem"), [("Honor", None), ("Ignore", "stranded")])
def test_a_drained_node_stops_counting_for_spread_that_honours_taints(policy, problem):
    rules = [spread("web", HOSTNAME) | {"nodeTaintsPolicy": policy}]
    scene = Scene(*deployed("web", "old", "a", "b", topologySpreadConstraints=rules))
    assert scene.fates()["web-0"].problem == problem


def test_force_keeps_an_app_up_whose_plan_shows_no_problem():
    stuck = waiting("web-new", "a", "ImagePullBackOff", revision="7c8d9f5b6")
    assert Scene(*deployed("web", "old", "old"), stuck, force=True).drain().evicted == ["web-0"]
    scene = Scene(*deployed("web", "old", "old"), force=True).drain()
    scene.put(waiting("new", "a", "ErrImagePull", age=0))
    assert scene.run(60).evicted == ["web-0"]


def test_a_broken_pod_of_another_workload_under_the_same_budget_blocks():
    shared = with_expected(budget("web", 0, 1, 2), 2)
    shared["spec"]["selector"] = {}
    api = deployed("api", "a")[0], waiting("api-0", "a", "CrashLoopBackOff", app="api")
    fate = Scene(*deployed("web", "old"), *api, shared).fates()["web-0"]
    assert fate.problem == "blocked" and "api-0" in fate.why


def test_a_replaced_pod_that_stays_terminating_does_not_hide_a_shut_budget():
    stuck = replica("web-dead", "a", ready=False)
    stuck["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    assert Scene(*deployed("web", "old"), stuck, with_expected(shut_budget(), 2)).drain().writes == [
        "surge web-0"
    ]


def test_a_sibling_on_a_dead_node_of_the_drain_goes_first_even_where_room_is_tight():
    dead = replica("web-1", "dead", ready=False, cpu="3")
    dead["status"]["initContainerStatuses"] = [
        {"name": "i", "state": {"terminated": {"reason": "Completed"}}}
    ]
    objs = *deployed("web", "old", "dead", cpu="3")[:2], dead, node("dead", ready=False)
    scene = Scene(*objs, nodes=("old", "dead"))
    assert (scene.planned().obstacles(force=False), scene.drain().evicted) == ([], ["web-1"])


def member(name, on, role, **template):
    labels = {"app": role, "spilo-role": role, "application": "spilo"}
    return running(pod(name, on, owner="db", owner_kind="StatefulSet", labels=labels, **template))


def test_a_leaders_only_follower_is_announced_and_moved():
    scene = Scene(statefulset("db", 2), member("db-0", "a", "master"), member("db-1", "old", "replica"))
    assert (scene.fates()["db-1"].goes_down, scene.drain().evicted) == (True, ["db-1"])


def test_a_follower_lands_before_its_leader():
    leader = member("db-0", "old", "master")
    free = Scene(statefulset("db", 2), leader, member("db-1", "old", "replica")).fates()
    assert [(name, each.problem) for name, each in free.items()] == [("db-1", None), ("db-0", None)]
    tied = member("db-1", "old", "replica", affinity=beside("master"))
    assert Scene(statefulset("db", 2), leader, tied).fates()["db-1"].problem == "stranded"
