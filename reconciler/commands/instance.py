"""A strategy instance of the policy, made ready to run."""

from typing import NamedTuple

from reconciler.commands.disruptions import Disruptions
from reconciler.guards.chain import GuardChain
from reconciler.guards.context import GuardContext
from reconciler.guards.reach import Reach
from reconciler.policy.policy import InstanceSpec
from reconciler.settings.profile import Settings
from reconciler.strategies.base import Scope


class StrategyInstance:
    """One strategy with its arguments and guards. It outlives a reload that leaves its spec alone."""

    def __init__(
        self, spec: InstanceSpec, settings: Settings, disruptions: Disruptions, lease_namespace: str
    ) -> None:
        self.profile, self.name, self.id = spec.profile.name, spec.strategy.name, spec.id
        self.full_name = f"{self.profile}/{self.name}" + (f"/{self.id}" if self.id else "")
        self.balancing = spec.strategy.balancing
        self.on_trial = spec.profile.dry_run
        self.disruptions, self._lease_namespace = disruptions, lease_namespace
        self.cannot_act_reason: str | None = None
        self.retired = False
        self.configure(spec, settings)

    def configure(self, spec: InstanceSpec, settings: Settings) -> None:
        shared = self.disruptions
        self.spec = spec
        self.strategy = spec.build(settings, shared.placement)
        self.real_strategy = spec.build(settings, shared.real_placement) if shared.real_placement else None
        # Not the strategy's copy, which it could alter.
        self.reach = Reach(spec.args, spec.profile, settings)
        context = GuardContext(
            instance=self.full_name,
            strategy=self.name,
            balancing=self.balancing,
            args=spec.args,
            profile=spec.profile,
            settings=settings,
            lease_namespace=self._lease_namespace,
            cluster=shared.cluster,
            placement=shared.placement,
            state=shared.state,
            assumed_scoring=spec.strategy.assumed_scoring,
        )
        self.guards = GuardChain(context, shared.one_pass)


class ScopeKey(NamedTuple):
    """One scope of one instance: the unit of work."""

    instance: StrategyInstance
    scope: Scope
