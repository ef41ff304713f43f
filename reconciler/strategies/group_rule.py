"""The base of strategies that even out a group of pods, one move at a time."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from reconciler.guards.holds import Proposal
from reconciler.model.pods import Pod
from reconciler.strategies.base import A, Review, Strategy

LARGE = 100  # A group of more pods is not counted afresh after each of our own moves.


class Candidate(NamedTuple):
    """A proposal, and for a large group the way to go on from it."""

    proposal: Proposal
    # This is told the destination once the move is admitted. The later candidates then allow for that move.
    follow: Callable[[str], None] | None = None


class GroupRule(Strategy[A]):
    """A balancing strategy that proposes one pod of a group, and then looks at the group afresh."""

    balancing = True

    @abstractmethod
    def candidates(self, scope: Any, review: Review) -> Iterator[Candidate]:
        """The pods whose move would help now, best first. Abandoned at any change that is not followed."""

    def review(self, scope: Any, review: Review) -> Iterator[None]:
        tried: set[str] = set()
        began = None
        while began != self.cluster.version:
            began = version = self.cluster.version
            for proposal, follow in self.candidates(scope, review):
                if proposal.pod.uid in tried:
                    continue
                tried.add(proposal.pod.uid)
                hold, destinations, _ = review.propose(proposal)
                if hold and hold.applies_to_all_pods:
                    return
                if follow and not hold and destinations[0]:
                    follow(destinations[0])
                    version = self.cluster.version
                yield
                if version != self.cluster.version:
                    break

    def may_move(self, pod: Pod) -> bool:
        return self.selects(pod) and self.selector.is_source(self.cluster.nodes[pod.node])
