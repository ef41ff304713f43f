"""The strategy instances of the policy in force, and what runs their commands."""

from collections.abc import Callable, Container, Iterable, Iterator

from reconciler.cluster.store import Store
from reconciler.commands.disruptions import Disruptions
from reconciler.commands.dry_run import DryRun
from reconciler.commands.instance import StrategyInstance
from reconciler.commands.tracker import CommandTracker
from reconciler.engine.observer import Observer
from reconciler.engine.options import EngineOptions
from reconciler.engine.review import Runner
from reconciler.model.pods import Pod
from reconciler.policy.policy import InstanceSpec, Policy
from reconciler.settings.profile import Settings


class Instances:
    """The instances of the policy in force, in the order of one pass."""

    def __init__(
        self,
        store: Store,
        now: Callable[[], float],
        observer: Observer,
        options: EngineOptions,
        on_work: Callable[[], None],
    ) -> None:
        self._store, self._observer, self._options = store, observer, options
        self._all: list[StrategyInstance] = []
        self._settings = Settings()
        self._dry_runs: dict[Disruptions, DryRun] = {}
        self.disruptions = self._new_disruptions(options.dry_run)
        self.tracker = CommandTracker(self.disruptions, now, observer, on_work, options.background_evictions)

    def __iter__(self) -> Iterator[StrategyInstance]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def runner_of(self, instance: StrategyInstance) -> Runner:
        return self._dry_runs[instance.disruptions] if instance.disruptions.dry_run else self.tracker

    def update(self, policy: Policy) -> tuple[list[StrategyInstance], set[StrategyInstance]]:
        """Take on a policy. Returns the instances that need a full review, and those that are retired."""
        settings, before, changed = policy.settings, self._all, []
        self._all = []
        for spec, instance in _pair_up(policy.instances, before):
            if instance is None:
                instance = StrategyInstance(spec, settings, self.disruptions)
                changed.append(instance)
            elif settings != self._settings:
                instance.configure(spec, settings)
                changed.append(instance)
            self._all.append(instance)
        self._settings = settings
        self.disruptions.state.backoffs.settings = settings.guards.backoff
        retired = set(before).difference(self._all)
        for instance in retired:
            instance.retired = True
        by_name = {(each.disruptions, each.full_name): each for each in self._all}
        successors = {old: new for old in retired if (new := by_name.get((old.disruptions, old.full_name)))}
        for dry_run in self._dry_runs.values():
            dry_run.hand_over(successors)
        return changed, retired

    def end_pretence(self, instances: Container[StrategyInstance]) -> None:
        for dry_run in self._dry_runs.values():
            dry_run.forget(instances)

    def prune(self, now: float) -> None:
        for disruptions in {self.disruptions, *self._dry_runs}:
            disruptions.prune(now)

    def _new_disruptions(self, dry_run: bool) -> Disruptions:
        options = self._options
        disruptions = Disruptions(self._store, options.window, options.one_pass, dry_run, self._violates)
        if dry_run:
            self._dry_runs[disruptions] = DryRun(disruptions, self._observer)
        return disruptions

    def _violates(self, full_name: str, pod: Pod) -> bool:
        node = self._store.nodes.get(pod.node)
        named = (each for each in self._all if each.full_name == full_name)
        return node is not None and any(
            each.reach.is_source(node) and each.strategy.violates_on_arrival(pod) for each in named
        )


def _pair_up(
    specs: Iterable[InstanceSpec], instances: Iterable[StrategyInstance]
) -> Iterator[tuple[InstanceSpec, StrategyInstance | None]]:
    """Each spec of a new policy, with the instance that already runs it unchanged."""
    known: dict[tuple[str, str, str], list[StrategyInstance]] = {}
    for instance in instances:
        known.setdefault((instance.profile, instance.name, instance.id), []).append(instance)
    for spec in specs:
        namesakes = known.get((spec.profile.name, spec.strategy.name, spec.id), [])
        kept = next((each for each in namesakes if each.spec == spec), None)
        if kept:
            namesakes.remove(kept)
        yield spec, kept
