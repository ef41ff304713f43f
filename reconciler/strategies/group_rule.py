"""The base of strategies that even out a group of pods, one move at a time."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from reconciler.guards.holds import Proposal
from reconciler.model.pods import Pod
from reconciler.strategies.base import A, Review, Strategy


class GroupRule(Strategy[A]):
    """A balancing strategy that proposes one pod of a group, and then looks at the group afresh."""

    balancing = True

    @abstractmethod
    def candidates(self, scope: Any, review: Review) -> Iterator[Proposal]:
        """The pods whose move would help now, best first. Abandoned as soon as the cluster changes."""

    def review(self, scope: Any, review: Review) -> Iterator[None]:
        tried: set[str] = set()
        version = None
        while version != self.cluster.version:
            version = self.cluster.version
            for proposal in self.candidates(scope, review):
                if proposal.pod.uid in tried:
                    continue
                tried.add(proposal.pod.uid)
                if (hold := review.propose(proposal).hold) and hold.applies_to_all_pods:
                    return
                yield
                if version != self.cluster.version:
                    break

    def may_move(self, pod: Pod) -> bool:
        return self.selects(pod) and self.reach.is_source(self.cluster.nodes[pod.node])
