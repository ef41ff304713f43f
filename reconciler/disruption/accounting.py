"""Everything that the commands of one group of profiles have changed or used up."""

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.store import Store
from reconciler.cluster.view import ClusterView
from reconciler.disruption.moves import MoveObserver
from reconciler.disruption.replacements import LandingCheck, ReplacementTracker
from reconciler.guards.state import GuardState
from reconciler.placement.search import Placement


class Accounting:
    """An overlay, its view, and the guards' memory. Profiles that share one see each other's evictions."""

    def __init__(
        self,
        store: Store,
        window: float,
        one_pass: bool,
        dry_run: bool,
        harm: LandingCheck,
        observer: MoveObserver,
    ) -> None:
        self.one_pass, self.dry_run = one_pass, dry_run
        self.changes = store.changes
        self.overlay = Overlay(store)
        self.cluster = ClusterView(self.overlay)
        self.placement = Placement(self.cluster)
        self.state = GuardState(self.cluster, window, one_pass)
        self.replacements = ReplacementTracker(self.overlay, self.cluster, self.state, harm, observer)
        # A dry run that goes on must tell when a violation has really ended, so it also reads the bare store.
        self.real_placement = Placement(ClusterView(Overlay(store))) if dry_run and not one_pass else None

    def prune(self, now: float) -> None:
        """Drop what only time makes useless."""
        self.state.quota.limits.expire(now)
        self.state.backoffs.expire(now)
        self.state.counts.clear()
        self.state.bad_landings = {
            key: each for key, each in self.state.bad_landings.items() if now < each.until
        }
        self.overlay.prune()
        self.cluster.prune()
        self.placement.prune()
        if self.real_placement:
            # There can be hundreds of trials, and most seldom look for room.
            for placement in (self.placement, self.real_placement):
                placement.room.clear()
            self.real_placement.prune()
