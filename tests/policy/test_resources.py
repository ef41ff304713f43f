import pytest

from reconciler.policy.resources import MAX_IN_CLUSTER, MAX_PER_NAMESPACE, merge_resources
from reconciler.settings.evictor import EvictorArgs
from tests.policy.policies import HOUR, WINDOW, entry, load, profile, resource, running, v2

BASE = load(v2(profile(entry("RemoveDuplicates"), name="file"), maxNoOfPodsToEvictTotal=4)).policy
THRESHOLDS = {"thresholds": {"cpu": 20}}


def evictor(**args):
    return entry("DefaultEvictor", args)


def refused(resources):
    verdicts = merge_resources(BASE, resources).verdicts
    return {uid: verdict.reason for uid, verdict in verdicts.items() if not verdict.accepted}


def test_a_resource_is_one_more_profile_bound_to_its_namespace():
    own = entry(args=HOUR | {"namespaces": {"include": ["red"]}}, id="hourly")
    policy, verdicts = merge_resources(BASE, [resource(profile(own, windows=[WINDOW]))])
    assert running(policy) == [("red/rules", "PodLifeTime", "hourly"), ("file", "RemoveDuplicates", "")]
    assert (policy.profiles[1].team, len(policy.profiles[1].windows)) == ("red", 1)
    assert policy.settings == BASE.settings
    assert verdicts == {"rules": (True, "Accepted", "Runs PodLifeTime")}


def test_a_team_runs_under_the_defaults_its_own_evictor_and_every_evictor_of_the_file():
    lax, strict = profile(evictor(evictLocalStoragePods=True)), profile(evictor(ignorePvcPods=True))
    base = load(v2(lax, strict, strict, profile())).policy
    policy, _ = merge_resources(base, [resource(profile(entry(), evictor(minReplicas=2)))])
    assert policy.profiles[-1].evictors == (
        EvictorArgs(),
        EvictorArgs(minReplicas=2),
        EvictorArgs(evictLocalStoragePods=True),
        EvictorArgs(ignorePvcPods=True),
    )


@pytest.mark.parametrize(
    ("spec", "reason", "words"),
    [
        (profile(entry(args=HOUR | {"namespaces": {"include": ["red", "blue"]}})), "Forbidden", "'blue'"),
        (profile(entry("HighNodeUtilization", THRESHOLDS)), "Forbidden", "only the policy file"),
        (profile(entry("LowNodeUtilization")), "Forbidden", "only the policy file"),
        (profile(entry("ConsolidateNodes", {})), "Forbidden", "only the policy file"),
        (profile(entry("MakeRoomForPendingPods", {})), "Forbidden", "only the policy file"),
        (profile(evictor(evictLocalStoragePods=True)), "Forbidden", "PodsWithLocalStorage"),
        (profile(evictor(evictSystemCriticalPods=True)), "Forbidden", "SystemCriticalPods"),
        (profile(evictor(evictDaemonSetPods=True)), "Forbidden", "DaemonSetPods"),
        (profile(evictor(evictFailedBarePods=True)), "Forbidden", "FailedBarePods"),
        (profile(evictor(podProtections={"defaultDisabled": ["DaemonSetPods"]})), "Forbidden", "not lift"),
        (
            profile(entry("RemovePodsViolatingNodeTaints", {"includedTaints": ["karpenter.sh/disrupted=1"]})),
            "Forbidden",
            "an autoscaler drains",
        ),
        (profile(guards={"rate": False}), "Forbidden", "spec.guards"),
        (profile(maxNoOfPodsToEvictTotal=99), "Forbidden", "spec.maxNoOfPodsToEvictTotal"),
        (profile(gracePeriodSeconds=0), "Forbidden", "spec.gracePeriodSeconds"),
        (profile(profiles=[profile()]), "Forbidden", "spec.profiles"),
        (profile(name="file"), "Invalid", "named after the resource"),
        (profile(team="blue"), "Invalid", "spec.team: unknown key"),
        (profile(evictor(priorityThreshold={"value": 2**31 - 1})), "Invalid", "cannot be above"),
        (profile(entry(args=HOUR | {"state": ["Pending"]})), "Invalid", "did you mean states?"),
        (profile(windows=[WINDOW | {"timeZone": "../etc/passwd"}]), "Invalid", "not a time zone"),
        (profile(windows=[WINDOW] * 17), "Invalid", "at most 16"),
        (profile(entry(args={f"k{n}": 1 for n in range(300)})), "Invalid", "stopped after 20"),
        ("text", "Invalid", "expected a mapping"),
        ([{}], "Invalid", "expected a mapping"),
        (profile(entry(args={"maxPodLifeTimeSeconds": 2**70})), "Invalid", "cannot be read"),
        (profile(*(entry(id=f"n{n}") for n in range(11))), "TooLarge", "the limit is 10"),
        (profile(entry(args=HOUR | {"priorityClassNames": ["x" * 16384]})), "TooLarge", "16,384"),
    ],
)
def test_a_bad_or_overreaching_resource_is_refused_and_affects_no_other(spec, reason, words):
    good = resource(name="good", second=1)
    policy, verdicts = merge_resources(BASE, [resource(spec), good])
    assert verdicts["rules"][:2] == (False, reason)
    assert words in verdicts["rules"].message
    assert verdicts["good"].accepted
    assert policy == merge_resources(BASE, [good]).policy


def test_a_resource_that_is_malformed_or_being_deleted_does_not_run():
    leaving = resource(name="leaving")
    leaving["metadata"]["deletionTimestamp"] = "2030-01-02T00:00:00Z"
    broken = [resource(name="beside", windows=[WINDOW]), resource(name="bare") | {"spec": None}, {}, leaving]
    assert refused(broken) == {"beside": "Invalid", "bare": "Invalid", "": "Invalid"}
    assert merge_resources(BASE, broken).policy == BASE


def test_the_oldest_good_policies_of_a_namespace_win():
    good = [resource(name=f"p{99 - n}", second=n + 1) for n in range(MAX_PER_NAMESPACE + 1)]
    others = [resource("text", name="bad"), resource(name="other", namespace="blue", second=59)]
    assert refused([*reversed(good), *others]) == {"bad": "Invalid", "p89": "TooMany"}


def test_the_oldest_policies_of_the_cluster_win():
    many = [resource(name=f"p{n}", namespace=f"n{n}", second=n) for n in range(MAX_IN_CLUSTER + 1)]
    assert refused(reversed(many)) == {f"p{MAX_IN_CLUSTER}": "TooMany"}


def test_an_unchanged_spec_is_not_parsed_again_and_a_changed_one_is():
    def args(spec):
        return merge_resources(BASE, [resource(spec)]).policy.instances[0].args

    assert args(profile()) is args(profile())
    assert args(profile(entry(args={"maxPodLifeTimeSeconds": 5}))).max_pod_life_time_seconds == 5


def test_a_spec_accepted_in_one_namespace_is_judged_afresh_in_another():
    spec = profile(entry(args=HOUR | {"namespaces": {"include": ["red"]}}))
    assert refused([resource(spec), resource(spec, "copy", "blue", second=1)]) == {"copy": "Forbidden"}
