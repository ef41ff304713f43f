"""Converts between the API's JSON and messages, so that one reader serves both encodings."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import orjson

from reconciler.model.durations import parse_time, show_time
from reconciler.wire.json import loads
from reconciler.wire.protobuf.compiler import Field
from reconciler.wire.protobuf.decoding import Decoded
from reconciler.wire.protobuf.schema import INLINE, MAPS, MESSAGES, SCHEMA
from reconciler.wire.values import Message, Raw, integer, text

_Convert = Callable[[Any], Any]


def message_of(kind: str, raw: Raw) -> Message:
    """The message of an object in either encoding. JSON of the wrong shape raises one of MALFORMED."""
    return raw.message if type(raw) is Decoded else MESSAGES[kind](**_converter(kind)(raw))


def as_json(message: Message) -> Any:
    """A message as its JSON would look. It is slow, and is for what is rarely read."""
    match message.DESCRIPTOR.name:
        case "Time":
            return show_time(message.seconds) if message.seconds else None
        case "Json":
            return loads(message.raw or b"{}")
    found = {}
    for field, value in message.ListFields():
        if not field.message_type:
            found[field.name] = list(value) if field.is_repeated else value
        elif field.message_type.name in ("TextEntry", "Annotation"):
            found[field.name] = {each.key: each.value for each in value}
        else:
            found[field.name] = list(map(as_json, value)) if field.is_repeated else as_json(value)
    return found


def _encoded_json(value: Any) -> dict[str, bytes]:
    try:
        return {"raw": orjson.dumps(value)}
    except orjson.JSONEncodeError:  # It nests too deeply. A client can write anything in `managedFields`.
        return {}


def _time(value: Any) -> dict[str, int]:
    return {"seconds": int(parse_time(text(value)))} if value else {}


def _int_or_string(value: Any) -> dict[str, Any]:
    return {"type": 1, "strVal": value} if isinstance(value, str) else {"intVal": integer(value)}


# A map's converter takes the value of one entry. YAML may have made a number or a boolean of an annotation.
_VALUES: dict[str, _Convert] = {
    "string": text,
    "int": integer,
    "bool": bool,
    "Time": _time,
    "IntOrString": _int_or_string,
    "Json": _encoded_json,
    "Present": lambda value: {},
    "EmptyDir": lambda value: {"medium": text(_mapping(value or {}).get("medium") or "")},
    "TextEntry": text,
    "Annotation": str,
    "QuantityEntry": lambda value: {"string": str(value)},
    "TimeEntry": _time,
}


@cache
def _converter(kind: str) -> _Convert:
    """Return a function from JSON to the arguments of the message's class."""
    fields = [each for each in SCHEMA[kind] if each.name != "resourceVersion"]  # Only watches read that.
    converters = {each.name: _field_converter(each) for each in fields if each.type not in INLINE}
    inline = [(each.name, _converter(each.type)) for each in fields if each.type in INLINE]
    required = [each.name for each in fields if each.required]
    # In YAML, `emptyDir:` is often written with no value.
    nullable = {each.name for each in fields if each.type in ("Present", "EmptyDir")}

    def convert(raw: Any) -> dict[str, Any]:
        found = {}
        for name, value in _mapping(raw).items():
            if name in converters and (value is not None or name in nullable):
                try:
                    found[name] = converters[name](value)
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
        for name in required:
            if name not in found:
                raise KeyError(name)
        for name, convert_inline in inline:
            found[name] = convert_inline(raw)
        return found

    return convert


def _field_converter(field: Field) -> _Convert:
    convert = _VALUES.get(field.type) or _converter(field.type)
    if field.type in MAPS:
        return partial(_entries, convert)
    return partial(_items, convert) if field.repeats else convert


def _mapping(raw: Any) -> Raw:
    if not isinstance(raw, dict):
        raise ValueError("expected a mapping")
    return raw


def _entries(convert: _Convert, raw: Any) -> list[Any]:
    return [{"key": text(key), "value": convert(each)} for key, each in _mapping(raw or {}).items()]


def _items(convert: _Convert, raw: Any) -> list[Any]:
    if raw and not isinstance(raw, list | tuple):
        raise ValueError("expected a list")
    return list(map(convert, raw or ()))
