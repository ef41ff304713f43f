"""A throw-away real control plane, for the demo, tests and benchmarks."""

from reconciler.sandbox.control_plane import Sandbox
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.follower import Follower
from reconciler.sandbox.objects import path_of
from reconciler.sandbox.processes import free_port

__all__ = ["Follower", "Sandbox", "SandboxError", "free_port", "path_of"]
