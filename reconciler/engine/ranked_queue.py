"""The one place where a strategy instance's victims on different nodes are put in order."""

import math
from typing import Any

from reconciler.cluster.keyed_heap import KeyedHeap
from reconciler.disruption.command import Cause
from reconciler.strategies.base import Scope

Rank = tuple[Any, ...]


class RankedWaitQueue:
    """A queue of scopes, in order of the rank of their next victim.

    A freed token or limit wakes one scope, not all that wait for it, and victim order holds across nodes.
    """

    def __init__(self) -> None:
        self._ranks: KeyedHeap[Scope, Rank] = KeyedHeap()
        self._causes: dict[Scope, Cause] = {}  # This has the same keys as `_ranks`.
        self._deferred: set[Scope] = set()  # These only let a better victim go first.
        # These are not in `_ranks`, but still go before worse victims.
        self._in_review: dict[Scope, Rank] = {}
        self._opens = self._expected_until = 0.0

    @property
    def due(self) -> float:
        """When the first scope may be reviewed."""
        return self._opens if self._causes else math.inf

    def has_better(self, rank: Rank) -> bool:
        return self._ranks.first(rank) < rank or any(other < rank for other in self._in_review.values())

    def expect_until(self, due: float) -> None:
        """Take note of a scope that is due then. A budget that opens wakes many, and any may rank first."""
        self._expected_until = max(self._expected_until, due)

    def defer(self, scope: Scope, rank: Rank, cause: Cause, now: float) -> None:
        """Add a scope that nothing holds, but whose victim may be outranked."""
        if not self._causes:  # Otherwise the first in rank may need more of the budget than this one did.
            self._opens = max(now, self._expected_until)
        self._add(scope, rank, cause)
        self._deferred.add(scope)

    def wait(self, scope: Scope, rank: Rank, cause: Cause, until: float) -> set[Scope]:
        """Add a scope that found the budget used up. Returns the deferred ones, which do not know yet."""
        self._opens = until
        self._add(scope, rank, cause)
        deferred, self._deferred = self._deferred, set()
        return deferred

    def reopen(self, now: float) -> None:
        self._opens = min(self._opens, now)

    def begin_review(self, scope: Scope) -> None:
        """Take a scope out while it is reviewed. Until `end_review`, no worse victim goes ahead of it."""
        if self._causes.pop(scope, None):
            self._in_review[scope] = self._ranks.value(scope)
            self._ranks.discard(scope)
            self._deferred.discard(scope)

    def end_review(self, scope: Scope) -> None:
        self._in_review.pop(scope, None)

    def pop(self) -> tuple[Scope, Cause]:
        scope = self._ranks.pop()
        self._deferred.discard(scope)
        return scope, self._causes.pop(scope)

    def _add(self, scope: Scope, rank: Rank, cause: Cause) -> None:
        self._ranks.put(scope, rank)
        self._causes[scope] = cause
