"""Unwraps objects, and cuts lists into them as the bytes arrive. Everything here raises DecodeError."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from reconciler.wire.protobuf.conversion import as_json
from reconciler.wire.protobuf.decoding import decode
from reconciler.wire.protobuf.schema import MESSAGES
from reconciler.wire.values import Raw

MEDIA_TYPE = "application/vnd.kubernetes.protobuf"
MAGIC = b"k8s\x00"
_FIRST, _SECOND = 0x0A, 0x12  # The tags of fields 1 and 2, where each has a length.
_LONGEST_NUMBER = 10  # Protobuf writes a number in at most this many bytes.
# By default etcd stores at most 1.5 MiB of an object, which JSON's escapes can make six times as long.
MAX_OBJECT_BYTES = 32 << 20


def unwrapped(body: bytes) -> bytes:
    """The object in a reply or an event."""
    if not body.startswith(MAGIC):
        raise DecodeError("it lacks the prefix of Kubernetes' protobuf")
    inner: bytes = MESSAGES["Envelope"].FromString(body[len(MAGIC) :]).raw
    return inner


def read_status(body: bytes) -> Raw:
    """The Status in an error's reply or event, as its JSON would look."""
    return {"kind": "Status", **as_json(decode("Status", unwrapped(body)))}


def read_event(frame: bytes) -> tuple[str, bytes]:
    """Return an event's type and its object, which is still wrapped."""
    event = MESSAGES["Event"].FromString(frame)
    return event.type, event.object.raw


class ListReader:
    """A list that is read piece by piece, as it may be larger than our memory.

    The library decodes only whole messages. So this steps through the envelope, whose second field is the
    list, and through the list, whose first field is its metadata and whose second are its items.
    """

    def __init__(self) -> None:
        self.metadata: Raw | None = None
        self.too_large = 0
        self._buffer = bytearray()
        self._to_skip = 0  # These bytes of a field that is too large have yet to arrive.
        self._left: int | None = None  # This many of the list's bytes remain, once it has begun.
        self._has_prefix = False

    @property
    def is_complete(self) -> bool:
        return self._left == 0

    @property
    def bytes_left(self) -> int:
        return self._left or 0

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Return the items that a chunk completes. One over MAX_OBJECT_BYTES only counts in `too_large`."""
        if self.is_complete:
            return
        buffer = self._buffer
        buffer += chunk
        if not self._has_prefix:
            if len(buffer) < len(MAGIC):
                return
            if not buffer.startswith(MAGIC):
                raise DecodeError("it lacks the prefix of Kubernetes' protobuf")
            self._has_prefix = True
            self._drop(len(MAGIC))
        self._skip()
        while not self.is_complete and (head := _first_field(buffer)):
            tag, body, length = head
            end = body + length
            if self._left is None and tag == _SECOND:
                self._drop(body)
                self._left = length
            elif self._left is not None and end > self._left:
                raise DecodeError("an item is longer than its list")
            elif length > MAX_OBJECT_BYTES:
                self.too_large += 1
                self._to_skip = end
                self._skip()
            elif end > len(buffer):
                return
            else:
                content = bytes(buffer[body:end])
                self._drop(end)
                if self._left is not None and tag == _SECOND:
                    yield content
                elif self._left is not None and tag == _FIRST:
                    self.metadata = as_json(decode("ListMetadata", content))

    def _skip(self) -> None:
        count = min(self._to_skip, len(self._buffer))
        self._to_skip -= count
        self._drop(count)

    def _drop(self, count: int) -> None:
        del self._buffer[:count]  # A bytearray drops its start without moving the rest.
        if self._left is not None:
            self._left -= count


def _first_field(data: bytearray) -> tuple[int, int, int] | None:
    """The field's tag, where its content starts, and its length. None if too little has arrived."""
    length = 0
    for place, byte in enumerate(data[1 : 1 + _LONGEST_NUMBER]):
        length |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            if data[0] & 0x87 != 2:
                raise DecodeError("a list has a field of an unknown form")
            return data[0], place + 2, length
    if len(data) > _LONGEST_NUMBER:
        raise DecodeError("a field's length has no end")
    return None
