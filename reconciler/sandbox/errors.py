"""The sandbox's one kind of failure."""


class SandboxError(Exception):
    """The sandbox cannot do its job. The message is meant for the user."""
