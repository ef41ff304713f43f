"""`explain` for a workload and for a node."""

import pytest

from reconciler.sandbox.objects import node
from reconciler.testing.objects import namespace, policy, replicas
from tests.support.commands import input_flags, invoke, json_of, text_of
from tests.support.simulation import deployed

TAINTS = "RemovePodsViolatingNodeTaints"
LOCAL = [{"name": "tmp", "emptyDir": {}}]


@pytest.fixture
def flags(tmp_path):
    others = [*replicas("db", "b", owner_kind="StatefulSet"), *replicas("vm", "c", owner_kind="CloneSet")]
    others += [namespace("job"), *replicas("web", "c", namespace="job"), *deployed("idle")]
    others += [each for number in (1, 2) for each in replicas(f"nightly-{number}", "c", owner_kind="Job")]
    nodes = node("a", taints=["drain"]), node("b"), node("c")
    return input_flags(tmp_path, policy(TAINTS), *nodes, *deployed("web", "a", "a", "b"), *others)


@pytest.mark.parametrize(
    ("words", "name", "pods"),
    [
        ("deployment/web", "default/Deployment/web", 3),
        ("deploy web -n default", "default/Deployment/web", 3),
        ("Deployments.apps/web", "default/Deployment/web", 3),
        ("rs/web-5d9f8b7c6", "default/ReplicaSet/web-5d9f8b7c6", 3),
        ("rs/web -n job", "job/ReplicaSet/web", 1),
        ("sts/db", "default/StatefulSet/db", 1),
        ("clonesets/vm", "default/CloneSet/vm", 1),
        ("deploy/idle", "default/Deployment/idle", 0),
        ("default/Deployment/web", "default/Deployment/web", 3),
        ("web -n default", "default/Deployment/web", 3),
        ("cj/nightly", "default/CronJob/nightly", 2),
        ("no/a", "a", 2),
    ],
)
def test_kubectls_spellings(flags, words, name, pods):
    found = json_of("explain", *words.split(), *flags)
    assert (found["name"], len(found["pods"])) == (name, pods)
    assert name in text_of("explain", *words.split(), *flags)


@pytest.mark.parametrize(
    ("words", "where"),
    [
        ("job/web-0", "job"),
        ("web-0 -n job", "job"),
        ("po/web-0", "default"),
        ("default/web-0 -n default", "default"),
    ],
)
def test_a_pod_is_still_a_pod_in_a_namespace_named_like_a_kind(flags, words, where):
    found = json_of("explain", *words.split(), *flags)
    assert (found["namespace"], found["name"]) == (where, "web-0")


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("deploy/wbe", "no deploy/wbe in the namespace default. Did you mean deployment/web"),
        ("node/z", "there is no node z"),
        ("shop/web-0", "there is no pod shop/web-0"),
        ("pod/web-9", "there is no pod default/web-9"),
    ],
)
def test_what_is_not_there(flags, words, told):
    done = invoke("explain", words, *flags)
    assert done.exit_code == 1 and told in done.stderr


def test_each_pod_gets_the_verdicts_that_it_gets_alone(flags):
    pods = json_of("explain", "deploy/web", *flags)["pods"]
    assert [each["verdict"] for each in pods] == ["evict", "held", "stays"]
    for each in pods:
        assert each["strategies"] == json_of("explain", f"default/{each['name']}", *flags)["strategies"]


def test_a_node_says_why_it_is_not_emptied_or_relieved(tmp_path):
    pods = *replicas("cache", "a", volumes=LOCAL), *replicas("web", "b", "c", cpu="5")
    rules = policy({"ConsolidateNodes": {"minNodes": 1}}, moves={"steer": True})
    [forecast] = json_of("explain", "node/a", *input_flags(tmp_path, rules, *map(node, "abc"), *pods))[
        "node"
    ]["outlooks"]
    assert (forecast["state"], forecast["pinnedBy"]) == ("stays", "default/cache-0")
    told = text_of("explain", "node/b", *input_flags(tmp_path, policy(TAINTS), *map(node, "abc"), *pods))
    assert "cpu 62%" in told and "does not look at how full a node is" in told
