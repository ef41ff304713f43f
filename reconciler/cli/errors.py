"""Turns the errors that a user can fix into one message."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from reconciler.kube.errors import ConnectError
from reconciler.policy.errors import PolicyError
from reconciler.server.https import ServeError
from reconciler.server.tracing import TraceError


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn the errors that a user can fix into a message. Any other is a bug, and keeps its traceback."""
    try:
        yield
    except* (ConnectError, PolicyError, ServeError, TraceError) as group:
        raise click.ClickException("\n".join(dict.fromkeys(_messages(group)))) from None


def _messages(error: BaseException) -> Iterator[str]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _messages(inner)
    else:
        yield str(error)
