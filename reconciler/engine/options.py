"""How an engine is to run."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    """The settings of an engine that no policy can change."""

    window: float = math.inf  # This is the length of the limits' sliding window.
    one_pass: bool = False  # Every wait counts as served, nothing is tried twice, and limits are per pass.
    dry_run: bool = False
    background_evictions: bool = False
    lease_namespace: str = "kube-system"  # Its annotations can pause everything.
    installation: str = "kube-system/descheduler"  # Our undo records have this as their `by`.
