"""The errors that a user can fix."""


class UserError(Exception):
    """An error whose text is the whole message. Any other is a bug, and keeps its traceback."""
