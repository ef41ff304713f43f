"""Evicts pods whose containers have restarted too often."""

from typing import Any, Literal

import pydantic

from reconciler.cluster.changes import Field
from reconciler.guards.holds import Motive, Proposal
from reconciler.model.nodes import Node
from reconciler.model.pods import Pod
from reconciler.settings.section import Integer
from reconciler.strategies.base import NamespacedArgs, Review, Trigger, on
from reconciler.strategies.pod_rule import PodRule


class RestartsArgs(NamespacedArgs):
    """The arguments of RemovePodsHavingTooManyRestarts."""

    pod_restart_threshold: Integer = pydantic.Field(ge=1)
    including_init_containers: bool = False
    states: list[Literal["Running", "CrashLoopBackOff"]] = []


class TooManyRestarts(PodRule[RestartsArgs]):
    """The strategy RemovePodsHavingTooManyRestarts."""

    name = "RemovePodsHavingTooManyRestarts"
    Args = RestartsArgs
    motive = Motive.FAILURE
    pod_fields = (Field.POD_RESTARTS,)

    def triggers(self) -> list[Trigger]:
        by_state = on(self.its_node, Field.POD_PHASE, Field.POD_STATES) if self.args.states else []
        return super().triggers() + by_state

    def pod_may_violate(self, pod: Pod) -> bool:
        return self._restarts(pod) >= self.args.pod_restart_threshold

    def violation(self, pod: Pod, node: Node, review: Review) -> Proposal | None:
        if not self._in_state(pod):
            return None
        self.bridge_retries(pod, review)
        return Proposal(pod, self._count(pod), Motive.FAILURE)

    def rank(self, pod: Pod) -> tuple[Any, ...]:
        return -self._restarts(pod), *self.order(pod)

    def facts(self, pod: Pod, review: Review) -> str:
        return self._count(pod) + (
            "" if self._in_state(pod) else f"; it is not {' or '.join(self.args.states)}"
        )

    def _count(self, pod: Pod) -> str:
        threshold = self.args.pod_restart_threshold
        return f"it has restarted {self._restarts(pod)} times; the threshold is {threshold}"

    def _restarts(self, pod: Pod) -> int:
        of_init = pod.status.init.restarts if self.args.including_init_containers else 0
        return pod.status.main.restarts + of_init

    def _in_state(self, pod: Pod) -> bool:
        status = pod.status
        states = [status.phase, *status.main.waiting]
        if self.args.including_init_containers:
            states += status.init.waiting
        return not self.args.states or any(state in states for state in self.args.states)
