"""The simulated cluster, with builders that only our own tests need."""

from reconciler.model.marks import TEMPLATE_HASH
from reconciler.sandbox import objects
from reconciler.testing.objects import START, budget, pod, replicas, running
from reconciler.testing.simulation import INSTALLATION, SETTLE, Journal, Simulation, loaded

__all__ = [
    "INSTALLATION",
    "SETTLE",
    "START",
    "Journal",
    "Simulation",
    "budget",
    "deployed",
    "loaded",
    "replica",
    "replicas",
    "running",
    "shut_budget",
]


def deployed(app, *nodes, strategy=None, **template):
    """A settled Deployment, and its pods as `replicas` names them."""
    owner = objects.deployment(app, len(nodes), **template)
    owner["spec"]["strategy"] = strategy or {}
    return [owner, *(replica(f"{app}-{i}", node, app, **template) for i, node in enumerate(nodes))]


def replica(name, node, app="web", *, revision="5d9f8b7c6", age=3600, ready=True, **template):
    """A pod of a Deployment."""
    labels = {"app": app, TEMPLATE_HASH: revision}
    return running(pod(name, node, owner=f"{app}-{revision}", labels=labels, **template), age, ready)


def shut_budget(replicas=1, **spec):
    """A budget for `web` that can never allow an eviction."""
    found = budget("web", 0, replicas, replicas, **(spec or {"minAvailable": replicas}))
    found["status"]["expectedPods"] = replicas
    return found
