"""A drain of plain objects, with a clock that the test moves."""

from reconciler.drain.progress import Progress
from reconciler.drain.request import DrainRequest
from reconciler.drain.simulation import plan_drain
from reconciler.drain.strategy import DrainArgs, drain_policy
from reconciler.sandbox.objects import node
from reconciler.testing.simulation import Simulation
from tests.support.objects import service


class Scene(Simulation):
    """The node `old` is to be drained. `a` and `b` have 4 cores each."""

    def __init__(self, *objs, nodes=("old",), **options):
        everywhere = node("old"), node("a", cpu="4"), node("b", cpu="4"), service("other", {"app": "other"})
        super().__init__(*everywhere, *objs)
        self.nodes, self.request = frozenset(nodes), DrainRequest(names=tuple(nodes), **options)
        self.observer = Progress(self.request)
        self.start(drain_policy(DrainArgs(request=self.request, nodes=self.nodes)))
        self.engine.stop()

    def planned(self):
        return plan_drain(next(iter(self.engine.instances)), self.nodes, {}, self.now)

    def fates(self):
        return {each.pod.name: each for each in self.planned().fates}

    def drain(self):
        args = self.planned().carried_out_by(self.request)
        for name in self.nodes:
            cordoned = self.get("Node", name)
            cordoned["spec"]["unschedulable"] = True
            self.put(cordoned)
        self.engine.set_policy(drain_policy(args))
        self.states()
        self.engine.start()
        return self.run()

    def states(self):
        return {each.pod.name: each.state.value for each in self.observer.look(self.engine, self.nodes)}
