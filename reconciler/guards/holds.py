"""What a strategy proposes, and the refusal that it may get."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from reconciler.cluster.wakeups import Until, Wake, Wakes
from reconciler.model.pods import Pod
from reconciler.placement.search import Goal


class Hold(NamedTuple):
    """A reason why a pod may not go now, with what lifts it."""

    guard: str
    why: str
    lifted_by: str  # In words.
    wakes: Wakes  # When the pod is looked at again.
    applies_to_all_pods: bool = False  # No other pod would fare better.
    shared_budget: bool = False  # It waits for a budget that all share, so waiters are woken one by one.
    transient: bool = False  # It ends by itself once its workload has recovered or settled.
    rival: str = ""  # The node that the scheduler would pick, if that is what is wrong.

    @property
    def until(self) -> float | None:
        return min((each.at for each in self.wakes if isinstance(each, Until)), default=None)

    def woken_also_by(self, *wakes: Wake) -> "Hold":
        first, *rest = *self.wakes, *wakes
        return self._replace(wakes=(first, *rest))


class Route(NamedTuple):
    """How a pod that may go is to be moved."""

    destination: str | None = None  # Where its replacement is predicted to land.
    steer: bool = False
    surge: bool = False
    scored: bool = False  # The destination is the scheduler's predicted pick, not just a node that fits.
    narrow: bool = False  # Other pods that land first could make the scheduler pick a soft-tainted node.
    unsurged: str = ""  # Why a last ready pod goes with no surge, though surging is on.


class Motive(StrEnum):
    """The reason for a move, which decides what would make the move futile."""

    MISPLACED = "misplaced"
    BALANCE = "balance"
    FAILURE = "failure"
    AGE = "age"

    @property
    def is_explicit_wish(self) -> bool:
        """Whether the operator has asked for such pods to be restarted, wherever they then land."""
        return self is Motive.FAILURE or self is Motive.AGE


@dataclass(slots=True)
class Proposal:
    """A strategy's wish to evict one pod."""

    pod: Pod
    reason: str
    motive: Motive
    imbalance: Hashable | None = None  # What `for` times, if not this pod's own violation.
    began: float | None = None  # When that began, if the cluster records it.
    goal: Goal | None = None
    must_fit: bool = False  # It needs a destination even with the guards off.
    calls_autoscaler: bool = False  # With no destination, its replacement is meant to stay Pending.
    rank: tuple[Any, ...] | None = None  # Its place among the strategy's victims on all nodes.
    domain: tuple[str, str] | None = None  # The label that it is moved off, if more than its node.
    read_node: bool = False  # The verdict rests on the node's taints or labels.
    wait: Hold | None = None  # A wait of the strategy's own, which one pass counts as served.
    obstacle: Hold | None = None  # A hold of the strategy's own, which always applies.
    # For an obstacle that is costly to find. It is asked only when nothing else holds the pod.
    last_check: Callable[[], Hold | None] | None = None
    # Its route as scored a moment ago, so that admitting several pods in one step need not score them all.
    foreseen: Route | Hold | None = None
    earliest: float = 0.0  # The objects show that the violation did not begin before this.

    @property
    def timed(self) -> Hashable:
        """What `for` and `settle` measure the age of."""
        return self.pod.uid if self.imbalance is None else self.imbalance
