"""What can go wrong with a snapshot."""


class SnapshotError(Exception):
    """A snapshot that cannot be read or written. Its text is the whole message."""
