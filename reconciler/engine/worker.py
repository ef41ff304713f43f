"""A strategy instance of the policy, made ready to run."""

from collections.abc import Iterable, Iterator

from reconciler.cluster.store import Store
from reconciler.engine.line import Line
from reconciler.guards.accounts import Accounts
from reconciler.guards.gate import Gate, Rule
from reconciler.placement.search import Placement
from reconciler.policy.policy import Instance
from reconciler.settings.profile import Settings
from reconciler.strategies.base import Scope


class Worker:
    def __init__(self, instance: Instance, store: Store, accounts: Accounts, placement: Placement) -> None:
        self.instance = instance
        self.profile, self.name, self.id = instance.profile.name, instance.strategy.name, instance.id
        self.balancing = instance.strategy.balancing
        self.rule = Rule(
            f"{self.profile}/{self.name}" + (f"/{self.id}" if self.id else ""),
            instance.profile,
            self.balancing,
            instance.args.for_,
            instance.args.max_per_node(),
        )
        self.line = Line()
        self.rests: dict[Scope, float] = {}  # Costly scopes, and when they may run again.
        self.obstacle: str | None = None
        self.retired = False
        self._parts = store, accounts, placement

    def configure(self, settings: Settings) -> None:
        store, accounts, placement = self._parts
        instance = self.instance
        self.strategy = instance.strategy(instance.args, instance.profile, settings, store, placement)
        self.gate = Gate(self.rule, settings, store, accounts, placement)


Key = tuple[Worker, Scope]


def pair_up(
    instances: Iterable[Instance], workers: Iterable[Worker]
) -> Iterator[tuple[Instance, Worker | None]]:
    """Each instance of a new policy, with the worker that already runs it unchanged."""
    known: dict[tuple[str, str, str], list[Worker]] = {}
    for worker in workers:
        known.setdefault((worker.profile, worker.name, worker.id), []).append(worker)
    for instance in instances:
        namesakes = known.get((instance.profile.name, instance.strategy.name, instance.id), [])
        kept = next((each for each in namesakes if each.instance == instance), None)
        if kept:
            namesakes.remove(kept)
        yield instance, kept
