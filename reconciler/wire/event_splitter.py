"""Cuts a watch's stream into its events, in either encoding."""

from reconciler.wire.protobuf.framing import MAX_OBJECT_BYTES

_LENGTH_BYTES = 4


class EventTooLarge(Exception):
    """An event of over MAX_OBJECT_BYTES."""


class EventSplitter:
    """The part of a stream that is not a whole event yet. The work is linear, however the bytes arrive."""

    def __init__(self, is_protobuf: bool) -> None:
        self._is_protobuf = is_protobuf
        self._buffer = bytearray()

    @property
    def in_mid_event(self) -> bool:
        return bool(self._buffer)

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes. Raises EventTooLarge."""
        events = self._frames(chunk) if self._is_protobuf else self._lines(chunk)
        return [event for event in events if event]

    def _frames(self, chunk: bytes) -> list[bytes]:
        buffer, frames = self._buffer, []
        buffer += chunk
        while len(buffer) >= _LENGTH_BYTES:
            length = int.from_bytes(buffer[:_LENGTH_BYTES])
            if length > MAX_OBJECT_BYTES:
                raise EventTooLarge
            if (end := _LENGTH_BYTES + length) > len(buffer):
                break
            frames.append(bytes(buffer[_LENGTH_BYTES:end]))
            del buffer[:end]
        return frames

    def _lines(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = bytes(self._buffer) + lines[0]
            self._buffer.clear()
        self._buffer += rest
        if max(map(len, (self._buffer, *lines))) > MAX_OBJECT_BYTES:
            raise EventTooLarge
        return lines
