"""What the engine tells the outside."""

from reconciler.disruption.command import CommandObserver
from reconciler.disruption.instance import ScopeKey, StrategyInstance
from reconciler.engine.findings import Held
from reconciler.guards.holds import Proposal
from reconciler.model.pods import Pod
from reconciler.policy.policy import Policy
from reconciler.strategies.forecast import Forecast


class Observer(CommandObserver):
    """A listener for all that the engine decides. This base class ignores it all."""

    def policy_changed(self, policy: Policy) -> None:
        """This policy is in force from now on."""

    def retired(self, instance: StrategyInstance) -> None:
        """The policy no longer has this instance."""

    def cannot_act(self, instance: StrategyInstance, why: str | None) -> None:
        """The instance can do nothing at all; or, with None, it can again."""

    def switched_off(self, instance: StrategyInstance, error: Exception) -> None:
        """The instance's strategy has raised this, and is called no more."""

    def proposed(self, instance: StrategyInstance, proposal: Proposal, now: float) -> None:
        """A proposal is about to be judged."""

    def rejected(self, instance: StrategyInstance, pod: Pod, why: str) -> None:
        """The strategy proposed a pod that it should not have."""

    def held(self, held: Held) -> None:
        """A guard holds a pod that it did not hold before."""

    def expects(self, instance: StrategyInstance, forecast: Forecast) -> None:
        """A node or a pending pod has a kind of forecast that it did not have before."""

    def reviewed(self, key: ScopeKey, trigger: str, seconds: float) -> None:
        """A review of one scope has ended."""
