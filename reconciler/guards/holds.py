"""What a strategy proposes, and the refusal that it may get."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from reconciler.cluster.topics import Topic
from reconciler.model.pods import Pod
from reconciler.placement.search import Goal


class Hold(NamedTuple):
    """Why a pod may not go now, and what lifts that. A change to the held pod always wakes it."""

    guard: str
    why: str
    lifted_by: str
    until: float | None = None
    wakes: tuple[Topic, ...] = ()
    blanket: bool = False  # No other pod would fare better.
    in_line: bool = False  # It waits for a budget that all share, so waiters are woken one by one.


class Motive(StrEnum):
    """Why a pod is moved, which decides what would make the move futile."""

    MISPLACED = "misplaced"
    BALANCE = "balance"
    FAILURE = "failure"
    AGE = "age"


@dataclass(slots=True)
class Proposal:
    pod: Pod
    reason: str
    motive: Motive
    imbalance: Hashable | None = None  # What `for` times, if not this pod's own violation.
    goal: Goal | None = None
    must_fit: bool = False  # It needs a destination even with the guards off.
    rank: tuple[Any, ...] | None = None  # Its place among the strategy's victims on all nodes.
    domain: tuple[str, str] | None = None  # The label that it is moved off, if more than its node.
    read_node: bool = False  # The verdict rests on the node's taints or labels.
    wait: Hold | None = None  # A wait of the strategy's own, which one pass counts as served.
    obstacle: Hold | None = None  # A hold of the strategy's own, which always applies.
