"""The record of one eviction, kept until we know whether it helped."""

from dataclasses import dataclass

from reconciler.guards.backoff import kind_of_move
from reconciler.guards.holds import Motive


@dataclass(slots=True, eq=False, kw_only=True)
class Move:
    """An evicted pod, and what is known of its replacement."""

    uid: str
    name: str
    workload: str
    instance: str
    strategy: str
    motive: Motive
    at: float
    source: str
    domain: tuple[str, str] | None  # The label that it was moved off, if more than its node.
    deadline: float
    replacement: str = ""  # Its UID, once it exists.
    landed: str = ""  # Its node, once it is bound.
    overdue: bool = False  # No replacement came in time.

    @property
    def kind(self) -> str:
        return kind_of_move(self.motive, self.strategy)
