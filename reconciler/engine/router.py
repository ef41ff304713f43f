"""Maps a change to the scopes that it can affect: by triggers, and by what holds wait for."""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, NamedTuple, get_args

from reconciler.cluster.changes import BookingChange, Change, Field, PodChange, PodField, RecordChange
from reconciler.cluster.wakeups import HeldOn
from reconciler.disruption.instance import ScopeKey, StrategyInstance
from reconciler.engine.findings import Findings
from reconciler.strategies.base import Scope

_OF_PODS = {*get_args(PodField), Field.BOOKING}
_Key = tuple[Field, str | None]  # A route is found by its field and its team.


class _Route(NamedTuple):
    """One trigger function of one instance."""

    instance: StrategyInstance
    scopes: Callable[[Any], Iterable[Scope]]
    known_scopes_only: bool  # It is there to end a dry run's simulated moves, not to find violations.


class Router:
    """The index from changes to the scopes that must be reviewed."""

    def __init__(self, findings: Findings) -> None:
        self._findings, self._waiters = findings, findings.waiters
        self._routes: dict[_Key, list[_Route]] = {}
        self._by_strategy: dict[object, list[tuple[_Key, _Route]]] = {}

    def set_instances(self, instances: Iterable[StrategyInstance]) -> None:
        """Only new strategies are asked for their triggers, as teams can have thousands."""
        known, self._by_strategy, self._routes = self._by_strategy, {}, {}
        for instance in instances:
            strategy = instance.strategy
            self._by_strategy[strategy] = known.get(strategy) or list(_routes_of(instance))
            for key, route in self._by_strategy[strategy]:
                self._routes.setdefault(key, []).append(route)

    def triggered(self, change: RecordChange[Any]) -> Iterator[tuple[ScopeKey, Field]]:
        """The scopes that strategies' triggers name, each with the field that concerns it."""
        teams = (None, change.latest.namespace) if isinstance(change, (PodChange, BookingChange)) else (None,)
        asked: set[_Route] = set()
        for field in change.fields:
            for team in teams:
                for route in self._routes.get((field, team), ()):
                    if route not in asked and route.instance.accounting.cluster.shows(change):
                        asked.add(route)
                        for scope in route.scopes(change):
                            key = ScopeKey(route.instance, scope)
                            if not route.known_scopes_only or key in self._findings.by_key:
                                yield key, field

    def woken(self, change: Change, running: Container[ScopeKey]) -> list[ScopeKey]:
        """The scopes whose holds the change may lift. Node predicates are left to PredicateRounds."""
        keys = []
        if isinstance(change, PodChange):
            uid, holders = change.latest.uid, self._waiters[HeldOn(change.latest.node)]
            keys = [key for key in holders if uid in self._findings.of(key).holds or key in running]
        keys += self._waiters.woken_by(change)
        return [key for key in keys if key.instance.accounting.cluster.shows(change)]


def _routes_of(instance: StrategyInstance) -> Iterator[tuple[_Key, _Route]]:
    for strategy in filter(None, (instance.strategy, instance.real_strategy)):
        for field, scopes in strategy.triggers():
            # A team's instance hears only of its own pods, however many teams there are.
            team = instance.selector.team if field in _OF_PODS else None
            yield (field, team), _Route(instance, scopes, strategy is instance.real_strategy)
