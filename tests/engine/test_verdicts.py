"""After any sequence of events, the engine wants gone exactly the pods that an independent oracle names."""

import pytest

from reconciler.strategies.registry import STRATEGIES
from reconciler.testing.objects import policy
from reconciler.testing.triggers import NO_WAITS, settle
from tests.engine.oracle import Oracle
from tests.engine.test_incremental import BOTH, LOW, TRIALS
from tests.support.simulation import Chaos

RULES = {
    "RemovePodsViolatingNodeTaints": ({}, Oracle.taints),
    "RemovePodsViolatingNodeAffinity": ({"nodeAffinityType": BOTH[:1]}, Oracle.required_node_affinity),
    "RemovePodsViolatingInterPodAntiAffinity": ({}, Oracle.anti_affinity),
    "RemovePodsHavingTooManyRestarts": ({"podRestartThreshold": 5}, lambda oracle: oracle.restarts(5)),
    "RemoveFailedPods": ({"minPodLifetimeSeconds": 300}, lambda oracle: oracle.failed(300)),
    "PodLifeTime": ({"maxPodLifeTimeSeconds": 600}, lambda oracle: oracle.lifetime(600)),
    "HighNodeUtilization": ({"thresholds": {"cpu": 35}}, lambda oracle: oracle.underused(35)),
    "LowNodeUtilization": (LOW, lambda oracle: oracle.overused(25, 45)),
    "RemovePodsViolatingInterPodAffinity": ({"for": "0s"}, Oracle.affinity),
    "RemoveDuplicates": ({}, Oracle.duplicates),
    "RemovePodsViolatingTopologySpreadConstraint": (
        {"constraints": ["DoNotSchedule", "ScheduleAnyway"]},
        Oracle.skewed,
    ),
}
APPS = {name: apps for name, (apps, _) in TRIALS.items()}
APPS["RemoveDuplicates"] = ["plain", "plain", "picky"]  # The oracle finds room without pod anti-affinity.


def test_every_strategy_but_the_planners_has_an_oracle():
    planners = {
        name for name, each in STRATEGIES.items() if each.__module__.startswith("reconciler.planners.")
    }
    assert RULES.keys() == STRATEGIES.keys() - planners


@pytest.mark.parametrize("name", RULES)
def test_the_pods_in_violation_are_the_oracles(name, sampled, few_seeds):
    args, rule = RULES[name]
    violations = 0
    for seed in sampled(range(15), none_to_spare=True):
        # A limit of none holds every violation, so that each can be compared.
        rules = policy({name: args}, guards=NO_WAITS, maxNoOfPodsToEvictPerNamespace=0)
        chaos = Chaos(seed, APPS[name]).start(rules)
        for step in range(40):
            chaos.change()
            settle(chaos)
            oracle = Oracle(chaos.objects, chaos.now)
            if len(oracle.nodes) > 1:  # With fewer, balancing stops at its first pod.
                right = {pod["metadata"]["name"] for pod in rule(oracle)}
                assert chaos.held.keys() == right, f"seed {seed}, step {step}"
                violations += len(right)
    assert violations > 100 or few_seeds
