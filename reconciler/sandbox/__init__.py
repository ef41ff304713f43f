"""A throw-away real control plane, for the demo, tests and benchmarks."""

from reconciler.sandbox.client import ApiError, Client, Follower, path_of
from reconciler.sandbox.control_plane import Sandbox
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.processes import free_port

__all__ = ["ApiError", "Client", "Follower", "Sandbox", "SandboxError", "free_port", "path_of"]
