"""One pass over everything, in the policy's order: for `plan`, `explain` and `--once`."""

import math
from collections.abc import Iterable, Iterator

from reconciler.disruption.command import Cause
from reconciler.disruption.instance import ScopeKey, StrategyInstance
from reconciler.engine.engine import Engine
from reconciler.engine.review import Work
from reconciler.strategies.base import Scope


def run_instance(
    engine: Engine, instance: StrategyInstance, scopes: Iterable[Scope], slice: float
) -> Iterator[float]:
    """Review these scopes. Yields between slices: the time before which the caller must not resume it."""
    cause, ranked = Cause("one pass", engine.now()), engine.scheduler.ranked[instance]

    def look(scope: Scope, has_turn: bool) -> Iterator[float]:
        work = Work(ScopeKey(instance, scope), cause, has_turn=has_turn)
        # A reload between two slices can abandon the review, which then begins again.
        while not engine.advance(engine.scheduler.running.get(work.key) or engine.begin(work), slice):
            yield 0.0
        yield 0.0

    for scope in list(scopes):
        yield from look(scope, has_turn=False)
    while (due := ranked.due) < math.inf:
        yield due
        scope, _ = ranked.pop()
        yield from look(scope, has_turn=True)
    engine.drop_switched_off()
