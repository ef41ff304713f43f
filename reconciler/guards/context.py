"""What the guards of one strategy instance read."""

from dataclasses import dataclass

from reconciler.cluster.view import ClusterView
from reconciler.guards.state import GuardState
from reconciler.model.pods import Pod
from reconciler.placement.search import Placement
from reconciler.settings.args import CommonArgs
from reconciler.settings.moves import Method, ResourceScoring
from reconciler.settings.profile import Profile, Settings


@dataclass(frozen=True)
class GuardContext:
    """One strategy instance as the guards see it, and the state in which they judge its proposals."""

    instance: str  # Stable across restarts: the ledger stores it.
    strategy: str
    balancing: bool
    args: CommonArgs
    profile: Profile
    settings: Settings
    lease_namespace: str  # Its annotations can pause everything.
    cluster: ClusterView
    placement: Placement
    state: GuardState
    assumed_scoring: ResourceScoring  # Of a default scheduler that the policy does not list.

    def uses(self, method: Method) -> bool:
        """Whether the policy asks for the method, and we have the permissions for it."""
        if not getattr(self.profile.moves, method) or method in self.state.denied:
            return False
        return method is Method.STEER or self.cluster.knows_selectors

    def replacement(self, pod: Pod) -> Pod:
        """The pod as its replacement is taken to be."""
        return self.cluster.replacement(pod, self.settings.guards.replacement)
