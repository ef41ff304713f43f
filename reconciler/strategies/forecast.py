"""What a strategy that plans ahead expects for a node, or for a pod that waits for one."""

from enum import StrEnum
from typing import NamedTuple

from reconciler.model.pods import Pod


class ForecastKind(StrEnum):
    """The kinds of forecast. The values are what `plan` and the log show."""

    EMPTY = "empty"
    EMPTYING = "emptying"
    PLANNED = "planned"  # It is to be emptied after those.
    STAYS = "stays"
    ROOM = "room"  # For a pending pod: room is being made.
    NO_ROOM = "no room"
    SPARE = "spare"  # For a stand-in of `spareCapacity`: its room is free.


FREED = ForecastKind.EMPTY, ForecastKind.EMPTYING, ForecastKind.PLANNED


class Forecast(NamedTuple):
    """One node's or pending pod's expected fate, with the reason."""

    kind: ForecastKind
    why: str
    node: str = ""
    pod: Pod | None = None  # The pod that pins a node which stays, or the pending pod.

    @property
    def subject(self) -> str:
        """The pending pod's UID, or else the node's name."""
        return self.pod.uid if self.pod and not self.pod.node else self.node
