"""How the controller is to run."""

from dataclasses import dataclass
from pathlib import Path

from reconciler.engine.options import EngineOptions
from reconciler.kube.client import Connection
from reconciler.kube.lease import LeaseSettings
from reconciler.server.https import Serving
from reconciler.server.tracing import TraceSettings


@dataclass(frozen=True)
class RunOptions:
    """The settings of one controller process, besides its policy."""

    policy_file: Path
    engine: EngineOptions
    connection: Connection
    elect: bool
    lease: LeaseSettings
    serving: Serving
    tracing: TraceSettings
    status_port: int
    warnings: list[str]
