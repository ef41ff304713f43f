"""One pass has watched nothing, so it waits only where an object shows that a violation is young."""

import pytest

from reconciler.model.durations import show_time
from reconciler.sandbox.objects import node
from reconciler.testing.objects import START, pod, policy, replicas, running
from tests.guards.scene import DUPLICATES, TAINTS, scene
from tests.support.simulation import replica

PASSING = "node.cilium.io/agent-not-ready"


def tainted(*taints, ready_for=None):
    """Each taint is its key, and its age or None."""
    made = node("young", taints=[key for key, _ in taints])
    for taint, (_, age) in zip(made["spec"]["taints"], taints, strict=True):
        if age is not None:
            taint["timeAdded"] = show_time(START - age)
    if ready_for is not None:
        made["status"]["conditions"][0]["lastTransitionTime"] = show_time(START - ready_for)
    return made


@pytest.mark.parametrize(
    ("young", "args", "guard"),
    [
        (tainted((PASSING, 40)), {}, "passingTaints"),
        (tainted((PASSING, -40)), {}, "passingTaints"),
        (tainted((PASSING, 400)), {}, None),
        (tainted((PASSING, None)), {}, None),
        (tainted((PASSING, None), ready_for=40), {}, "passingTaints"),
        (tainted((PASSING, 400), ready_for=40), {}, "passingTaints"),
        (tainted((PASSING, 40), ("node.kubernetes.io/disk-pressure", 400)), {}, None),
        (tainted((PASSING, 40), ("broken", 40)), {}, None),
        (tainted(("broken", 40)), {"for": "10m"}, "for"),
        (tainted(("broken", 700)), {"for": "10m"}, None),
        (tainted(("broken", None)), {"for": "10m"}, None),
    ],
)
def test_a_taint_that_shows_its_age(young, args, guard):
    sim, rules = scene(young, *replicas("web", "young")), policy({TAINTS: args})
    assert sim.plan(rules) == (([], {"web-0": guard}) if guard else (["web-0"], {}))
    assert sim.plan(rules, guards=False) == (["web-0"], {})


@pytest.mark.parametrize(
    "strategy", [{TAINTS: {"for": "5m"}}, {"PodLifeTime": {"states": ["Pending"]}}], ids=["for", "state"]
)
@pytest.mark.parametrize(("age", "held"), [(40, True), (400, False)])
def test_a_violation_is_no_older_than_its_pod(strategy, age, held):
    sim = scene(running(pod("web", "bad"), age, ready=False, phase="Pending"))
    assert sim.plan(policy(strategy)) == (([], {"web": "for"}) if held else (["web"], {}))
    assert sim.plan(policy(strategy), guards=False) == (["web"], {})


@pytest.mark.parametrize(("age", "evictions"), [(5, 0), (60, 1)])
def test_a_rollout_shows_its_age_by_its_newest_pod(age, evictions):
    pods = replica("old-0", "a"), replica("old-1", "a"), replica("new", "bad", revision="7c6", age=age)
    assert len(scene(*pods).plan(policy(DUPLICATES))[0]) == evictions
