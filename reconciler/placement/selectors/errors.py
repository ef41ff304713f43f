"""The error of a selector that has no answer."""


class SelectorError(Exception):
    """A selector whose answer we cannot give. Its text says why."""
