"""A hold says so if waiting will not lift it, and only one that passes by itself is transient."""

import json

import pytest

from reconciler.engine.plan import PlanRun
from reconciler.model.durations import show_time
from reconciler.model.marks import EVICT, WINDOW
from reconciler.testing.objects import START, budget, policy, replicas, running, unschedulable
from reconciler.testing.simulation import loaded
from tests.guards.scene import TAINTS, change, enforcing, hold_of, loner, scene
from tests.support.objects import statefulset
from tests.support.operators import leader_worker_set, lws_pod, ray_pod
from tests.support.simulation import deployed, replica, shut_budget

CRASHING = {"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}
REFUSED = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "exceeded quota"}
SYNC_FAILED = {"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed"}
SURGING = {"moves": {"surge": True}}
NO_SHARE = {"guards": {"maxUnavailable": 0}}


def crashing(pod):
    return running(pod, 60, ready=False, **CRASHING)


def starting(pod):
    return running(pod, 60, ready=False)


def web(*more, size=None, spec=None, **status):
    """A Deployment with `web-0` on the tainted node, `web-1` on another, and these further pods."""
    objects = deployed("web", "bad", "a")
    [owner] = [each for each in objects if each["kind"] == "Deployment"]
    owner["spec"] |= {"replicas": size or 2 + len(more), **(spec or {})}
    owner["status"] = owner.get("status", {}) | status
    return [*objects, *more]


def third(node="b"):
    return replica("web-2", node)


def shut(healthy, desired, expected, **status):
    made = budget("web", 0, healthy, desired)
    made["status"] |= {"expectedPods": expected, **status}
    return made


def ordered(state):
    """A StatefulSet whose first pod is in this state, and whose second is on the tainted node."""
    first, second = replicas("db", "a", "bad", owner_kind="StatefulSet")
    owner = statefulset("db", 2)
    owner["spec"]["podManagementPolicy"] = "OrderedReady"
    return [owner, state(first), second]


def on_a_dead_node(pod):
    pod["spec"]["nodeName"], pod["metadata"]["deletionTimestamp"] = "dead", show_time(START - 60)
    return pod


def gangs(state):
    """Two gangs. The first has a pod on the tainted node, and the second's worker is in this state."""
    return [*leader_worker_set(("a", "bad"), ("a", "b"))[:3], state(lws_pod(1, 1, "b"))]


def head_and_worker(**worker):
    return [running(ray_pod("head", "bad", "head")), running(ray_pod("worker", "bad", **worker))]


def at(hour):
    return [{"schedule": f"0 {hour} * * *", "duration": "2h"}]


def windowed(hour):
    return [loner(annotations={WINDOW: json.dumps(at(hour))})]


DEAD = {
    "kind": "Node",
    "metadata": {"name": "dead"},
    "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]},
}

# Each case has the objects, the policy's settings, and words from the hold's reason and from what lifts it.
LASTING = {
    "a share of none": (web(), NO_SHARE, "guards.maxUnavailable is 0", "a higher guards.maxUnavailable"),
    "a share of no gangs": (gangs(running), NO_SHARE, "guards.maxUnavailable is 0", "a higher guards"),
    "a crashing sibling": (web(crashing(third())), {}, "web-2 is in CrashLoopBackOff", "mending web-2"),
    "a sibling that never turns ready": (
        web(running(third(), 7200, ready=False)), {}, "web-2 has not been ready for over 1h", "mending web-2"
    ),
    "a sibling with no node": (
        web(unschedulable(third(None))), {}, "web-2 has been unschedulable", "a node that takes web-2"
    ),
    "a full quota": (web(size=3, conditions=[REFUSED]), {}, "(exceeded quota)", "mending what refuses them"),
    "a crashing gang": (gangs(crashing), {}, "llm-1-1 is in CrashLoopBackOff", "mending llm-1-1"),
    "a crashing lower ordinal": (ordered(crashing), {}, "would not recreate it", "mending db-0"),
    "a lower ordinal on a dead node": (
        [DEAD, *ordered(on_a_dead_node)], {}, "cannot finish terminating", "deleting the node dead"
    ),
    "a follower that stays": (
        head_and_worker(annotations={EVICT: "false"}), {}, "that pod stays", "moving that pod yourself"
    ),
    "a budget that needs all": ([*web(), shut_budget(2)], {}, "all its running pods", "a looser budget"),
    "a budget that needs all, with one starting": (
        [*web(starting(third())), shut(2, 3, 3)], {}, "needs 3 healthy pods of 3", "a looser budget"
    ),
    "a budget that needs more": ([*web(), shut(2, 5, 2)], {}, "needs 5 healthy pods of 2", "more replicas"),
    "a budget that expects none": ([*web(), shut(2, 0, 0)], {}, "finds no controller", "minAvailable"),
    "a budget that cannot sync": (
        [*web(), shut(0, 0, 0, observedGeneration=-1, conditions=[SYNC_FAILED])], {}, "SyncFailed", "scale"
    ),
    "a budget used by a crashing pod": (
        [*web(crashing(third())), shut(2, 2, 3)], {}, "web-2 is in Crash", "mending web-2, or a looser budget"
    ),
    "a budget under a full quota": (
        [*web(size=3, conditions=[REFUSED]), shut(2, 2, 2)], {}, "exceeded quota", "mending what refuses"
    ),
    "two budgets": ([*web(), budget("web", 1), budget("web", 1, name="b")], {}, "more than one", "selectors"),
    "a paused surge": ([*web(spec={"paused": True}), shut_budget(2)], SURGING, "is paused", "resuming"),
    "a surge behind a crash": (
        [*web(crashing(third())), shut(2, 3, 3)], SURGING, "web-2 is in CrashLoopBackOff", "mending web-2"
    ),
    "a limit of none": (web(), {"maxNoOfPodsToEvictPerNode": 0}, "the limit is 0", "a higher limit"),
    "windows apart": (windowed(14), {"windows": at(2)}, "are not open together", "windows that overlap"),
    "a pod too large": (
        [loner(cpu="900")], {"evictor": {"nodeFit": True}}, "larger than every other node", "a new node"
    ),
    "a pod for no node": (
        [loner(nodeSelector={"a": "b"})], {"evictor": {"nodeFit": True}}, "no other node", "a new node"
    ),
}  # fmt: skip

TRANSIENT = {
    "a starting sibling": (web(starting(third())), {}, "unready, pending", "a replica turning ready"),
    "a sibling that has just found no node": (
        web(unschedulable(third(None), START - 5)), {}, "unready, pending", "a replica turning ready"
    ),
    "a sibling yet to be made": (web(size=3), {}, "1 of its workload's 3 pods do not exist", "creating them"),
    "a share that a crash leaves room in": (
        web(crashing(third()), starting(replica("web-3", "b"))),
        {"guards": {"maxUnavailable": 2}}, "unready, pending", "a replica turning ready",
    ),
    "a starting gang": (gangs(starting), {}, "not fully ready", "a gang turning ready"),
    "a starting lower ordinal": (ordered(starting), {}, "would not recreate it", "that pod turning ready"),
    "a budget that recovers": ([*web(starting(third())), shut(2, 2, 3)], {}, "no more", "reopening"),
    "a budget that lacks a pod": ([*web(size=3), shut(2, 2, 2)], {}, "no more", "reopening"),
    "a surge behind a start": ([*web(starting(third())), shut(2, 3, 3)], SURGING, "no more", "be surged"),
}  # fmt: skip


def planned_hold(objects, settings):
    plan = PlanRun(scene(*objects).store, loaded(policy(TAINTS, **settings))).run()
    assert plan.evictions == []
    return plan.held[0].hold


@pytest.mark.parametrize("case", [*LASTING, *TRANSIENT])
def test_a_hold_says_whether_waiting_will_help(case):
    objects, settings, why, lifted_by = (LASTING | TRANSIENT)[case]
    hold = planned_hold(objects, settings)
    assert why in hold.why and lifted_by in hold.lifted_by
    assert hold.why.endswith(", so waiting will not help") == (case in LASTING)
    assert hold.transient == (case in TRANSIENT)


def test_windows_that_overlap_are_waited_for():
    assert planned_hold(windowed(3), {"windows": at(2)}).lifted_by.startswith("its opening at")


def test_the_hold_follows_a_sibling_that_begins_to_crash_and_is_mended():
    sim = enforcing(*web(starting(third())))
    assert hold_of(sim, "web-0").transient
    assert "waiting will not help" in hold_of(change(sim, "Pod", "web-2", status=CRASHING), "web-0").why
    assert change(sim, "Pod", "web-2", status=third()["status"] | {"containerStatuses": []}).evicted == [
        "web-0"
    ]


def test_no_only_ready_pod_goes_in_place_of_a_stalled_replica():
    low = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}
    *ready, last = replicas("web", "a", "a", "bad", cpu="2")
    sim = scene(*ready, crashing(last), loner("lone", "a", cpu="2")).start(policy(low)).run(3600)
    assert (sim.evicted, sim.held["lone"]) == ([], "lastReplica")
    assert hold_of(sim, "web-0").stalled
