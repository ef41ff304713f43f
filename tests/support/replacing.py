"""A simulation in which evicted pods are replaced."""

from reconciler.testing.objects import START, running
from tests.support.simulation import Simulation


class Replacing(Simulation):
    """Each evicted pod's replacement is ready at once, on the predicted node or the one in `landings`."""

    def __init__(self, *objs):
        super().__init__(*objs)
        self.landings, self.moves = {}, []

    def after_eviction(self, step, old):
        name = old["metadata"]["name"]
        node = self.landings.get(name, step.destination)
        self.moves.append((name, step.pod.node, node))
        del old["metadata"]["uid"]
        old["metadata"]["name"], old["spec"]["nodeName"] = f"{name}+", node
        self.put(running(old, START - self.now) if node else old | {"status": {"phase": "Pending"}})

    @property
    def forecasts(self):
        """By node, or by the name of a pending pod."""
        found = (each for _, each in self.engine.findings.forecasts())
        return {each.pod.name if each.pod and not each.pod.node else each.node: each for each in found}

    @property
    def forecast_kinds(self):
        return {name: str(each.kind) for name, each in self.forecasts.items()}

    @property
    def tainted(self):
        return sorted(self.store.nodes.index.steered)

    @property
    def occupied(self):
        return {pod.node for pod in self.store.pods.values()}
