"""Wakes the scopes that wait for a node of some kind, such as one with room for their pod."""

import math
from collections.abc import Callable, Mapping

from reconciler.cluster.changes import Change
from reconciler.cluster.wakeups import nodes_to_try
from reconciler.disruption.instance import ScopeKey
from reconciler.engine.cooldown import Cooldown
from reconciler.engine.waiters import Waiters
from reconciler.model.nodes import Node

MAX_CHECKS = 100_000  # Beyond this many, waking every waiter stalls less than asking each.
# In a full cluster, one freed slot wakes many scopes, and all but the first find it taken. So the more
# scopes a round wakes, the longer the next round waits.
COOLDOWN = Cooldown(factor=10, longest=30.0)
REVIEW_SECONDS = 0.002  # The cool-down counts this for each scope that was woken.


class PredicateRounds:
    """The changed nodes that node predicates have yet to be tried on, for live scopes or those on trial."""

    def __init__(self, waiters: Waiters, on_trial: bool, now: Callable[[], float]) -> None:
        self._waiters, self._on_trial, self._now = waiters, on_trial, now
        self._predicates = waiters.predicates[on_trial]
        self._changed: set[str] = set()
        self._not_before = 0.0

    @property
    def due(self) -> float:
        return self._not_before if self._changed else math.inf

    def note(self, change: Change) -> None:
        if self._predicates:
            self._changed.update(nodes_to_try(change))

    def run(self, nodes: Mapping[str, Node]) -> list[ScopeKey]:
        """The scopes whose predicate a changed node now matches, each once."""
        began, changed = self._now(), [nodes[name] for name in self._changed if name in nodes]
        self._changed.clear()
        matched = list(self._predicates)
        if len(changed) * len(matched) <= MAX_CHECKS:
            matched = [each for each in matched if any(map(each.matches, changed))]
        waiting = (key for each in matched for key in self._waiters[each])
        keys = list(dict.fromkeys(key for key in waiting if key.instance.on_trial == self._on_trial))
        cost = max(self._now() - began, max(1, len(keys)) * REVIEW_SECONDS)
        self._not_before = began + COOLDOWN.after(cost)
        return keys
