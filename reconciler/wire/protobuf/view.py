"""Shows a message as its JSON would look, so that one reader serves both encodings.

Nothing is copied: a field is fetched from the message when it is asked for.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache, partial, wraps
from typing import Any, TypeVar

from google.protobuf.message import DecodeError

from reconciler.wire.json import loads
from reconciler.wire.protobuf.compiler import Message
from reconciler.wire.protobuf.invalid_text import with_valid_text
from reconciler.wire.protobuf.schema import INLINE, MESSAGES

T = TypeVar("T")
_Getter = Callable[[Message], Any]  # It gives None for a field that is not set.


class Seconds(float):
    """A time that came as a number, where JSON has a text."""


class View(Mapping[str, Any]):
    """A read-only mapping of the fields that a message has set."""

    __slots__ = ("_getters", "message")

    def __init__(self, message: Message) -> None:
        self.message, self._getters = message, _getters(message.DESCRIPTOR)

    def get(self, key: str, default: Any = None) -> Any:
        value = self._getters[key](self.message) if key in self._getters else None
        return default if value is None else value

    def __getitem__(self, key: str) -> Any:
        if (value := self._getters[key](self.message)) is None:
            raise KeyError(key)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._getters if self.get(name) is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        """Always true, which spares `view or {}` a count of the fields."""
        return True


def by_content(read: Callable[[Mapping[str, Any]], T]) -> Callable[[Mapping[str, Any]], T]:
    """Lets messages that agree in the schema's fields share one result, if they come close together."""

    @lru_cache(maxsize=1024)
    def read_once(kind: str, data: bytes) -> T:
        return read(view_of(kind, data))

    @wraps(read)
    def reader(raw: Mapping[str, Any]) -> T:
        if type(raw) is not View:
            return read(raw)
        raw.message.DiscardUnknownFields()
        return read_once(raw.message.DESCRIPTOR.name, raw.message.SerializeToString())

    return reader


_PLAIN: dict[str, _Getter] = {
    "Time": lambda time: Seconds(time.seconds) if time.HasField("seconds") else None,
    "Quantity": lambda quantity: quantity.string,
    "Json": lambda json: loads(json.raw or b"{}"),
    "IntOrString": lambda either: either.strVal if either.type else either.intVal,
}
_MAPS: dict[str, _Getter] = {
    "TextEntry": lambda entries: {each.key: each.value for each in entries},
    "QuantityEntry": lambda entries: {each.key: each.value.string for each in entries},
    "TimeEntry": lambda entries: {each.key: Seconds(each.value.seconds) for each in entries},
}


@cache
def _getters(descriptor: Any) -> dict[str, _Getter]:
    getters: dict[str, _Getter] = {}
    for field in descriptor.fields:
        if field.message_type and field.message_type.name in INLINE:
            inner = _getters(field.message_type)
            getters |= {name: partial(_get_inline, field.name, get) for name, get in inner.items()}
        else:
            getters[field.name] = _getter(field)
    return getters


def _get_inline(holder: str, get: _Getter, message: Message) -> Any:
    return get(getattr(message, holder))


def _getter(field: Any) -> _Getter:
    name, kind = field.name, field.message_type and field.message_type.name
    if field.is_repeated:
        convert = _MAPS.get(kind) or ((lambda items: list(map(View, items))) if kind else list)
        return lambda message: convert(items) if (items := getattr(message, name)) else None
    if not kind:
        return lambda message: getattr(message, name) if message.HasField(name) else None
    wrap = _PLAIN.get(kind, View)
    return lambda message: wrap(getattr(message, name)) if message.HasField(name) else None


def view_of(kind: str, data: bytes) -> View:
    """Decode a message and return its view, or raise DecodeError."""
    try:
        return View(MESSAGES[kind].FromString(data))
    except DecodeError:
        return View(MESSAGES[kind].FromString(with_valid_text(kind, data)))
