"""How a strategy says which changes concern it, and which of its scopes each affects."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Literal, NamedTuple, overload

from reconciler.cluster.changes import (
    BookingChange,
    Field,
    NamespaceChange,
    NodeChange,
    NodeField,
    PodChange,
    PodField,
    UsageChange,
)

Scope = Hashable
Scopes = Iterable[Scope]


class Trigger(NamedTuple):
    """A field, and the function that gives the scopes to review when it changes."""

    field: Field
    scopes: Callable[[Any], Scopes]


@overload
def on(scopes: Callable[[PodChange], Scopes], *fields: PodField) -> list[Trigger]: ...
@overload
def on(scopes: Callable[[NodeChange], Scopes], *fields: NodeField) -> list[Trigger]: ...
@overload
def on(scopes: Callable[[BookingChange], Scopes], *fields: Literal[Field.BOOKING]) -> list[Trigger]: ...
@overload
def on(scopes: Callable[[NamespaceChange], Scopes], *fields: Literal[Field.NAMESPACE]) -> list[Trigger]: ...
@overload
def on(scopes: Callable[[UsageChange], Scopes], *fields: Literal[Field.USAGE]) -> list[Trigger]: ...
def on(scopes: Callable[[Any], Scopes], *fields: Field) -> list[Trigger]:
    """A trigger for each field. The function must take the change of the fields' kind."""
    return [Trigger(field, scopes) for field in fields]
