"""The marks of cluster-autoscaler and Karpenter that depend on time, or are on a node."""

import pytest

from reconciler.model.marks import DO_NOT_DISRUPT, SAFE_TO_EVICT
from reconciler.testing.objects import policy
from tests.guards.scene import TAINTS, change, enforcing, hold_of, loner, scene, seconds

HOUR = 3600


@pytest.mark.parametrize(
    ("value", "at"), [("4h", 3 * HOUR), ("1h30m", HOUR / 2), ("30m", 0), ("-5h", 0), ("false", 0)]
)
def test_duration_protects_until_that_long_after_the_start(value, at):
    sim = enforcing(loner(annotations={DO_NOT_DISRUPT: value}))  # It started an hour ago.
    assert seconds(sim.run(5 * HOUR)) == [at]


def test_duration_protects_a_pod_that_has_not_started():
    waiting = loner(annotations={DO_NOT_DISRUPT: "1m"})
    started = waiting["status"].pop("startTime")
    sim = enforcing(waiting).run(HOUR)
    assert sim.held == {"victim": "mark"}
    assert change(sim, "Pod", "victim", status={"startTime": started}).evicted == ["victim"]


def test_value_that_cannot_be_read_protects_and_says_so():
    assert (
        "neither true nor a duration"
        in hold_of(enforcing(loner(annotations={DO_NOT_DISRUPT: "1d"})), "victim").why
    )


@pytest.mark.parametrize("mark", [{SAFE_TO_EVICT: "on-completion"}, {DO_NOT_DISRUPT: "9h"}])
def test_mark_ends_with_the_pod_and_can_be_turned_off(mark):
    lifetime = policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 60}})
    sim = scene(loner(annotations=mark)).start(lifetime)
    assert sim.held == {"victim": "mark"}
    assert change(sim, "Pod", "victim", status={"phase": "Succeeded"}).evicted == ["victim"]
    assert enforcing(loner(annotations=mark), guards={"honorAutoscalerMarks": False}).evicted == ["victim"]


@pytest.mark.parametrize(
    ("mark", "held"),
    [(DO_NOT_DISRUPT, {"victim": "mark"}), ("cluster-autoscaler.kubernetes.io/scale-down-disabled", {})],
)
def test_only_karpenters_mark_on_a_node_covers_its_pods(mark, held):
    sim = scene(loner(on="a")).start(policy(TAINTS))
    change(sim, "Node", "a", metadata={"annotations": {mark: "true"}}).taint("a", "broken")
    assert sim.run().held == held
    assert change(sim, "Node", "a", metadata={"annotations": {}}).evicted == ["victim"]
