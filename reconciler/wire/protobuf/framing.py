"""Cuts lists and watches into their objects as the bytes arrive. Everything here raises DecodeError."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from reconciler.wire.protobuf.schema import MESSAGES
from reconciler.wire.protobuf.view import View, view_of

__all__ = ["MAGIC", "MEDIA_TYPE", "DecodeError", "ListReader", "read_event", "split_frames", "unwrapped"]

MEDIA_TYPE = "application/vnd.kubernetes.protobuf"
MAGIC = b"k8s\x00"
_FIRST, _SECOND = 0x0A, 0x12  # The tags of fields 1 and 2, where each has a length.


def unwrapped(body: bytes) -> bytes:
    """The object in a reply or an event."""
    if not body.startswith(MAGIC):
        raise DecodeError("it lacks the prefix of Kubernetes' protobuf")
    inner: bytes = MESSAGES["Envelope"].FromString(body[len(MAGIC) :]).raw
    return inner


def split_frames(data: bytes) -> tuple[list[bytes], bytes]:
    """A watch's whole events, and what has arrived of the next."""
    frames, start = [], 0
    while (end := start + 4 + int.from_bytes(data[start : start + 4])) <= len(data):
        frames.append(data[start + 4 : end])
        start = end
    return frames, data[start:]


def read_event(frame: bytes) -> tuple[str, bytes]:
    """Its type, and its object, still wrapped."""
    event = MESSAGES["Event"].FromString(frame)
    return event.type, event.object.raw


class ListReader:
    """A list that is read piece by piece, as it may be larger than our memory.

    The library decodes only whole messages. So this steps through the envelope, whose second field is the
    list, and through the list, whose first field is its metadata and whose second are its items.
    """

    def __init__(self) -> None:
        self.metadata: View | None = None
        self._rest = b""
        self._left: int | None = None  # Of the list's bytes, once it has begun.
        self._has_prefix = False

    @property
    def is_complete(self) -> bool:
        return self._left == 0

    @property
    def bytes_left(self) -> int:
        return self._left or 0

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The items that this completes."""
        data, start = self._rest + chunk, 0
        if not self._has_prefix and len(data) >= len(MAGIC):
            if not data.startswith(MAGIC):
                raise DecodeError("it lacks the prefix of Kubernetes' protobuf")
            self._has_prefix, start = True, len(MAGIC)
        while self._has_prefix and self._left != 0 and (head := _field_at(data, start)):
            tag, body, length = head
            if self._left is None and tag == _SECOND:
                self._left, start = length, body
                continue
            if (end := body + length) > len(data):
                break
            if self._left is not None:
                self._left -= end - start
                if tag == _SECOND:
                    yield data[body:end]
                elif tag == _FIRST:
                    self.metadata = view_of("ListMetadata", data[body:end])
            start = end
        self._rest = data[start:]


def _field_at(data: bytes, start: int) -> tuple[int, int, int] | None:
    """A field's tag, where its content starts, and its length. None if too little has arrived."""
    length = 0
    for place, byte in enumerate(data[start + 1 : start + 11]):
        length |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            if data[start] & 0x87 != 2:
                raise DecodeError("a list has a field of an unknown form")
            return data[start], start + place + 2, length
    return None
