"""A disruption that has been decided on."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.cluster.changes import Change
from reconciler.disruption.instance import ScopeKey, StrategyInstance
from reconciler.disruption.moves import MoveObserver
from reconciler.disruption.reservation import Reservation
from reconciler.disruption.steps import Action, Step


class Cause(NamedTuple):
    """What started a review, and when."""

    trigger: str
    at: float


@dataclass(frozen=True, slots=True, eq=False)
class Command:
    """A decided disruption: steps that were admitted together, and are carried out in order."""

    key: ScopeKey
    cause: Cause
    decided_at: float
    pending: deque[Reservation]  # One for each step that has yet to end, in order.

    @property
    def owner(self) -> StrategyInstance:
        return self.key.instance

    @property
    def step(self) -> Step:
        """The step whose turn it is."""
        return self.pending[0].step


@dataclass
class CommandUndone(Change):
    """A command's remaining steps being called off, so that their pods stay."""

    command: Command
    steps: list[Step]


class CommandObserver(MoveObserver):
    """A listener for what becomes of commands. This base class ignores it all."""

    def evicted(self, command: Command, step: Step, in_background: bool = False) -> None:
        """The pod was evicted, or in a dry run would have been."""

    def prepared(self, command: Command, action: Action) -> None:
        """The present step's node was tainted, or its pod released."""

    def called_off(self, command: Command, step: Step, why: str) -> None:
        """A step that had tainted its node or released its pod will not evict."""

    def began_in_background(self, command: Command, step: Step) -> None:
        """A webhook has taken the eviction over."""

    def already_gone(self, command: Command, step: Step) -> None:
        """Something else removed the pod first."""

    def failed(self, command: Command, step: Step, why: str) -> None:
        """The request was refused, or came to nothing."""
