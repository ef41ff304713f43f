"""The record of one eviction, kept until we know whether it helped."""

from dataclasses import dataclass
from enum import StrEnum

from reconciler.guards.backoff import kind_of_move
from reconciler.guards.holds import Motive
from reconciler.model.pods import Pod


class Outcome(StrEnum):
    """The result of a move."""

    HELPED = "helped"
    FUTILE = "futile"
    UNDONE = "undone"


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
    domain: tuple[str, str] | None  # It was moved off this label, and not only off its node.
    deadline: float
    replacement: str = ""  # This is its UID, once it exists.
    landed: str = ""  # This is the replacement's node, once it is bound.
    overdue: bool = False  # No replacement came in time.
    uncertain: bool = False  # `replacement` is a new pod of its workload, but may have another cause.
    # The ledger keeps none of the rest.
    predicted: str = ""
    scored: bool = False  # `predicted` is the scheduler's predicted pick.
    harm: str = ""  # This says what is wrong with where the replacement landed.
    futile_because: str = ""
    seen_late: bool = False  # The pods were behind, so the new node may have changed since the landing.
    unsent: bool = False  # The executor has yet to send its eviction.
    surging: bool = False  # Its pod has yet to be evicted, and may be put back. It is not judged until then.
    # A good landing does not show that it helped: its strategy will say whether its purpose was met.
    awaits_purpose: bool = False

    @property
    def kind(self) -> str:
        return kind_of_move(self.motive, self.strategy)

    @property
    def new_pod(self) -> str:
        """The words for its replacement in a message."""
        return "a pod that may be its replacement" if self.uncertain else "its replacement"


class MoveObserver:
    """A listener for what becomes of moves. This base class ignores it all."""

    def landed(self, move: Move, replacement: Pod) -> None:
        """The replacement has been bound to a node."""

    def replaced_late(self, move: Move) -> None:
        """An overdue replacement has been created. It is not followed any further."""

    def judged(self, move: Move, outcome: Outcome) -> None:
        """The move has helped, or was futile. One that seemed to help can still prove futile."""

    def excused(self, move: Move) -> None:
        """The workload needs no replacement, as after a scale-down."""
