"""Unwraps objects, and cuts lists into them as the bytes arrive. Everything here raises DecodeError."""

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
        self._chunks: list[bytes] = []  # These have arrived last, and are not read yet.
        # The rest are places in the reply, counted in bytes.
        self._arrived = 0
        self._next = len(MAGIC)  # The first field that is not read yet starts here.
        self._awaited = 0  # That field ends here, if it has begun to arrive.
        self._end: int | None = None  # The list ends here, once it has begun.

    @property
    def is_complete(self) -> bool:
        return self._next == self._end and self._arrived >= self._next

    @property
    def bytes_left(self) -> int:
        return max(0, (self._end or 0) - self._arrived)

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the items that a chunk completes. One over MAX_OBJECT_BYTES only counts in `too_large`."""
        items: list[bytes] = []
        self._chunks.append(chunk)
        self._arrived += len(chunk)
        if self.is_complete or (self.too_large and self._arrived < self._next):
            self._chunks.clear()
        if self.is_complete or self._arrived < max(self._next, self._awaited):
            return items
        data = b"".join(self._chunks)
        offset = self._arrived - len(data)
        if not offset and not data.startswith(MAGIC):
            raise DecodeError("it lacks the prefix of Kubernetes' protobuf")
        while self._next != self._end and (head := _field_at(data, self._next - offset)):
            tag, start, end = head
            if self._end is None and tag == _SECOND:
                self._end, end = offset + end, start
            elif self._end is not None and offset + end > self._end:
                raise DecodeError("an item is longer than its list")
            elif end - start > MAX_OBJECT_BYTES:
                self.too_large += 1
            elif end > len(data):
                self._awaited = offset + end
                break
            elif self._end is not None and tag == _SECOND:
                items.append(data[start:end])
            elif self._end is not None and tag == _FIRST:
                self.metadata = as_json(decode("ListMetadata", data[start:end]))
            self._next = offset + end
        self._chunks = [data[self._next - offset :]]
        return items


def _field_at(data: bytes, place: int) -> tuple[int, int, int] | None:
    """The field's tag, and where its content starts and ends. None if too little has arrived to tell."""
    length, count = 0, 0
    for byte in data[place + 1 : place + 1 + _LONGEST_NUMBER]:
        length |= (byte & 0x7F) << 7 * count
        count += 1
        if byte < 0x80:
            if data[place] & 0x87 != 2:
                raise DecodeError("a list has a field of an unknown form")
            return data[place], place + 1 + count, place + 1 + count + length
    if count == _LONGEST_NUMBER:
        raise DecodeError("a field's length has no end")
    return None
