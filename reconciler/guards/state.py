"""What the guards remember between decisions."""

import math
from collections.abc import Hashable, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.cluster.indexes import Groups
from reconciler.cluster.view import ClusterView
from reconciler.guards.backoff import Backoffs
from reconciler.guards.drains import Drains
from reconciler.guards.faults import Faults
from reconciler.guards.holds import Hold
from reconciler.guards.limits import Bucket, Limits
from reconciler.guards.pdbs import PdbTracker
from reconciler.guards.refused_surges import RefusedSurges
from reconciler.guards.retries import Retries
from reconciler.settings.moves import Method


@dataclass
class Quota:
    """The use that has been made of the limits and the rate."""

    limits: Limits
    rate: Bucket = field(default_factory=Bucket)
    team_rate: Bucket = field(default_factory=Bucket)


class BadLanding(NamedTuple):
    """A hold that came from scoring, and until when it stands without being scored again."""

    hold: Hold
    version: Hashable  # The view had this version.
    until: float


class GuardState:
    """What earlier evictions have used up or shown. It outlives policy changes."""

    def __init__(self, cluster: ClusterView, window: float, one_pass: bool) -> None:
        self.quota = Quota(Limits(math.inf if one_pass else window))
        # One pass has a quota of its own, and leaves the one in the ledger as it found it.
        self.quota_in_ledger = Quota(Limits(math.inf)) if one_pass else self.quota
        self.pdbs = PdbTracker(cluster)
        self.backoffs = Backoffs()
        self.drains = Drains(cluster)
        self.retries = Retries(one_pass)
        self.refused_surges = RefusedSurges()
        # For each workload, nothing has replaced these victims yet.
        self.unreplaced: Groups[str, str] = Groups()
        # This has the UID and name of each victim whose replacement is late.
        self.overdue: dict[str, str] = {}
        # The ledger has unfinished moves of these workloads, which are taken over once the pods are current.
        self.unrestored: set[str] = set()
        self.bad_landings: dict[tuple[str, str], BadLanding] = {}  # The key is the instance and the UID.
        self.faults = Faults()
        self.denied: Set[Method] = frozenset()  # We lack the permission for these.
