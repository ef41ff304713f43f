"""A simulation in which replacements take time to be ready, and pending pods get the nodes that fit them."""

from reconciler.placement.devices.claims import specs_of
from reconciler.placement.devices.supply import Selection, Supply
from reconciler.placement.pending import unschedulable_pods
from reconciler.testing.objects import START, running
from tests.support import devices
from tests.support.replacing import Replacing


class Scheduling(Replacing):
    """Each second, it binds the pending pods that fit, oldest first, and keeps the budgets' status true."""

    ready_after = 0

    def __init__(self, *objs):
        super().__init__(*objs)
        self.ready_at, self.most_down = {}, {}

    def play(self, seconds):
        for _ in range(seconds):
            for name in [name for name, at in self.ready_at.items() if self.now >= at]:
                del self.ready_at[name]
                self.put(running(self.get("Pod", name), START - self.now))
            self._update_budgets()
            self._bind()
            self.run(1)
        return self

    def node_of(self, name):
        return self.objects["Pod", name]["spec"].get("nodeName")

    def after_eviction(self, step, old):
        name, app = old["metadata"]["name"], old["metadata"]["labels"].get("app")
        claim = self.objects.get(("ResourceClaim", f"{name}-gpu"))
        if claim:
            self.delete("ResourceClaim", f"{name}-gpu")
        super().after_eviction(step, old)
        new = self.get("Pod", f"{name}+")
        if claim:
            self._allocate(new, claim["spec"])
        if self.ready_after:
            self.ready_at[f"{name}+"] = self.now + self.ready_after
            self.put(running(new, START - self.now, ready=False))
        self.most_down[app] = max(self.most_down.get(app, 0), self._unready(app))
        self._update_budgets(disrupted=name)

    def _unready(self, app):
        return sum(
            each.template.labels.get("app") == app and not each.status.ready
            for each in self.store.pods.values()
        )

    def _update_budgets(self, disrupted=None):
        for kind, name in list(self.objects):
            if kind == "PodDisruptionBudget" and "expectedPods" in (
                status := self.objects[kind, name]["status"]
            ):
                healthy = status["expectedPods"] - self._unready(name)
                new = {
                    "currentHealthy": healthy,
                    "disruptionsAllowed": max(0, healthy - status["desiredHealthy"]),
                }
                new |= {"disruptedPods": {disrupted: "2030-01-01T00:00:00Z"}} if disrupted else {}
                if status | new != status:
                    self.put(self.objects[kind, name] | {"status": status | new})

    def _bind(self):
        accounting = self.engine.accounting
        for pod in unschedulable_pods(accounting.cluster):
            if node := next(accounting.placement.fitting(pod), None):
                bound = self.get("Pod", pod.name)
                bound["spec"]["nodeName"] = node.name
                if claim := self.objects.get(("ResourceClaim", f"{pod.name}-gpu")):
                    self._allocate(bound, claim["spec"], pod.template)
                self.put(running(bound, START - self.now))

    def _allocate(self, pod, spec, template=None):
        cluster, node = self.engine.accounting.cluster, pod["spec"]["nodeName"]
        selection = Selection(cluster)
        [specs] = specs_of(cluster, [template or self.store.pods[pod["metadata"]["uid"]].template])
        assert not selection.problem(specs)
        supply = Supply(selection, cluster.nodes[node])
        names = sorted(name for _, _, name in supply.allocate(specs, supply.free).devices)
        self.put(devices.allocated(devices.made_for(pod, spec), node, names, pod))
