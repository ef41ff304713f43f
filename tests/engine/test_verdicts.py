"""After any sequence of events, the engine wants gone exactly the pods that an independent oracle names."""

import pytest

from reconciler.testing.chaos import Chaos
from reconciler.testing.objects import policy
from reconciler.testing.triggers import NO_WAITS, settle
from tests.engine.oracle import Oracle
from tests.engine.test_incremental import BOTH, TRIALS

RULES = {
    "RemovePodsViolatingNodeTaints": ({}, Oracle.taints),
    "RemovePodsViolatingNodeAffinity": ({"nodeAffinityType": BOTH[:1]}, Oracle.required_node_affinity),
    "RemovePodsViolatingInterPodAntiAffinity": ({}, Oracle.anti_affinity),
    "RemovePodsHavingTooManyRestarts": ({"podRestartThreshold": 5}, lambda oracle: oracle.restarts(5)),
    "RemoveFailedPods": ({"minPodLifetimeSeconds": 300}, lambda oracle: oracle.failed(300)),
    "PodLifeTime": ({"maxPodLifeTimeSeconds": 600}, lambda oracle: oracle.lifetime(600)),
    "HighNodeUtilization": ({"thresholds": {"cpu": 35}}, lambda oracle: oracle.underused(35)),
}


@pytest.mark.parametrize("name", RULES)
def test_the_pods_in_violation_are_the_oracles(name):
    args, rule = RULES[name]
    violations = 0
    for seed in range(15):
        # A limit of none holds every violation, so that each can be compared.
        chaos = Chaos(seed, TRIALS[name][0]).start(
            policy({name: args}, guards=NO_WAITS, maxNoOfPodsToEvictPerNamespace=0)
        )
        for step in range(40):
            chaos.change()
            settle(chaos)
            if (
                len((oracle := Oracle(chaos.objects, chaos.now)).nodes) > 1
            ):  # Or balancing stops at its first pod.
                right = {pod["metadata"]["name"] for pod in rule(oracle)}
                assert chaos.held.keys() == right, f"seed {seed}, step {step}"
                violations += len(right)
    assert violations > 100
