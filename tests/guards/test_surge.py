"""Which pods are surged, and which never are."""

import pytest

from reconciler.engine.plan import PlanRun
from reconciler.model.marks import REQUEST_EVICT_ONLY, SURGE, TEMPLATE_HASH
from reconciler.sandbox.objects import HOSTNAME, node
from reconciler.testing.objects import anti_affinity, budget, pdb, policy, replica_set, replicas, spread
from reconciler.testing.simulation import loaded
from tests.guards.scene import TAINTS, change, enforcing, hold_of, loner, scene
from tests.support.objects import job, service, statefulset
from tests.support.simulation import Simulation, deployed, replica, shut_budget

ON = {"surge": True}
LOW = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}
HASH = {TEMPLATE_HASH: "5d9f8b7c6"}
DISK = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


def claim(*modes):
    metadata = {"name": "data", "namespace": "default"}
    return {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {"accessModes": list(modes)}}


def steps(sim, strategy=TAINTS):
    made = PlanRun(sim.store, loaded(policy(strategy, moves=ON)), True).run()
    return [" ".join(each.eviction.steps) for each in made.evictions]


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        (deployed("web", "bad"), "surge evict"),
        ([*deployed("web", "bad"), shut_budget()], "surge evict"),
        ([*deployed("web", "bad", "a"), shut_budget(2)], "surge evict"),
        ([*deployed("web", "bad", "a"), shut_budget(2, minAvailable="100%")], "surge evict"),
        (
            [*deployed("web", "bad", annotations={SURGE: "true"}), shut_budget(maxUnavailable=0)],
            "surge evict",
        ),
        ([*deployed("web", "bad", **DISK), claim("ReadWriteMany")], "surge evict"),
        ([*deployed("web", "bad"), service("web", {"app": "web"})], "surge evict"),
        (deployed("web", "bad", "a"), "evict"),
        ([*deployed("web", "bad", "a"), budget("web", 1, 2, minAvailable=1)], "evict"),
        (deployed("web", "bad", strategy={"type": "Recreate"}), "evict"),
        ([loner(owner_kind="Job"), job("victim")], "evict"),
    ],
)
def test_used_only_where_a_plain_eviction_would_not_do(objects, expected):
    assert steps(scene(*objects)) == [expected]


def test_off_unless_the_policy_asks():
    sim = enforcing(*deployed("web", "bad"), shut_budget())
    assert (sim.held, sim.writes) == ({"web-0": "pdb"}, [])


def paused(owner, *pods):
    return [owner | {"spec": owner["spec"] | {"paused": True}}, *pods]


NEVER = {
    "by Recreate": deployed("web", "bad", strategy={"type": "Recreate"}),
    "maxSurge: 0": deployed("web", "bad", strategy={"rollingUpdate": {"maxSurge": 0}}),
    "forbids an extra pod": deployed("web", "bad", strategy={"rollingUpdate": {"maxSurge": "0%"}}),
    "attaches to one node": [*deployed("web", "bad", **DISK), claim("ReadWriteOnce")],
    "one node at a time": [*deployed("web", "bad", **DISK), claim("ReadWriteOncePod")],
    "claim data is not known": deployed("web", "bad", **DISK),
    "the Service canary selects by": [*deployed("web", "bad"), service("canary", HASH)],
    "PodDisruptionBudget web selects by": [
        *deployed("web", "bad"),
        shut_budget(minAvailable=1, selector={"matchLabels": HASH}),
    ],
    "never move": [*deployed("web", "bad"), shut_budget(maxUnavailable=0)],
    "it is marked": deployed("web", "bad", annotations={SURGE: "false"}),
    "resource claims": deployed("web", "bad", resourceClaims=[{"name": "gpu"}]),
    "is paused": paused(*deployed("web", "bad")),
    "rolling out": [*deployed("web", "bad"), replica("new", "a", revision="7c6f5d4b8", ready=False)],
    "all ready": [deployed("web", "bad", "a")[0], replica("web-0", "bad")],
    "its Deployment is not known": deployed("web", "bad")[1:],
    "only the pods of a Deployment": [statefulset("web"), *replicas("web", "bad", owner_kind="StatefulSet")],
    "pods of a Deployment can be": [replica_set("web"), *replicas("web", "bad")],
}


@pytest.mark.parametrize("why", NEVER)
def test_never_surged(why):
    sim = enforcing(shut_budget(), *NEVER[why], moves=ON, guards={"settle": False}).run(5)
    assert (sim.writes, sim.evicted) == ([], [])
    assert why in hold_of(sim, "web-0").why


def test_pod_whose_eviction_a_webhook_carries_out_is_not_surged():
    assert steps(scene(*deployed("web", "bad", annotations={REQUEST_EVICT_ONLY: ""}))) == ["evict"]


def with_port(objects):
    objects[-1]["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return objects


AGED = {"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}


@pytest.mark.parametrize(
    "objects",
    [
        with_port(deployed("web", "only")),
        deployed("web", "only", affinity=anti_affinity("web")),
        deployed("web", "only", topologySpreadConstraints=[spread("web", HOSTNAME)]),
        deployed("web", "only", cpu="5"),
    ],
    ids=["host port", "anti-affinity", "hard spread", "requests"],
)
def test_never_surged_while_only_the_pod_itself_is_in_the_way(objects):
    sim = Simulation(node("only"), node("closed", taints=["closed"]), shut_budget(), *objects)
    sim.start(policy(AGED, moves=ON))
    assert "no node has room while it still runs" in hold_of(sim, "web-0").why
    sim.put(node("new"))
    assert sim.run().writes == ["surge web-0"]


@pytest.mark.parametrize(
    ("template", "writes"),
    [
        ({}, ["surge web-0"]),
        ({"priority": 9}, []),
        ({"priority": 9, "preemptionPolicy": "Never"}, ["surge web-0"]),
    ],
)
def test_enforcement_may_wait_for_an_autoscaler_unless_that_could_preempt(template, writes):
    bystanders = loner("one", "a", cpu="6"), loner("two", "b", cpu="6")
    sim = enforcing(*bystanders, *deployed("web", "bad", cpu="6", **template), moves=ON)
    assert (sim.writes, sim.evicted) == (writes, [])


def test_last_ready_pod_that_cannot_be_surged_is_not_moved_for_balance():
    pods = [each for app in ("one", "two") for each in deployed(app, "a", cpu="3", annotations={SURGE: "no"})]
    sim = Simulation(node("a"), node("b"), *pods)
    assert len(sim.plan(policy(LOW))[0]) == 1
    assert sim.plan(policy(LOW, moves=ON)) == ([], {"one-0": "lastReplica", "two-0": "lastReplica"})


@pytest.mark.parametrize(
    ("why", "mend"),
    [
        ("the Service canary selects by", lambda sim: sim.delete("Service", "canary")),
        ("by Recreate", lambda sim: change(sim, "Deployment", "web", spec={"strategy": {}})),
        ("claim data is not known", lambda sim: sim.put(claim("ReadWriteMany"))),
        ("never move", lambda sim: change(sim, "Pod", "web-0", metadata={"annotations": {SURGE: "true"}})),
    ],
)
def test_hold_ends_with_its_cause(why, mend):
    sim = enforcing(shut_budget(), *NEVER[why], moves=ON)
    mend(sim)
    assert sim.run().writes == ["surge web-0"]


def test_profile_overrides_the_policy():
    content = policy(TAINTS, moves=ON)
    content["profiles"][0]["moves"] = {"surge": False}
    assert scene(*deployed("web", "bad"), pdb("web", minAvailable=1)).start(content).writes == []


def test_enforcement_waits_for_a_deployment_to_settle_but_only_until_the_timeout():
    def with_surplus():
        return enforcing(*deployed("web", "bad"), replica("extra", "a", age=0, ready=False), moves=ON)

    sim = with_surplus().run(590)
    assert (sim.held, sim.plan(policy(TAINTS, moves=ON))[0]) == ({"web-0": "surge"}, [])
    sim.delete("Pod", "extra")
    assert (sim.run().writes, sim.evicted) == (["surge web-0"], [])
    assert with_surplus().run(600).evicted == ["web-0"]


def test_plan_says_when_a_pod_that_cannot_be_surged_goes_down():
    made = PlanRun(scene(*NEVER["by Recreate"]).store, loaded(policy(TAINTS, moves=ON))).run()
    assert (
        "its workload goes down, with no surge: its Deployment forbids" in made.evictions[0].eviction.reason
    )
