"""Gives the pods that wait for one budget their turns by rank, whichever node is reviewed first."""

from collections.abc import Hashable
from typing import NamedTuple

from reconciler.disruption.instance import ScopeKey, StrategyInstance
from reconciler.engine.ranked_queue import Rank
from reconciler.guards.chain import BUDGET
from reconciler.guards.context import Request
from reconciler.guards.holds import Motive, Proposal
from reconciler.model.pods import Pod


class Turn(NamedTuple):
    """A pod's place among those that share its budget."""

    budget: Hashable
    rank: Rank


def turn_of(instance: StrategyInstance, proposal: Proposal) -> Turn | None:
    """Only age needs turns: every replacement ages too, so a pod that is passed over may be so for ever."""
    if proposal.motive is not Motive.AGE or proposal.rank is None or instance.accounting.one_pass:
        return None
    pdbs = instance.accounting.cluster.pdbs_of(proposal.pod.template)
    return Turn((instance, pdbs[0].key if pdbs else proposal.pod.template.workload), proposal.rank)


class Turns:
    """The held pods that wait for a budget, by budget and UID."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, dict[str, tuple[Rank, ScopeKey]]] = {}

    def add(self, turn: Turn, uid: str, key: ScopeKey) -> None:
        self._waiting.setdefault(turn.budget, {})[uid] = turn.rank, key

    def discard(self, turn: Turn, uid: str) -> None:
        waiting = self._waiting.get(turn.budget, {})
        waiting.pop(uid, None)
        if not waiting:
            self._waiting.pop(turn.budget, None)

    def is_anothers(self, proposal: Proposal, key: ScopeKey, now: float) -> bool:
        """Whether the budget has opened for a better victim, whose scope has yet to be reviewed again."""
        cluster, guards = key.instance.accounting.cluster, key.instance.guards

        def may_go(pod: Pod | None) -> bool:
            if pod is None or pod.leaving:
                return False
            return not any(guards.holds(Request.about(pod, Motive.AGE, now), BUDGET))

        turn = turn_of(key.instance, proposal)
        if not turn or turn.budget not in self._waiting or not may_go(proposal.pod):
            return False
        waiting = self._waiting[turn.budget].items()
        return any(
            may_go(cluster.pod(uid)) for uid, (rank, other) in waiting if rank < turn.rank and other != key
        )
