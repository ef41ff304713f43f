"""How the controller is to run."""

from dataclasses import dataclass
from pathlib import Path

from reconciler.kube.client import Connection
from reconciler.kube.lease import LeaseSettings
from reconciler.server.https import Serving
from reconciler.server.tracing import TraceSettings


@dataclass(frozen=True)
class RunOptions:
    """The settings of one controller process, besides its policy."""

    policy_file: Path
    interval: float  # Always positive: one pass has no window, and says so in `once`.
    once: bool
    dry_run: bool
    connection: Connection
    elect: bool
    lease: LeaseSettings
    background_evictions: bool
    serving: Serving
    tracing: TraceSettings
    status_port: int
    warnings: list[str]
