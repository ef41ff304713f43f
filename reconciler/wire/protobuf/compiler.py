"""Makes message classes from a short notation, so that no generated code is needed.

A message is a list of `name=NUMBER`, each with an optional `:Type`, and `*` before the type if it repeats.
The type is `string` by default, else `int`, `bool`, `bytes` or another message. Any field can be declared as
`bytes`, and is then left undecoded. A field that is not listed is skipped.
"""

import re
from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any  # Their fields exist only at run time.

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "string": _Field.TYPE_STRING,
    "int": _Field.TYPE_INT64,
    "bool": _Field.TYPE_BOOL,
    "bytes": _Field.TYPE_BYTES,
}


def compile_messages(messages: Mapping[str, str], strict: bool = True) -> dict[str, Message]:
    """Make the message classes.

    They raise DecodeError for text that is not UTF-8, or without `strict` give it as bytes.
    """
    syntax = {"syntax": "editions", "edition": "EDITION_2023"} if strict else {"syntax": "proto2"}
    file = descriptor_pb2.FileDescriptorProto(name="kubernetes.proto", **syntax)
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for each in fields.split():
            if not (parts := re.fullmatch(r"(\w+)=(\d+)(?::(\*?)(\w+))?", each)):
                raise ValueError(f"{name} has the field {each!r}")
            label, kind = _Field.LABEL_REPEATED if parts[3] else _Field.LABEL_OPTIONAL, parts[4] or "string"
            field = message.field.add(name=parts[1], number=int(parts[2]), label=label)
            if kind in _SCALARS:
                field.type = _SCALARS[kind]
            else:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages}


def known_part(kind: Message, data: bytes) -> bytes:
    """Just the fields of `data` that this message lists. Equal parts give equal bytes."""
    message = kind.FromString(data)
    message.DiscardUnknownFields()
    part: bytes = message.SerializeToString()
    return part
