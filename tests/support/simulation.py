"""The engine on plain data, with a clock that the test moves."""

import copy
import json
from itertools import count

from reconciler.cluster.store import Store
from reconciler.commands.leftovers import AVOIDED_FOR, GRACE, Leftovers
from reconciler.commands.steps import Action
from reconciler.controller.executor import report_reply
from reconciler.engine.engine import Engine
from reconciler.engine.observer import Observer
from reconciler.engine.options import EngineOptions
from reconciler.engine.planner import Planner
from reconciler.kube.evictions import Reply, ReplyKind
from reconciler.model.durations import show_time
from reconciler.model.marks import AVOID, MOVE, RELEASED_FROM, TEMPLATE_HASH, UndoRecord
from reconciler.policy.load import load_policy
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import KINDS
from reconciler.wire.marks import write_undo_record
from tests.support import objects

START = 1_900_000_000.0
SETTLE = 1.5  # Longer than any debounce.
INSTALLATION, OURS = "kube-system/descheduler", objects.taint(f"{AVOID}:PreferNoSchedule")


def loaded(policy):
    return load_policy(json.dumps(policy).encode(), "policy").policy


def running(pod, age=3600, ready=True, phase="Running", **status):
    """Give a pod the status of one that started `age` seconds before START."""
    born = show_time(START - age)
    pod["metadata"]["creationTimestamp"] = born
    conditions = [{"type": "Ready", "status": str(ready), "lastTransitionTime": born}]
    pod["status"] = {"phase": phase, "startTime": born, "conditions": conditions, **status}
    return pod


def replicas(app, *nodes, age=3600, ready=True, labels=None, **template):
    """`app-0`, `app-1`... of one owner, one on each node named."""
    labels = {"app": app, **(labels or {})}
    pods = (
        objects.pod(f"{app}-{i}", node, owner=app, labels=labels, **template) for i, node in enumerate(nodes)
    )
    return [running(pod, age, ready) for pod in pods]


def deployed(app, *nodes, strategy=None, **template):
    """A settled Deployment, and its pods as `replicas` names them."""
    owner = objects.deployment(app, len(nodes), **template)
    owner["spec"]["strategy"] = strategy or {}
    return [owner, *(replica(f"{app}-{i}", node, app, **template) for i, node in enumerate(nodes))]


def replica(name, node, app="web", *, revision="5d9f8b7c6", age=3600, ready=True, **template):
    """A pod of a Deployment."""
    labels = {"app": app, TEMPLATE_HASH: revision}
    return running(objects.pod(name, node, owner=f"{app}-{revision}", labels=labels, **template), age, ready)


def budget(app, allowed, healthy=9, desired=1, **keywords):
    status = {"disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": desired}
    return objects.pdb(app, **keywords) | {"status": status}


def shut_budget(replicas=1, **spec):
    """A budget for `web` that can never allow an eviction."""
    found = budget("web", 0, replicas, replicas, **(spec or {"minAvailable": replicas}))
    found["status"]["expectedPods"] = replicas
    return found


class Journal(Observer):
    def __init__(self):
        self.reviews, self.holds, self.done, self.failures, self.obstacles = [], [], [], [], []
        self.gone, self.rejections, self.call_offs, self.outcomes = [], [], [], []

    def held(self, held):
        self.holds.append((held.pod.name, held.hold.guard))

    def evicted(self, command, step, in_background=False):
        self.done.append(step.pod.name)

    def called_off(self, command, step, why):
        self.call_offs.append(why)

    def judged(self, move, outcome):
        self.outcomes.append(str(outcome))

    def already_gone(self, command, step):
        self.gone.append(step.pod.name)

    def failed(self, command, step, why):
        self.failures.append(step.pod.name)

    def rejected(self, instance, pod, why):
        self.rejections.append((pod.name, why))

    def cannot_act(self, instance, why):
        self.obstacles.append(why)


class Watched(Engine):
    def __init__(self, store, now, journal, options):
        super().__init__(store, now, journal, options)
        self.journal = journal

    def begin(self, work):
        self.journal.reviews.append((work.key.instance.name, work.key.scope))
        return super().begin(work)


class Simulation:
    """With `accepting`, each request succeeds at once. Nothing replaces an evicted or released pod."""

    def __init__(self, *objs, now=START):
        self.now = now
        self.objects = {}
        self.store = Store(lambda: self.now)
        self.intakes = {kind.name: Intake(self.store, kind) for kind in KINDS.values()}
        self.journal = Journal()
        self.accepting = True
        self.evicted_at, self.writes = {}, []
        self._uids = count()
        self.put(objects.namespace("default"), *objs)

    def start(self, policy, window=300, seconds=SETTLE, **options):
        self.store.changes.handlers.clear()  # An earlier engine's process has ended.
        self.engine = Watched(
            self.store, lambda: self.now, self.journal, EngineOptions(window=window, **options)
        )
        self.engine.set_policy(loaded(policy) if isinstance(policy, dict) else policy)
        self.engine.listen()
        self.engine.start()
        return self.run(seconds)

    def plan(self, policy, guards=True):
        """The names that one pass evicts, in order, and the guard of each that it holds."""
        made = Planner(self.store, loaded(policy), guards).run()
        return [each.step.pod.name for each in made.evictions], {h.pod.name: h.hold.guard for h in made.held}

    def put(self, *objs):
        for obj in objs:
            if "uid" not in obj["metadata"]:
                obj["metadata"]["uid"] = f"{obj['metadata']['name']}/{next(self._uids)}"
            self.objects[obj["kind"], obj["metadata"]["name"]] = obj
            self.intakes[obj["kind"]].put(obj)

    def get(self, kind, name):
        return copy.deepcopy(self.objects[kind, name])

    def delete(self, kind, name):
        self.intakes[kind].remove(self.objects.pop((kind, name)))

    def relist(self, kind):
        intake = self.intakes[kind]
        intake.begin_list()
        for obj in self.objects.values():
            if obj["kind"] == kind:
                intake.put(obj)
        list(intake.end_list())

    def taint(self, name, *taints):
        node = self.get("Node", name)
        node["spec"]["taints"] = [objects.taint(text) for text in taints]
        self.put(node)

    def run(self, seconds=SETTLE):
        """Move the clock on, stopping wherever something is due."""
        end = self.now + seconds
        for _ in range(1_000_000):
            self._send()
            while self.engine.step():
                self._send()
            self._send()  # A step can end a move's wait without reviewing anything.
            if self.engine.due > end:
                self.now = max(self.now, end)
                return self
            self.now = max(self.now + 1e-6, self.engine.due)
        raise AssertionError("The engine never comes to rest")

    @property
    def evicted(self):
        return list(self.evicted_at)

    @property
    def held(self):
        return {held.pod.name: held.hold.guard for held in self.engine.findings}

    @property
    def waiting(self):
        """The pods whose eviction is next to be sent."""
        return [command.step.pod.name for command in self.engine.tracker.outbox]

    def answer(self, command, kind, message="no"):
        """Hand the tracker a reply, as the executor does."""
        report_reply(self.engine.tracker, command, Reply(ReplyKind(kind), message))

    def _send(self):
        tracker = self.engine.tracker
        while self.accepting and tracker.outbox:
            command = tracker.outbox.popleft()
            step, name = command.step, command.step.pod.name
            assert tracker.still_wanted(command)
            if (action := tracker.action(command)) is not Action.EVICT:
                self._prepare(command, action)
                continue
            self.answer(command, "accepted")
            self.evicted_at[name] = self.now
            old = self.objects["Pod", name]
            self.delete("Pod", name)
            self.after_eviction(step, old)
        self.tend_writes()

    def after_eviction(self, step, old):
        """Where a subclass plays the pod's controller."""

    def tend_writes(self):
        """As the MoveWriter does between moves."""
        leftovers = Leftovers(INSTALLATION, self.engine.disruptions.overlay, self.engine.tracker)
        for target in list(leftovers):
            self._undo(target)
        for name, _ in list(leftovers.taints_due()):
            self.put(self._recorded(Action.STEER, self._tainted(name), "ConsolidateNodes", AVOIDED_FOR))

    def _prepare(self, command, action):
        pod, owner = command.step.pod, command.owner
        obj = (
            self._tainted(pod.node) if action is Action.STEER else objects.released(self.get("Pod", pod.name))
        )
        self._recorded(action, obj, owner.name, owner.spec.profile.moves.timeout + GRACE)
        self.engine.tracker.prepared(command)
        self.put(obj)

    def _tainted(self, name):
        obj = self.get("Node", name)
        obj["spec"]["taints"] = [*(each for each in obj["spec"]["taints"] if each != OURS), OURS]
        return obj

    def _recorded(self, action, obj, strategy, seconds):
        record = write_undo_record(UndoRecord(INSTALLATION, strategy, self.now + seconds))
        obj["metadata"].setdefault("annotations", {})[MOVE] = record
        self.writes.append(f"{action} {obj['metadata']['name']}")
        return obj

    def _undo(self, target):
        obj = self.get("Pod" if target.namespace else "Node", target.name)
        metadata = obj["metadata"]
        metadata["annotations"].pop(MOVE, None)
        if target.action is Action.STEER:
            obj["spec"]["taints"] = [each for each in obj["spec"]["taints"] if each != OURS]
        else:
            metadata["labels"][TEMPLATE_HASH] = metadata["labels"].pop(RELEASED_FROM)
            metadata["ownerReferences"][0]["controller"] = True
        self.writes.append(f"undo {target.name}")
        self.put(obj)
