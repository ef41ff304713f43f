"""Protections and marks: each holds, says why, and is woken by what lifts it."""

import pytest

from reconciler.model.marks import EVICT, MIRROR, PREFER_NO_EVICTION, PROFILE
from reconciler.testing.objects import budget, namespace, policy, profile, replicas, running
from tests.guards.scene import TAINTS, arrive, enforcing, hold_of, loner, scene, seconds
from tests.support.devices import device_class, resource_claim, resource_slice
from tests.support.storage import volume

SCRATCH = {"volumes": [{"name": "tmp", "emptyDir": {}}]}
CLAIM = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
DEVICE = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}
ITS_DEVICE = device_class(), resource_slice("a"), resource_claim("gpu")
AUTOSCALERS = [
    {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
    {"karpenter.sh/do-not-disrupt": "true"},
]


def off(name):
    return {"podProtections": {"defaultDisabled": [name]}}


def on(name, **more):
    return {"podProtections": {"extraEnabled": [name], **more}}


def threshold(**which):
    return {"priorityThreshold": which}


# The pod, the evictor that protects it, one that does not, and the hold's words.
PROTECTIONS = [
    ({"owner": None}, off("FailedBarePods"), None, "no owner"),
    ({"annotations": {MIRROR: "x"}}, {}, None, "mirror"),
    ({"owner_kind": "DaemonSet"}, {}, off("DaemonSetPods"), "DaemonSet"),
    ({"owner_kind": "DaemonSet"}, {}, {"evictDaemonSetPods": True}, "DaemonSet"),
    (SCRATCH, {}, off("PodsWithLocalStorage"), "local storage"),
    ({"priority": 2_000_000_000}, {}, off("SystemCriticalPods"), "priority"),
    ({"priority": 10}, threshold(value=10), threshold(value=11), "priority 10"),
    (CLAIM, on("PodsWithPVC"), {}, "claim data"),
    (CLAIM, {"ignorePvcPods": True}, {}, "claim data"),
    (DEVICE, on("PodsWithResourceClaims"), {}, "resource claims"),
    ({}, on("PodsWithoutPDB"), {}, "no PodDisruptionBudget"),
    ({}, {"minReplicas": 2}, {"minReplicas": 1}, "minReplicas"),
    ({}, {"minPodAge": "2h"}, {"minPodAge": "1h"}, "minPodAge"),
    ({}, {"labelSelector": {"matchLabels": {"a": "b"}}}, {}, "labelSelector"),
    ({"annotations": {PREFER_NO_EVICTION: ""}}, {"noEvictionPolicy": "Mandatory"}, {}, "Mandatory"),
]


@pytest.mark.parametrize(("pod", "protecting", "lax", "why"), PROTECTIONS)
def test_protection_holds_unless_it_is_off_or_the_pod_is_forced(pod, protecting, lax, why):
    others = claim("any"), volume("disk"), *ITS_DEVICE
    sim = enforcing(loner(**pod), *others, evictor=protecting)
    assert (sim.evicted, sim.held) == ([], {"victim": "protection"})
    assert why in hold_of(sim, "victim").why
    assert lax is None or enforcing(loner(**pod), *others, evictor=lax).evicted == ["victim"]

    forced = sim.get("Pod", "victim")
    forced["metadata"]["annotations"][EVICT] = "true"
    sim.put(forced)
    assert sim.run().evicted == ["victim"]


def claim(storage_class):
    metadata = {"name": "data", "namespace": "default"}
    return {
        "kind": "PersistentVolumeClaim",
        "metadata": metadata,
        "spec": {"storageClassName": storage_class, "volumeName": "disk"},
    }


def priority_class(value):
    return {"kind": "PriorityClass", "metadata": {"name": "vital"}, "value": value}


@pytest.mark.parametrize(
    ("evictor", "not_enough", "enough"),
    [
        (on("PodsWithoutPDB"), budget("db", 1), budget("web", 1)),
        (threshold(name="vital"), priority_class(5), priority_class(6)),
        (
            on("PodsWithPVC", config={"PodsWithPVC": {"protectedStorageClasses": [{"name": "local"}]}}),
            claim("local"),
            claim("network"),
        ),
        (
            {"namespaceLabelSelector": {"matchLabels": {"env": "test"}}},
            namespace("default", {"env": "live"}),
            namespace("default", {"env": "test"}),
        ),
    ],
)
def test_protection_is_woken_by_another_object(evictor, not_enough, enough):
    sim = enforcing(*replicas("web", "bad", priority=5, **CLAIM), claim(""), volume("disk"), evictor=evictor)
    assert sim.held == {"web-0": "protection"}
    sim.put(not_enough)
    assert sim.run().evicted == []
    sim.put(enough)
    assert sim.run().evicted == ["web-0"]


def test_min_replicas_is_woken_by_a_new_replica():
    sim = enforcing(*replicas("web", "bad"), evictor={"minReplicas": 2})
    assert sim.evicted == []
    assert arrive(sim, "second", "a").evicted == ["web-0"]


def test_min_pod_age_is_woken_by_time():
    assert seconds(enforcing(running(loner(), age=20), evictor={"minPodAge": "1m"}).run(100)) == [40]


@pytest.mark.parametrize("target", [("Pod", "victim"), ("Namespace", "default"), ("Node", "bad")])
@pytest.mark.parametrize(("place", "word"), [("labels", "false"), ("annotations", "False")])
def test_opt_out_beats_a_forced_pod_and_no_guards_until_it_is_removed(target, place, word):
    sim = scene(loner(annotations={EVICT: "true"}))
    plain, marked = sim.get(*target), sim.get(*target)
    marked["metadata"].setdefault(place, {})[EVICT] = word
    sim.put(marked)
    assert sim.plan(policy(TAINTS), guards=False) == ([], {"victim": "mark"})
    assert sim.start(policy(TAINTS)).run(3600).held == {"victim": "mark"}

    sim.put(plain)
    assert sim.run().evicted == ["victim"]


@pytest.mark.parametrize("mark", AUTOSCALERS)
def test_autoscalers_marks_hold_unfinished_pods(mark):
    assert enforcing(loner(annotations=mark | {EVICT: "true"})).held == {"victim": "mark"}
    assert enforcing(loner(annotations=mark), guards={"honorAutoscalerMarks": False}).evicted == ["victim"]
    failed = running(loner(annotations=mark), ready=False, phase="Failed")
    assert scene(failed).start(policy("RemoveFailedPods")).evicted == ["victim"]


def test_profile_mark_leaves_the_pod_to_that_profile():
    pods = (loner(name, annotations={PROFILE: name}) for name in ("night", "unknown"))
    sim = enforcing(*pods, profiles=[profile(TAINTS, name="day"), profile(TAINTS, name="night")])
    assert (sim.evicted, sim.held["unknown"]) == (["night"], "mark")


def test_pod_waits_for_its_namespace_to_be_seen():
    sim = enforcing(loner(namespace="shop"))
    assert sim.held == {"victim": "namespace"}
    sim.put(namespace("shop"))
    assert sim.run().evicted == ["victim"]


def test_mark_that_comes_between_decision_and_request_stops_it():
    sim = scene(loner())
    sim.accepting = False
    tracker = sim.start(policy(TAINTS)).engine.tracker
    assert tracker.still_wanted(tracker.outbox[0])
    sim.put(namespace("default", {EVICT: "false"}))
    assert not tracker.still_wanted(tracker.outbox[0])
