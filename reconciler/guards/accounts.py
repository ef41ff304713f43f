"""What the guards remember between decisions. It outlives policy changes."""

from reconciler.cluster.store import Store
from reconciler.guards.backoff import Backoffs
from reconciler.guards.budgets import Budgets
from reconciler.guards.holds import Hold
from reconciler.guards.limits import Bucket, Limits
from reconciler.guards.moves import Moves


class Accounts:
    def __init__(self, store: Store, window: float) -> None:
        self.limits = Limits(window)
        self.rate = Bucket()
        self.team_rate = Bucket()
        # One pass has limits of its own, and writes the ledger's back as it found them.
        self.inherited: tuple[Limits, Bucket, Bucket] | None = None
        self.budgets = Budgets(store)
        self.backoffs = Backoffs()
        self.moves = Moves(store, self.backoffs)
        self.refusals: dict[str, tuple[Hold, int]] = {}  # By pod: the server's last answer, and how many.
