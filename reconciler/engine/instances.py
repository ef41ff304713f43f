"""The strategy instances of the policy in force, and what runs their commands."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace

from reconciler.cluster.store import Store
from reconciler.disruption.accounting import Accounting
from reconciler.disruption.dry_run import DryRun
from reconciler.disruption.instance import StrategyInstance
from reconciler.disruption.moves import Move
from reconciler.disruption.tracker import CommandTracker
from reconciler.engine.observer import Observer
from reconciler.engine.options import EngineOptions
from reconciler.engine.review import Runner
from reconciler.guards.holds import Motive
from reconciler.model.pods import Pod
from reconciler.placement.schedulers import set_schedulers
from reconciler.placement.search import DUE_FOR_REMOVAL
from reconciler.policy.policy import InstanceSpec, Policy
from reconciler.settings.profile import Profile, Settings


class Instances:
    """The instances of the policy in force, in the order of one pass.

    They share `accounting`, and so each other's victims, limits and rate. A profile on trial has its own.
    """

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
        self._settings, self._on_work = Settings(), on_work
        self.just_switched_off: list[StrategyInstance] = []  # Their findings and work have yet to be dropped.
        self._trials: dict[tuple[str | None, str], Accounting] = {}  # The key is the profile's team and name.
        self._dry_runs: dict[Accounting, DryRun] = {}
        self.accounting = self._new_accounting(options.dry_run)
        self.tracker = CommandTracker(self.accounting, now, observer, on_work)

    def __iter__(self) -> Iterator[StrategyInstance]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    @property
    def accountings(self) -> set[Accounting]:
        return {self.accounting, *self._dry_runs}

    def runner_of(self, instance: StrategyInstance) -> Runner:
        return self._dry_runs[instance.accounting] if instance.accounting.dry_run else self.tracker

    def update(self, policy: Policy) -> tuple[list[StrategyInstance], set[StrategyInstance]]:
        """Take on a policy. Returns the instances that need a full review, and those that are retired."""
        settings, before, changed = policy.settings, self._all, []
        set_schedulers(self.accounting.overlay.store, settings)
        self._all = []
        for spec, instance in _pair_up(policy.instances, before):
            if instance is None:
                accounting = self._accounting_of(spec.profile)
                instance = StrategyInstance(
                    spec, settings, accounting, self._options.lease_namespace, self._switched_off
                )
                changed.append(instance)
            elif (spec, settings) != (instance.spec, self._settings):
                instance.configure(spec, settings)
                changed.append(instance)
            self._all.append(instance)
        self._settings = settings
        for accounting in {each.accounting for each in self._all}:
            sharing = [each for each in self._all if each.accounting is accounting]
            accounting.set_specs([each.spec for each in sharing])
            accounting.taints.set_strategies((each.name, each.selector) for each in sharing)
        for instance in changed:
            instance.accounting.forget_verdicts()
        self.accounting.state.backoffs.settings = settings.guards.backoff
        retired = set(before).difference(self._all)
        self._retire(retired)
        return changed, retired

    def end_simulated_moves(self, instances: Container[StrategyInstance]) -> None:
        for dry_run in self._dry_runs.values():
            dry_run.forget(instances)

    def prune(self, now: float) -> None:
        for accounting in self.accountings:
            accounting.prune(now)

    def _switched_off(self, instance: StrategyInstance, error: Exception) -> None:
        self.just_switched_off.append(instance)
        self._observer.switched_off(instance, error)
        self._on_work()

    def _retire(self, retired: set[StrategyInstance]) -> None:
        for instance in retired:
            instance.retired = True
        by_name = {(each.accounting, each.full_name): each for each in self._all}
        successors = {old: new for old in retired if (new := by_name.get((old.accounting, old.full_name)))}
        for dry_run in self._dry_runs.values():
            dry_run.hand_over(successors)
        self.end_simulated_moves(retired)
        in_use = {each.accounting for each in self._all}
        for profile in [profile for profile, each in self._trials.items() if each not in in_use]:
            del self._dry_runs[self._trials.pop(profile)]

    def _accounting_of(self, profile: Profile) -> Accounting:
        if not profile.dry_run:
            return self.accounting
        if (key := (profile.team, profile.name)) not in self._trials:
            self._trials[key] = self._new_accounting(dry_run=True)
        return self._trials[key]

    def _new_accounting(self, dry_run: bool) -> Accounting:
        options = self._options
        accounting = Accounting(
            self._store,
            options.window,
            options.one_pass,
            dry_run,
            self._harm,
            self._observer,
            options.installation,
        )
        if dry_run:
            self._dry_runs[accounting] = DryRun(accounting, self._observer)
        return accounting

    def _harm(self, move: Move, pod: Pod) -> str | None:
        owner = next(
            (each for each in self._all if each.full_name == move.instance and not each.on_trial), None
        )
        if not owner:
            return None
        if move.motive.needs_lasting_node and self._store.nodes[pod.node].is_due_for_removal:
            return f"landed on {pod.node}, which is {DUE_FOR_REMOVAL}"
        if move.motive is Motive.BALANCE:
            return owner.strategy.harm_of_landing(pod, move.source)
        broken = owner.selector.is_source(self._store.nodes[pod.node]) and owner.strategy.violates_on_arrival(
            pod
        )
        return f"broke the same rule on {pod.node}" if broken else None


def _pair_up(
    specs: Iterable[InstanceSpec], instances: Iterable[StrategyInstance]
) -> Iterator[tuple[InstanceSpec, StrategyInstance | None]]:
    """Each spec of a new policy, with the instance that runs it already, be that paused or not."""
    known: dict[tuple[str, str, str], list[StrategyInstance]] = {}
    for instance in instances:
        known.setdefault((instance.profile, instance.name, instance.id), []).append(instance)
    for spec in specs:
        namesakes = known.get((spec.profile.name, spec.strategy.name, spec.id), [])
        kept = next((each for each in namesakes if _unpaused(each.spec) == _unpaused(spec)), None)
        if kept:
            namesakes.remove(kept)
        yield spec, kept


def _unpaused(spec: InstanceSpec) -> InstanceSpec:
    return replace(spec, profile=replace(spec.profile, paused=False)) if spec.profile.paused else spec
