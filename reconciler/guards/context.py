"""What the guards of one strategy instance read."""

from dataclasses import dataclass

from reconciler.cluster.view import ClusterView
from reconciler.guards.state import GuardState
from reconciler.placement.search import Placement
from reconciler.settings.args import CommonArgs
from reconciler.settings.profile import Profile, Settings


@dataclass(frozen=True)
class GuardContext:
    """One strategy instance as the guards see it, and the state in which they judge its proposals."""

    instance: str  # Stable across restarts: the ledger stores it.
    balancing: bool
    args: CommonArgs
    profile: Profile
    settings: Settings
    lease_namespace: str  # Its annotations can pause everything.
    cluster: ClusterView
    placement: Placement
    state: GuardState
