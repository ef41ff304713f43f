"""What ConsolidateNodes remembers from one review to the next. A new leader starts without it."""

from dataclasses import dataclass, field

from reconciler.placement.steering import NO_CHANGE, TaintChange
from reconciler.planners.choice import Choice
from reconciler.strategies.base import Review


@dataclass
class NodeDrain:
    """The emptying of one node. It has begun once it has a victim."""

    victims: set[str] = field(default_factory=set)  # These are the UIDs of its evicted pods.
    moved_at: float = 0.0  # This is when the latest of them went.
    taints: TaintChange = NO_CHANGE  # Its next pods need this, and its last ones until they have landed.
    one_at_a_time: bool = False  # If true, the latest victim's replacement must land before the next goes.


@dataclass
class DrainState:
    """The chosen nodes, and how far emptying them has got.

    State      Our taint is on   Event                                       Then
    chosen     the empty nodes   `next_search`, or a new deletion candidate  chosen afresh
                                 the simulation of the first node succeeds   under way
    under way  all of `avoided`  a node is empty, or has to stay             under way, without it
                                 no node is left, or a hold applies to all   chosen afresh
    """

    choice: Choice = field(default_factory=Choice)
    next_search: float = 0.0
    search_began: float = 0.0
    searched_at: float = 0.0
    candidates: frozenset[str] = frozenset()  # The last search knew of these deletion candidates.
    under_way: bool = False
    drains: dict[str, NodeDrain] = field(default_factory=dict)  # The key is the node's name.
    landing: set[str] = field(
        default_factory=set
    )  # These are given up, and their evicted pods have no node yet.
    reordered_at: int = 0  # This many nodes were left when their order was last checked.
    begun_in_all: int = 0  # This counts the drains that have had a victim.
    surged: set[str] = field(default_factory=set)  # These lone replicas are leaving deletion candidates.
    unfinished: bool = False  # If true, the last review left a node half emptied.

    @property
    def begun(self) -> list[str]:
        """The nodes that have lost a pod, and are not done."""
        return [name for name, drain in self.drains.items() if drain.victims]

    @property
    def avoided(self) -> frozenset[str]:
        """The nodes that have our soft taint while the choice is under way."""
        return self.avoided_without(None)

    def avoided_without(self, drain: NodeDrain | None) -> frozenset[str]:
        """The same, if this drain changed no taints."""
        nodes = frozenset(self.choice.nodes).union(self.landing)
        for each in self.drains.values():
            nodes = nodes if each is drain else each.taints.applied_to(nodes)
        return nodes

    def stop(self, review: Review) -> None:
        """Take our taint off the nodes that are not empty. The next review searches afresh."""
        if self.under_way:
            self.under_way, self.next_search = False, 0.0
            review.look_again(review.now)
        for name in self.choice.order:
            self.drains.pop(name, None)
        self.unfinished = False
