"""Decodes an object that came in protobuf."""

from functools import cache
from typing import Any

from google.protobuf.message import DecodeError

from reconciler.wire.protobuf.compiler import compile_messages
from reconciler.wire.protobuf.schema import MESSAGES, SCHEMA
from reconciler.wire.values import Message


class Decoded(dict[str, Any]):
    """An object's bytes and its message. As a dict, it has only what identifies it, as its JSON would."""

    __slots__ = ("data", "message")

    def __init__(self, kind: str, data: bytes) -> None:
        """Raises DecodeError. For a pod, `message` is only its own part."""
        self.data = data
        self.message = decode(kind, data, "OwnPart" if kind == "Pod" else kind)
        metadata = self.message.metadata
        self["metadata"] = {
            "name": metadata.name,
            "namespace": metadata.namespace,
            "uid": metadata.uid,
            "resourceVersion": metadata.resourceVersion,
        }


def decode(kind: str, data: bytes, part: str = "") -> Message:
    """Decode a message or a part of it, or raise DecodeError."""
    try:
        return MESSAGES[part or kind].FromString(data)
    except DecodeError:
        return MESSAGES[part or kind].FromString(with_valid_text(kind, data))


def with_valid_text(kind: str, data: bytes) -> bytes:
    """Replace the text that is not UTF-8. Raises DecodeError if something else is wrong.

    The API server takes such text from a protobuf client, and repairs it only in JSON.
    """
    message = _lenient_messages()[kind].FromString(data)
    _mend(message)
    mended: bytes = message.SerializeToString()
    return mended


@cache
def _lenient_messages() -> dict[str, Message]:
    return compile_messages(SCHEMA, strict=False)


def _mend(message: Message) -> None:
    for field, value in message.ListFields():
        items = value if field.is_repeated else [value]
        for place, item in enumerate(items):
            if field.message_type:
                _mend(item)
            elif field.type == field.TYPE_STRING and isinstance(item, bytes):
                if field.is_repeated:
                    value[place] = item.decode(errors="replace")
                else:
                    setattr(message, field.name, item.decode(errors="replace"))
