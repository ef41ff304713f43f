"""What the author of a strategy needs to test it: a simulated cluster, and a check of its triggers."""

from reconciler.sandbox.objects import node
from reconciler.testing.objects import namespace, pod, policy, replicas, running
from reconciler.testing.simulation import Simulation
from reconciler.testing.triggers import check_triggers

__all__ = ["Simulation", "check_triggers", "namespace", "node", "pod", "policy", "replicas", "running"]
