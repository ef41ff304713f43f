"""Makes message classes from a short notation, so that no generated code is needed.

A message is a list of fields, such as `name=1! labels=11:*TextEntry@template`. After the name and the number:

    :Type   `string` by default, else `int`, `bool`, `bytes` or another message. `*` means that it repeats.
    !       The object's JSON is malformed without this field.
    @part   The field, with all that it holds, belongs to this part. It can belong to several.

Any field can be declared as `bytes`, and is then left undecoded. A field that is not listed is skipped.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from reconciler.wire.values import Message

_NOTATION = re.compile(r"(\w+)=(\d+)(?::(\*?)(\w+))?(!?)((?:@\w+)*)")
_Proto = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "string": _Proto.TYPE_STRING,
    "int": _Proto.TYPE_INT64,
    "bool": _Proto.TYPE_BOOL,
    "bytes": _Proto.TYPE_BYTES,
}


class Field(NamedTuple):
    """One field of a message."""

    name: str
    number: int
    type: str
    repeats: bool
    required: bool
    parts: frozenset[str]


Schema = Mapping[str, Sequence[Field]]


def parse_schema(messages: Mapping[str, str]) -> Schema:
    return {name: [_parse_field(each) for each in fields.split()] for name, fields in messages.items()}


def _parse_field(notation: str) -> Field:
    if not (found := _NOTATION.fullmatch(notation)):
        raise ValueError(f"{notation!r} is not a field")
    name, number, star, kind, required, parts = found.groups()
    tags = frozenset(parts.split("@")[1:])
    return Field(name, int(number), kind or "string", bool(star), bool(required), tags)


def select_parts(schema: Schema, message: str, parts: Collection[str], name: str) -> dict[str, list[Field]]:
    """Declare the message `name`, which has only the fields of `message` that belong to these parts."""
    selected: dict[str, list[Field]] = {name: []}
    for field in schema[message]:
        if not field.parts.isdisjoint(parts):
            selected[name].append(field)
        elif not field.parts and field.type in schema:
            inner = select_parts(schema, field.type, parts, inner_name := f"{name}_{field.name}")
            if inner[inner_name]:
                selected[name].append(field._replace(type=inner_name))
                selected |= inner
    return selected


def compile_messages(schema: Schema, strict: bool = True) -> dict[str, Message]:
    """Make the message classes.

    They raise DecodeError for text that is not UTF-8, or without `strict` give it as bytes.
    """
    syntax = {"syntax": "editions", "edition": "EDITION_2023"} if strict else {"syntax": "proto2"}
    file = descriptor_pb2.FileDescriptorProto(name="kubernetes.proto", **syntax)
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        for each in fields:
            label = _Proto.LABEL_REPEATED if each.repeats else _Proto.LABEL_OPTIONAL
            field = message.field.add(name=each.name, number=each.number, label=label)
            if each.type in _SCALARS:
                field.type = _SCALARS[each.type]
            else:
                field.type, field.type_name = _Proto.TYPE_MESSAGE, f".{each.type}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in schema}


def known_bytes(message: Message) -> bytes:
    """Encode just the fields that the message declares. Equal fields give equal bytes."""
    message.DiscardUnknownFields()
    data: bytes = message.SerializeToString()
    return data
