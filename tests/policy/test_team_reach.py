"""What an accepted team policy, or a team's annotations, can and cannot make the engine do.

Specs that are refused outright are in test_resources.py.
"""

import json

import pytest

from reconciler.model.marks import EVICT, EVICTION_IN_PROGRESS, PROFILE, REQUEST_EVICT_ONLY, WINDOW
from reconciler.policy.resources import merge_resources
from reconciler.sandbox.objects import node, node_affinity
from reconciler.testing.objects import START, anti_affinity, budget, namespace, pod, replicas, running, spread
from reconciler.testing.simulation import loaded
from tests.policy.policies import entry, profile, resource, v2
from tests.support.simulation import Simulation

TAINTS = "RemovePodsViolatingNodeTaints"
SPREAD = "RemovePodsViolatingTopologySpreadConstraint"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
OLD = {"maxPodLifeTimeSeconds": 60}
ALWAYS = {"schedule": "@hourly", "duration": "1h"}
SHUT = {"schedule": "0 0 1 1 *", "duration": "1h"}
FORCE = {EVICT: "true"}
IDLE = entry("RemovePodsHavingTooManyRestarts", {"podRestartThreshold": 1000})


def evictor(**args):
    return entry("DefaultEvictor", args)


def lifetime(**args):
    return entry(args=OLD | args)


def red(name="mine", node="a", **template):
    return running(pod(name, node, namespace="red", **template))


def world(*objs):
    nodes = node("a", zone="a"), node("b", zone="b")
    return Simulation(*nodes, namespace("red"), namespace("blue"), *objs)


def merged(*entries, file=None, teams=("red",), **spec):
    resources = [resource(profile(*entries or [lifetime()], **spec), team, team) for team in teams]
    policy, verdicts = merge_resources(loaded(file or v2(profile(IDLE))), resources)
    assert all(verdict.accepted for verdict in verdicts.values()), verdicts
    return policy


def outcome(simulation, policy, seconds=20):
    simulation.start(policy).run(seconds)
    return sorted(simulation.evicted), simulation.held


def offenders(team):
    """Pods that each of the eight strategies open to teams wants gone. Their marks invite the team red."""
    common = {"namespace": team, "annotations": FORCE | {PROFILE: "red/red"}, "labels": {"app": "twin"}}

    def one(name, node="a", **more):
        return pod(f"{team}-{name}", node, **common, **more)

    return [
        running(one("tainted", "t")),
        running(one("failed"), age=7200, phase="Failed"),
        running(one("shaky"), containerStatuses=[{"restartCount": 9}]),
        running(one("choosy", affinity=node_affinity("topology.kubernetes.io/zone", "b"))),
        running(one("aloof", affinity=anti_affinity("twin"))),
        *(
            running(one(f"twin-{n}", owner="twin", topologySpreadConstraints=[spread("twin")]))
            for n in range(3)
        ),
    ]


@pytest.mark.parametrize("namespaces", [None, {"exclude": ["kube-system"]}, {"include": []}])
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("PodLifeTime", OLD),
        ("RemoveFailedPods", {}),
        ("RemovePodsHavingTooManyRestarts", {"podRestartThreshold": 5}),
        (TAINTS, {}),
        ("RemovePodsViolatingNodeAffinity", {"nodeAffinityType": [REQUIRED]}),
        ("RemovePodsViolatingInterPodAntiAffinity", {}),
        ("RemoveDuplicates", {}),
        (SPREAD, {}),
    ],
)
def test_no_strategy_reaches_another_namespace_at_the_start_or_on_a_change(name, args, namespaces):
    simulation = world(
        node("t", taints=["repair"]), namespace("green"), *offenders("blue"), *offenders("red")
    )
    everywhere = evictor(namespaceLabelSelector={})
    simulation.start(merged(entry(name, args | {"namespaces": namespaces}), everywhere)).run(60)
    simulation.put(*offenders("green"))
    simulation.run(60)
    assert {each.partition("-")[0] for each in simulation.evicted} == {"red"}
    assert {each.partition("-")[0] for each in simulation.held} <= {"red"}


CLAIM = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
PREFERS_TO_STAY = {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}
OTHER_CLASS = {"PodsWithPVC": {"protectedStorageClasses": [{"name": "other"}]}}


@pytest.mark.parametrize(
    ("theirs", "ours", "template"),
    [
        ({}, {}, {"owner": None}),
        ({"evictDaemonSetPods": True}, {}, {"owner_kind": "DaemonSet"}),
        ({"evictLocalStoragePods": True}, {}, {"volumes": [{"name": "tmp", "emptyDir": {}}]}),
        ({"evictSystemCriticalPods": True}, {}, {"priority": 2_000_000_000}),
        ({"priorityThreshold": {"value": 10}}, {"priorityThreshold": {"value": 99}}, {"priority": 50}),
        ({"ignorePvcPods": True}, {"ignorePvcPods": False}, {"volumes": CLAIM}),
        ({"ignorePvcPods": True}, {"podProtections": {"config": OTHER_CLASS}}, {"volumes": CLAIM}),
        ({"ignorePodsWithoutPDB": True}, {"ignorePodsWithoutPDB": False}, {}),
        ({"minReplicas": 2}, {"minReplicas": 0}, {}),
        ({"minPodAge": "2h"}, {"minPodAge": "0s"}, {}),
        ({"labelSelector": {"matchLabels": {"a": "b"}}}, {"labelSelector": {}}, {}),
        ({"namespaceLabelSelector": {"matchLabels": {"a": "b"}}}, {"namespaceLabelSelector": {}}, {}),
        (
            {"noEvictionPolicy": "Mandatory"},
            {"noEvictionPolicy": "Preferred"},
            {"annotations": PREFERS_TO_STAY},
        ),
    ],
)
def test_no_evictor_or_annotation_of_a_team_lifts_a_protection(theirs, ours, template):
    file = v2(profile(IDLE, name="lax"), profile(IDLE, evictor(**theirs), name="second"))
    annotations = FORCE | template.get("annotations", {})
    policy = merged(lifetime(), evictor(**ours), file=file)
    assert outcome(world(red(**template | {"annotations": annotations})), policy) == (
        [],
        {"mine": "protection"},
    )


def test_a_team_cannot_switch_off_the_evictor():
    off = {"disabled": ["DefaultEvictor", "*"]}
    plugins = {"deschedule": {"enabled": ["PodLifeTime"]}, "filter": off, "preevictionfilter": off}
    simulation = world(red("bare", owner=None), red("owned"))
    assert outcome(simulation, merged(plugins=plugins)) == (["owned"], {"bare": "protection"})


def test_a_team_cannot_widen_the_pool_or_the_nodes_that_node_fit_counts_on():
    file = v2(profile(IDLE), nodeSelector="kubernetes.io/hostname=a")
    policy = merged(lifetime(nodeSelector="kubernetes.io/hostname in (a,b)"), file=file)
    assert outcome(world(red("inside", "a"), red("outside", "b")), policy) == (["inside"], {})

    file = v2(profile(IDLE, evictor(nodeFit=True, nodeSelector="spare=yes")))
    policy = merged(lifetime(), evictor(nodeFit=False, nodeSelector="kubernetes.io/hostname=b"), file=file)
    assert outcome(world(red(annotations=FORCE)), policy) == ([], {"mine": "nodeFit"})


@pytest.mark.parametrize("policy", [merged(), loaded(v2(profile(lifetime())))], ids=["team", "file"])
@pytest.mark.parametrize(
    "marked",
    [node("a", labels={EVICT: "false"}), namespace("red", {EVICT: "false"})],
    ids=["node", "namespace"],
)
def test_no_annotation_of_a_pod_lifts_a_mark_above_it(policy, marked):
    mine = red(annotations=FORCE | {WINDOW: json.dumps(ALWAYS)}, labels=FORCE)
    assert outcome(world(marked, mine), policy) == ([], {"mine": "mark"})


def test_no_window_of_a_team_opens_one_that_is_shut_above_it():
    always, held = {WINDOW: json.dumps(ALWAYS)}, ([], {"mine": "window"})

    def with_namespace(window, policy):
        space = namespace("red", annotations={WINDOW: json.dumps(window)})
        return outcome(world(space, red(annotations=FORCE | always)), policy)

    assert with_namespace(ALWAYS, merged(windows=[ALWAYS])) == (["mine"], {})
    assert with_namespace(SHUT, merged(windows=[ALWAYS])) == held
    assert with_namespace(ALWAYS, merged(windows=[ALWAYS], file=v2(profile(IDLE), windows=[SHUT]))) == held
    assert with_namespace(ALWAYS, loaded(v2(profile(lifetime(), windows=[SHUT])))) == held


def many(team, count):
    return [running(pod(f"{team}-{n}", "a", namespace=team, annotations=FORCE)) for n in range(count)]


@pytest.mark.parametrize(
    ("limit", "value", "evictions"),
    [
        ("maxNoOfPodsToEvictTotal", 7, 3),
        ("maxNoOfPodsToEvictTotal", 1, 0),
        ("maxNoOfPodsToEvictPerNode", 3, 3),
        ("maxNoOfPodsToEvictPerNamespace", 2, 4),
    ],
)
def test_more_teams_instances_or_edits_get_no_more_of_a_limit(limit, value, evictions):
    file, teams = v2(profile(IDLE), **{limit: value}), ("red", "blue")
    simulation = world(*many("red", 5), *many("blue", 5)).start(merged(file=file, teams=teams))
    assert len(simulation.evicted) == evictions
    simulation.engine.set_policy(merged(*(entry(args=OLD, id=id) for id in "xyz"), file=file, teams=teams))
    assert len(simulation.run(290).evicted) == evictions
    assert len(simulation.run(20).evicted) == 2 * evictions


def test_teams_together_get_half_of_the_rate_and_leave_the_rest():
    file = v2(profile(entry(TAINTS)), guards={"rate": {"perSecond": 1, "burst": 4}})
    simulation = world(*many("red", 9), *many("blue", 9), running(pod("admin", "b")))
    simulation.start(merged(file=file, teams=("red", "blue"))).run(9)
    assert [round(at - START) for at in simulation.evicted_at.values()] == [0, 0, 2, 4, 6, 8, 10]
    simulation.taint("b", "repair")
    assert simulation.run(0.3).evicted[-1] == "admin"


def test_no_wait_of_a_team_is_shorter_than_the_default():
    def waited(rule, *objs):
        return round(min(world(*objs).start(merged(rule)).run(900).evicted_at.values()) - START)

    twins = replicas("twin", "a", "a", namespace="red")
    assert waited(entry("RemoveDuplicates", {"for": "0s"}), *twins) == 30
    assert waited(entry("RemoveDuplicates", {"for": "1m"}), *twins) == 60
    assert waited(lifetime(states=["Running"], **{"for": "0s"}), red()) == 300
    cordon = "node.kubernetes.io/unschedulable"
    assert (
        waited(entry(TAINTS, {"for": "0s", "includedTaints": [cordon]}), node("a", taints=[cordon]), red())
        == 300
    )


def test_a_team_cannot_act_on_an_autoscalers_drain_taint():
    drained = node("a", taints=["karpenter.sh/disrupted"])
    assert outcome(world(drained, red()), merged(entry(TAINTS, {"excludedTaints": ["x"]})), 900) == ([], {})


def test_a_team_cannot_lift_the_placement_guard():
    pods = replicas("web", "a", "a", "a", namespace="red", cpu="1", topologySpreadConstraints=[spread("web")])
    policy = merged(entry(SPREAD, {"topologyBalanceNodeFit": False}))
    evicted, held = outcome(world(node("b", zone="b", cpu="500m"), *pods), policy, 900)
    assert (evicted, set(held.values())) == ([], {"placement"})


def test_no_annotation_lifts_the_guards_of_a_workload_or_of_the_cluster():
    def web():
        return replicas("web", *"aaaa", namespace="red", annotations=FORCE)

    evicted, held = outcome(world(*web()), merged())
    assert (len(evicted), set(held.values())) == (1, {"maxUnavailable"})
    evicted, held = outcome(world(*web(), budget("web", 0, namespace="red")), merged())
    assert (evicted, set(held.values())) == ([], {"pdb"})
    down = [node(f"down-{index}", ready=False) for index in range(4)]
    assert outcome(world(*down, red(annotations=FORCE)), merged()) == ([], {"mine": "maxUnreadyNodes"})
    marked = red(annotations=FORCE | {"karpenter.sh/do-not-disrupt": "true"})
    assert outcome(world(marked), merged()) == ([], {"mine": "mark"})


@pytest.mark.parametrize(
    "window",
    [
        "[" * 4000,
        "[]",
        "",
        json.dumps(ALWAYS | {"schedule": "0 0 30 2 *"}),
        json.dumps(ALWAYS | {"timeZone": "Europe"}),
    ],
    ids=["nested", "no-windows", "empty", "never", "directory"],
)
def test_a_window_that_cannot_be_read_holds_its_own_pod_and_no_other(window):
    simulation = world(red(annotations={WINDOW: window}), *many("blue", 1))
    assert outcome(simulation, merged(teams=("red", "blue"))) == (["blue-0"], {"mine": "unreadableWindow"})


def test_pods_that_claim_another_namespaces_owner_do_not_count_as_its_replicas():
    def with_impostors(file):
        theirs, impostors = replicas("web", *"aa", namespace="blue"), many("red", 8)
        for each in impostors:
            each["metadata"] |= {key: theirs[0]["metadata"][key] for key in ("ownerReferences", "labels")}
        return outcome(world(*theirs, *impostors), loaded(file))

    rule = lifetime(namespaces={"include": ["blue"]})
    assert with_impostors(v2(profile(rule))) == (["web-0"], {"web-1": "maxUnavailable"})
    assert with_impostors(v2(profile(rule, evictor(minReplicas=3))))[0] == []


def test_pods_that_claim_to_be_migrating_cannot_use_up_the_clusters_limit():
    simulation = world(running(pod("admin", "b"))).start(
        v2(profile(entry(TAINTS)), maxNoOfPodsToEvictTotal=4), background_evictions=True
    )
    migrating = {REQUEST_EVICT_ONLY: "", EVICTION_IN_PROGRESS: ""}
    simulation.put(*(red(f"vm-{index}", annotations=migrating) for index in range(4)))
    simulation.taint("b", "repair")
    assert simulation.run(3600).evicted == ["admin"]
