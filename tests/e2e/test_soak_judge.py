"""The soak's judge finds each kind of harm."""

import pytest

from reconciler.sandbox.objects import deployment, node
from reconciler.testing.objects import pod, replicas, running
from tests.e2e import soak_judge
from tests.support.objects import daemonset, job, statefulset
from tests.support.operators import lws_pod


def history(owner, *nodes, evict, taints=("a",), pods=None):
    """The owner has a ready pod on each of these nodes. The first few of them are then evicted."""
    name = owner["metadata"]["name"]
    pods = pods or [running(pod(f"{name}-{i}", on, labels={"app": name})) for i, on in enumerate(nodes)]
    condition = {"type": "DisruptionTarget", "reason": "EvictionByEvictionAPI"}
    evictions = [each | {"status": each["status"] | {"conditions": [condition]}} for each in pods[:evict]]
    objects = [*(node(each, taints=["broken"] * (each in taints)) for each in "ab"), {"status": {}} | owner]
    for version, each in enumerate([*objects, *pods, *evictions]):
        numbered = {"uid": each["metadata"]["name"], "resourceVersion": str(version)}
        at = 9.0 if version >= len(objects + pods) else 0.0
        yield at, "MODIFIED", each | {"metadata": each["metadata"] | numbered}


FAILED = {"status": {"conditions": [{"type": "FailureTarget"}]}}
LEADERS, ORDERED = statefulset("llm", 2), statefulset("db", 8)
ORDERED["spec"]["podManagementPolicy"] = "OrderedReady"
GANGS = [lws_pod(group, index, "ba"[index]) for index in (1, 0) for group in (0, 1)]
MEMBERS = replicas("db", *"aab", annotations={"members": "3"})


@pytest.mark.parametrize(
    ("events", "fault"),
    [
        (history(deployment("web", 3), *"aab", evict=1), None),
        (history(deployment("web", 3), *"aab", evict=2), "web-1: maxUnavailable is exceeded"),
        (history(statefulset("db", 3), *"ab", evict=1), "db-0: maxUnavailable is exceeded"),
        (history(deployment("web"), "a", evict=1), None),
        (history(deployment("web"), "a", evict=1, taints="ab"), "web-0: the last replica has nowhere to go"),
        (history(daemonset("agent"), *"ab", evict=2, taints="ab"), None),
        (
            history(job("work", spec={"parallelism": 1}), "b", evict=1),
            "work-0: a Job's work is lost for balance",
        ),
        (
            history(job("work", spec={"parallelism": 1, "backoffLimit": 0}), "a", evict=1),
            "work: the Job has failed",
        ),
        (history(job("work") | FAILED, evict=0), "work: the Job has failed"),
        (history(LEADERS, evict=1, pods=GANGS), None),
        (history(LEADERS, evict=2, pods=GANGS), "llm-1-1: two gangs are down"),
        (history(LEADERS, evict=1, pods=GANGS, taints=()), "llm-0-1: a gang is stopped for balance"),
        (history(LEADERS, evict=1, pods=MEMBERS), None),
        (history(LEADERS, evict=2, pods=MEMBERS), "db-1: two members are down"),
        (
            history(LEADERS, evict=1, pods=replicas("runner", "a", restartPolicy="Never")),
            "runner-0: work that runs once is lost",
        ),
        (history(ORDERED, *"aabbbbbb", evict=2), "db-1: its StatefulSet cannot recreate it"),
    ],
)
def test_the_judge_tells_harm_from_none(events, fault):
    assert soak_judge.review(events)[1] == ([fault] if fault else [])
