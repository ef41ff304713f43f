"""DeschedulingPolicy resources, live. What a team cannot lift is in tests/policy/test_team_reach.py."""

from pathlib import Path

import yaml

from reconciler.model.marks import EVICT, PROFILE
from reconciler.policy import crd
from reconciler.sandbox import path_of
from reconciler.testing.objects import pod, policy
from tests.policy.policies import entry, profile
from tests.support.cluster import ignoring
from tests.support.gauges import EVICTED, wait_holds, wait_metric
from tests.support.objects import kubelet
from tests.support.wait import wait_until

CRD = yaml.safe_load((Path(__file__).parents[2] / "deploy/chart/crds/deschedulingpolicies.yaml").read_text())
ERRORS = "descheduler_policy_errors"
RESTARTS = {"RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 5}}
AT_ONCE = {"maxPodLifeTimeSeconds": 0}


def team_policy(namespace, name, *entries, **more):
    kind = {"apiVersion": f"{crd.GROUP}/v1alpha1", "kind": "DeschedulingPolicy"}
    spec = profile(*(entries or [entry(args=AT_ONCE)]), **more)
    return kind | {"metadata": {"namespace": namespace, "name": name}, "spec": spec}


def install(cluster):
    def served():
        with ignoring(404):
            return cluster.api.get(f"/apis/{crd.GROUP}/v1alpha1/{crd.PLURAL}")

    cluster.create(CRD)
    wait_until(served)


def wait_condition(cluster, resource, reason):
    """The Accepted condition, once it has this reason and is about the present spec."""

    def current():
        stored = cluster.api.get(path_of(resource))
        [condition] = stored.get("status", {}).get("conditions", [{}])
        wanted = {
            "type": "Accepted",
            "reason": reason,
            "observedGeneration": stored["metadata"]["generation"],
        }
        return wanted.items() <= condition.items() and condition

    condition = wait_until(current, f"{resource['metadata']['name']} to be {reason}", interval=0.05)
    assert condition["status"] == str(reason == "Accepted")
    return condition


def test_a_policy_runs_from_the_crds_installation_to_its_deletion_beside_bad_ones(
    cluster, controller, request
):
    cluster.add_nodes("a", "b")
    for name in ("red", "blue"):
        cluster.add_namespace(name)
    cluster.deploy(pod("red-1", "a", namespace="red"), pod("blue-1", "a", namespace="blue"))
    last = {"maxPodLifeTimeSeconds": 1, "labelSelector": {"matchLabels": {"app": "last"}}}
    process = controller(policy({"PodLifeTime": last}))

    install(cluster)
    misspelt = cluster.create(team_policy("blue", "misspelt", entry(args=AT_ONCE | {"state": ["Pending"]})))
    good = team_policy("red", "recycle")
    good["metadata"]["finalizers"] = ["example.com/keep"]
    cluster.create(good)
    request.addfinalizer(lambda: cluster.api.patch(path_of(good), {"metadata": {"finalizers": None}}))
    assert wait_condition(cluster, good, "Accepted")["message"] == "Runs PodLifeTime"
    assert "did you mean states?" in wait_condition(cluster, misspelt, "Invalid")["message"]
    assert process.wait_log("Evicted pod", pod="red-1")["profile"] == "red/recycle"
    [event] = wait_until(lambda: cluster.events("PodLifeTime"))
    assert "(red/recycle/PodLifeTime): it is " in event["note"]
    assert process.metrics().value(EVICTED, profile="red/recycle") == 1
    wait_metric(process, ERRORS, 1, source="resource")

    # A status that its author writes changes nothing, and is put right.
    forged = {"type": "Accepted", "status": "True", "reason": "Accepted", "observedGeneration": 1}
    cluster.api.patch(f"{path_of(misspelt)}/status", {"status": {"conditions": [forged]}})
    wait_condition(cluster, misspelt, "Invalid")
    assert cluster.recorder.names == ["red-1"]

    cluster.api.patch(path_of(misspelt), {"spec": profile(entry(args=AT_ONCE))})
    wait_condition(cluster, misspelt, "Accepted")
    cluster.recorder.wait_for("blue-1")
    wait_metric(process, ERRORS, 0, source="resource")

    cluster.api.delete(path_of(good))
    wait_condition(cluster, good, "Deleting")
    assert process.metrics().value(ERRORS) == 0
    assert not process.logs("Policy refused", source="red/recycle")

    # Neither the deleted one nor the earlier version of a broken one runs, but the file's rule does.
    cluster.api.patch(path_of(misspelt), {"spec": {"window": []}})
    wait_condition(cluster, misspelt, "Invalid")
    cluster.deploy(pod("red-2", "a", namespace="red"), pod("blue-2", "a", namespace="blue"))
    cluster.create(pod("last", "a", labels={"app": "last"}))
    cluster.recorder.wait_for("last")
    wait_holds(process)
    assert cluster.recorder.names == ["red-1", "blue-1", "last"]


def test_a_team_stays_in_its_namespace_and_under_the_administrators_rules(cluster, controller):
    cluster.add_nodes("a", "b")
    cluster.add_nodes("kept", labels={EVICT: "false"})
    for name in ("red", "blue"):
        cluster.add_namespace(name)
    force = {EVICT: "true"}
    claim = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    cluster.deploy(
        pod("theirs", "a", namespace="blue", annotations=force | {PROFILE: "red/recycle"}),
        pod("bare", "a", namespace="red", owner=None, annotations=force),
        pod("stateful", "a", namespace="red", volumes=claim, annotations=force),
        pod("on-kept", "kept", namespace="red", annotations=force),
        *(pod(f"plain-{index}", "b", namespace="red") for index in range(3)),
    )
    install(cluster)
    overreaching = {
        "abroad": ([entry(args=AT_ONCE | {"namespaces": {"include": ["blue"]}})], {}),
        "nodes": ([entry("HighNodeUtilization", {"thresholds": {"cpu": 100}})], {}),
        "unprotected": ([entry(args=AT_ONCE), entry("DefaultEvictor", {"evictDaemonSetPods": True})], {}),
        "unlimited": ([], {"maxNoOfPodsToEvictTotal": 99}),
        "unguarded": ([], {"guards": {"rate": False}}),
    }
    refused = [
        cluster.create(team_policy("red", name, *entries, **more))
        for name, (entries, more) in overreaching.items()
    ]
    cluster.create(team_policy("red", "recycle", entry(args=AT_ONCE | {"namespaces": {"exclude": ["x"]}})))
    process = controller(policy(RESTARTS, evictor={"ignorePvcPods": True}, maxNoOfPodsToEvictTotal=4))

    for each in refused:
        wait_condition(cluster, each, "Forbidden")
    wait_holds(process, protection=2, mark=1, teamShare=1)
    assert process.metrics().value(ERRORS, source="resource") == len(refused)

    # The teams have used their half, and the administrator's is untouched.
    for index in range(2):
        cluster.create(pod(f"shaky-{index}", "a", annotations=kubelet(restarts=5)))
    assert sorted(each.name for each in cluster.recorder.wait(4)) == [
        *("plain-0", "plain-1"),
        *("shaky-0", "shaky-1"),
    ]
