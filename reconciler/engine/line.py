"""Where one strategy instance's scopes wait for their turn.

A freed token or limit wakes one scope, not all that wait for it. And since scopes are served by
the rank of their next victim, victim order holds across nodes.
"""

import math
from typing import Any

from reconciler.engine.queue import Cause, KeyedHeap
from reconciler.strategies.base import Scope


class Line:
    def __init__(self) -> None:
        self._ranks: KeyedHeap[Scope] = KeyedHeap()
        self._causes: dict[Scope, Cause] = {}
        self._yielded: set[Scope] = set()  # Only let a better victim go first; no budget has held them.
        self._away: dict[Scope, tuple[Any, ...]] = {}  # The ranks of those under review, which may pause.
        self._opens = 0.0

    @property
    def due(self) -> float:
        return self._opens if self._causes else math.inf

    def has_better(self, rank: tuple[Any, ...]) -> bool:
        return bool(self._ranks.first(rank) < rank) or any(other < rank for other in self._away.values())

    def give_way(self, scope: Scope, rank: tuple[Any, ...], cause: Cause, now: float) -> None:
        self._opens = min(self._opens, now) if self._causes else now
        self._join(scope, rank, cause)
        self._yielded.add(scope)

    def wait(self, scope: Scope, rank: tuple[Any, ...], cause: Cause, until: float) -> set[Scope]:
        """Returns the scopes that have yet to learn that the budget is used up."""
        self._opens = until
        self._join(scope, rank, cause)
        uninformed, self._yielded = self._yielded, set()
        return uninformed

    def reopen(self, now: float) -> None:
        self._opens = min(self._opens, now)

    def step_out(self, scope: Scope) -> None:
        """The scope is being reviewed. Until `reviewed`, no worse victim goes ahead of it."""
        if self._causes.pop(scope, None):
            self._away[scope] = self._ranks.value(scope)
            self._ranks.discard(scope)
            self._yielded.discard(scope)

    def reviewed(self, scope: Scope) -> None:
        self._away.pop(scope, None)

    def clear(self) -> None:
        self._ranks, self._causes, self._yielded, self._away = KeyedHeap(), {}, set(), {}

    def pop(self) -> tuple[Scope, Cause]:
        scope = self._ranks.pop()
        self._yielded.discard(scope)
        return scope, self._causes.pop(scope)

    def _join(self, scope: Scope, rank: tuple[Any, ...], cause: Cause) -> None:
        self._ranks.put(scope, rank)
        self._causes[scope] = cause
