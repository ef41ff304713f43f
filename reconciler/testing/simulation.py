"""The engine on plain data, with a clock that the test moves."""

import copy
import json
import math
from functools import partial, reduce
from itertools import count
from typing import Any, Self, cast

from reconciler.cluster.store import Store
from reconciler.controller.eviction_checker import report_check
from reconciler.controller.executor import report_reply
from reconciler.disruption.command import Command
from reconciler.disruption.eviction import Eviction
from reconciler.disruption.leftovers import GRACE, Leftovers
from reconciler.disruption.steps.base import Operations, Target, Write
from reconciler.disruption.steps.json_patch import Patch
from reconciler.disruption.steps.steer import Steer
from reconciler.disruption.taints import AVOIDED_FOR
from reconciler.engine.engine import Engine
from reconciler.engine.observer import Observer
from reconciler.engine.options import EngineOptions
from reconciler.engine.plan import PlanRun
from reconciler.kube.evictions import Reply, ReplyKind
from reconciler.model.marks import Author, UndoRecord
from reconciler.policy.load import load_policy
from reconciler.policy.policy import Policy
from reconciler.sandbox.objects import Object, taint
from reconciler.testing import objects
from reconciler.testing.objects import START
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import AUTOSCALER_STATUS, KINDS

SETTLE = 1.5  # Longer than any debounce.
INSTALLATION = EngineOptions.installation
DENIAL = "a webhook says no"


def loaded(policy: Object) -> Policy:
    return load_policy(json.dumps(policy).encode(), "policy").policy


class Simulation:
    """A cluster of plain objects, with the controller's engine at work on it.

    With `accepting`, each request succeeds at once. Nothing replaces an evicted or released pod.
    With `strict`, `run` and `plan` raise what a strategy or a guard has raised.
    Objects are known by kind and name.
    """

    def __init__(self, *objs: Object, now: float = START) -> None:
        self.now = now
        self.objects: dict[tuple[str, str], Object] = {}
        self.store = Store(lambda: self.now)
        self.intakes = {kind.name: Intake(self.store, kind) for kind in (*KINDS.values(), AUTOSCALER_STATUS)}
        self.observer = Observer()
        self.accepting = self.strict = True
        self.refusing: set[str] = set()  # A webhook refuses to evict the pods with these names.
        self.refusing_taints: set[str] = set()  # A webhook refuses to change the taints of these nodes.
        self.evicted_at: dict[str, float] = {}
        self.writes: list[str] = []
        self._uids = count()
        self.put(objects.namespace("default"), *objs)

    def start(
        self, policy: Object | Policy, window: float = 300, seconds: float = SETTLE, **options: Any
    ) -> Self:
        """Start a controller with this policy, and let it run."""
        self.store.changes.handlers.clear()  # An earlier engine's process has ended.
        self.engine = Engine(
            self.store, lambda: self.now, self.observer, EngineOptions(window=window, **options)
        )
        self.engine.set_policy(loaded(policy) if isinstance(policy, dict) else policy)
        self.engine.listen()
        self.engine.start()
        return self.run(seconds)

    def stop(self) -> Self:
        """End the controller as SIGTERM does. Only `start` and `plan` may follow."""
        self.engine.tracker.expire_decisions("the controller is stopping")
        self.engine.release_taints()
        self._undo_leftovers()
        self.store.changes.handlers.clear()
        return self

    def plan(self, policy: Object, guards: bool = True) -> tuple[list[str], dict[str, str]]:
        """The names that one pass evicts, in order, and the guard of each that it holds."""
        plan_run = PlanRun(self.store, loaded(policy), guards)
        made = plan_run.run()
        self.raise_errors(plan_run.engine)
        return [each.eviction.pod.name for each in made.evictions], {
            h.pod.name: h.hold.guard for h in made.held
        }

    def put(self, *objs: Object) -> None:
        """Create or update objects."""
        for obj in objs:
            if "uid" not in obj["metadata"]:
                obj["metadata"]["uid"] = self._new_uid(obj)
            self.objects[obj["kind"], obj["metadata"]["name"]] = obj
            self.intakes[obj["kind"]].put(obj)

    def get(self, kind: str, name: str) -> Object:
        """A copy, to change and `put`."""
        return copy.deepcopy(self.objects[kind, name])

    def delete(self, kind: str, name: str) -> None:
        self.intakes[kind].remove(self.objects.pop((kind, name)))

    def relist(self, kind: str) -> None:
        intake = self.intakes[kind]
        intake.begin_list()
        for obj in self.objects.values():
            if obj["kind"] == kind:
                intake.put(obj)
        list(intake.end_list())

    def taint(self, name: str, *taints: str) -> None:
        node = self.get("Node", name)
        node["spec"]["taints"] = [taint(text) for text in taints]
        self.put(node)

    def run(self, seconds: float = SETTLE) -> Self:
        """Move the clock on, stopping wherever something is due."""
        end = self.now + seconds
        for _ in range(1_000_000):
            self.send()
            while self.engine.step():
                self.send()
            self.send()  # A step can end a move's wait without reviewing anything.
            if self.engine.due > end:
                self.now = max(self.now, end)
                self.raise_errors(self.engine)
                return self
            self.now = max(self.now + 1e-6, self.engine.due)
        raise AssertionError("The engine never comes to rest")

    def raise_errors(self, engine: Engine) -> None:
        for instance in engine.instances if self.strict else ():
            if instance.strategy.error:
                raise instance.strategy.error
            for fault in instance.accounting.state.faults.logged.values():
                raise AssertionError(f"A pod could not be judged: {fault}")

    @property
    def evicted(self) -> list[str]:
        return list(self.evicted_at)

    @property
    def held(self) -> dict[str, str]:
        """The guard of each held pod, by its name."""
        return {held.pod.name: held.hold.guard for held in self.engine.findings}

    @property
    def waiting(self) -> list[str]:
        """The pods whose eviction is next to be sent."""
        return [command.eviction.pod.name for command in self.engine.tracker.outbox]

    def answer(self, command: Command, kind: str, message: str = "no") -> None:
        """Hand the tracker a reply, as the executor does."""
        report_reply(self.engine.tracker, command, Reply(ReplyKind(kind), message))

    def _new_uid(self, obj: Object) -> str:
        """An owner gets the UID that `objects.pod` puts in its references."""
        name = obj["metadata"]["name"]
        if obj["kind"] in self.store.workloads.tables:
            return f"{obj['metadata'].get('namespace', 'default')}-{name}"
        return f"{name}/{next(self._uids)}"

    def send(self) -> None:
        """Answer the requests that are waiting, and tend the writes."""
        tracker = self.engine.tracker
        self.answer_dry_runs()
        while self.accepting and tracker.outbox:
            command = tracker.outbox.popleft()
            eviction, name = command.eviction, command.eviction.pod.name
            if not tracker.still_wanted(command):
                tracker.cancelled(command)
            elif isinstance(command.step, Write):
                self.write(command, command.step)
            elif name in self.refusing:
                report_reply(tracker, command, self._reply_for(name))
            else:
                self.answer(command, "accepted")
                self.evicted_at[name] = self.now
                old = self.objects["Pod", name]
                self.delete("Pod", name)
                self.after_eviction(eviction, old)
        self.tend_writes()

    def answer_dry_runs(self) -> None:
        while outbox := self.engine.accounting.eviction_checks.outbox:
            pod = outbox.pop(0)
            report_check(self.engine, pod, self._reply_for(pod.name))

    def _reply_for(self, name: str) -> Reply:
        return Reply(ReplyKind.REFUSED, DENIAL) if name in self.refusing else Reply(ReplyKind.ACCEPTED)

    def after_eviction(self, eviction: Eviction, old: Object) -> None:
        """Do nothing. A subclass can play the pod's controller here."""

    def tend_writes(self) -> None:
        """Undo leftovers and taint the avoided nodes, as the MoveWriter does between moves."""
        self._undo_leftovers()
        strategies = {each.full_name: each.name for each in self.engine.instances}
        taints = self.engine.accounting.taints
        for name, instance in list(taints.due()):
            if name in self.refusing_taints:
                self.writes.append(f"refused {name}")
                taints.refuse(name, DENIAL)
            else:
                self.put(
                    self._written(Target(Steer, name), Steer.operations, strategies[instance], AVOIDED_FOR)
                )

    def write(self, command: Command, step: Write) -> None:
        """Make the write of a command from the outbox, and tell the tracker."""
        if self._is_refused(step.target) and not self.store.nodes[step.target.name].steered:
            self.writes.append(f"refused {step.target.name}")
            self.engine.tracker.denied(command, DENIAL)
            return
        seconds = command.owner.spec.profile.moves.timeout + GRACE
        obj = self._written(step.target, step.operations, command.owner.name, seconds)
        self.engine.tracker.wrote(command)
        self.put(obj)

    @property
    def _leftovers(self) -> Leftovers:
        engine = self.engine
        return Leftovers(Author(engine.options.installation), engine.accounting.overlay, engine.tracker)

    def _is_refused(self, target: Target) -> bool:
        return target.kind is Steer and target.name in self.refusing_taints

    def _undo_leftovers(self) -> None:
        for target in list(self._leftovers):
            if self._is_refused(target):
                self.engine.accounting.taints.refuse(target.name, DENIAL)
                continue
            obj = self._object_of(target)
            self.writes.append(f"undo {target.name}")
            self.put(_patched(obj, target.undo_patch(obj, lambda record: True)))

    def _written(self, target: Target, operations: Operations, strategy: str, seconds: float) -> Object:
        obj, may_renew = self._object_of(target), partial(self._leftovers.may_change, target)
        record = UndoRecord(self.engine.options.installation, strategy, self.now + seconds)
        self.writes.append(f"{target.kind.name} {target.name}")
        return _patched(obj, target.patch(obj, operations, record, math.inf, may_renew) or [])

    def _object_of(self, target: Target) -> Object:
        return self.get("Pod" if target.namespace else "Node", target.name)


def _patched(obj: Object, patch: Patch) -> Object:
    """The object, changed in place by a JSON patch. Nothing else writes meanwhile, so its tests all pass."""

    def find(path: str) -> tuple[Any, str]:
        *parents, key = (part.replace("~1", "/") for part in path.split("/")[1:])
        return reduce(
            lambda each, part: each[int(part) if part.isdigit() else part], parents, cast(Any, obj)
        ), key

    for operation in patch:
        parent, key = find(operation["path"])
        if operation["op"] == "add":
            parent[key] = operation["value"]
        elif operation["op"] == "remove":
            del parent[key]
    return obj
