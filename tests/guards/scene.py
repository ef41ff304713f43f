"""The small cluster that the guards' tests share."""

from reconciler.disruption import ledger
from reconciler.model.durations import show_time
from reconciler.sandbox.objects import node
from reconciler.testing.objects import START, pod, policy, running
from tests.support.simulation import Simulation

TAINTS = "RemovePodsViolatingNodeTaints"
DUPLICATES = "RemoveDuplicates"


def scene(*objs, now=START):
    """Nodes `bad` and `worse` are tainted, so the taint strategy wants their pods. `a` and `b` are not."""
    tainted = (node(name, taints=["broken"]) for name in ("bad", "worse"))
    return Simulation(*tainted, node("a"), node("b"), *objs, now=now)


def enforcing(*objs, now=START, window=300, **settings):
    return scene(*objs, now=now).start(policy(TAINTS, **settings), window)


def loner(name="victim", on="bad", **keywords):
    """A ready pod that is a workload of its own."""
    return running(pod(name, on, **keywords))


def loners(count, on="bad", **keywords):
    return [loner(f"{on}-{index}", on, **keywords) for index in range(count)]


def arrive(sim, name, on, *, app="web", ready=True, status=None, **template):
    """Create a replica now, or change it."""
    new = pod(name, on, owner=app, labels={"app": app}, **template)
    new["metadata"]["uid"] = name
    sim.put(running(new, START - sim.now, ready, **(status or {})))
    return sim.run()


def run_to(sim, moment):
    return sim.run(moment - sim.now)


def hold_of(sim, name):
    [hold] = [held.hold for held in sim.engine.findings if held.pod.name == name]
    return hold


def guards_holding(sim):
    return set(sim.held.values())


def seconds(sim, since=START):
    """When each eviction happened, to a tenth of a second."""
    return [round(at - since, 1) for at in sim.evicted_at.values()]


def resumed(text, *objs, now=START, **settings):
    """A new process that finds these objects and this ledger."""
    sim = scene(now=now).start(policy(TAINTS, **settings))
    sim.engine.stop()
    sim.put(*objs)
    ledger.restore(sim.engine.accounting, ledger.read(text), sim.now)
    sim.engine.start()
    return sim.run()


def written(sim):
    return ledger.encode(sim.engine.accounting, sim.now)


def change(sim, kind, name, **parts):
    """Set fields of an object's `metadata`, `spec` or `status`, and let the engine react."""
    obj = sim.get(kind, name)
    sim.put(obj | {part: obj.get(part, {}) | fields for part, fields in parts.items()})
    return sim.run()


def terminate(sim, name):
    return change(sim, "Pod", name, metadata={"deletionTimestamp": show_time(sim.now)})
