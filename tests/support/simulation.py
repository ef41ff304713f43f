"""The simulated cluster, with a journal and builders that only our own tests need."""

from reconciler.model.marks import TEMPLATE_HASH
from reconciler.sandbox import objects
from reconciler.testing import chaos, simulation
from reconciler.testing.objects import budget, pod, running
from tests.support.journal import Journal


class _Journaled:
    def __init__(self, *args, **keywords):
        super().__init__(*args, **keywords)
        self.journal = self.observer = Journal()


class Simulation(_Journaled, simulation.Simulation):
    """A simulation with a `journal`."""


class Chaos(_Journaled, chaos.Chaos):
    """Random changes, with a `journal`."""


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
