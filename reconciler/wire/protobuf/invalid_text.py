"""Repairs text that is not UTF-8. The API server takes it from a protobuf client, and repairs only JSON."""

from functools import cache

from reconciler.wire.protobuf.compiler import Message, compile_messages
from reconciler.wire.protobuf.schema import DECLARED


def with_valid_text(kind: str, data: bytes) -> bytes:
    """Decode a message, replacing invalid text. Raises DecodeError if something else is wrong."""
    message = _lenient()[kind].FromString(data)
    _mend(message)
    mended: bytes = message.SerializeToString()
    return mended


@cache
def _lenient() -> dict[str, Message]:
    return compile_messages(DECLARED, strict=False)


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
