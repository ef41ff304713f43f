"""The sandbox's one kind of failure."""

EXTRA = "the sandbox extra: pip install 'descheduler-reconciler[sandbox]'"


class SandboxError(Exception):
    """The sandbox cannot do its job. The message is meant for the user."""
