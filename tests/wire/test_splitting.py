"""Streams are cut into objects at a linear cost, and within a limit."""

import random
import tracemalloc

import pytest
from google.protobuf.message import DecodeError

from reconciler.wire.event_splitter import EventSplitter, EventTooLarge
from reconciler.wire.protobuf.framing import MAGIC, MAX_OBJECT_BYTES, ListReader
from tests.support.protobuf import field, field_head

CHUNK = b"x" * (1 << 16)


def bytes_allocated(feed, chunks):
    """The sum, over the chunks, of the most new memory that each one needed."""
    total = 0
    tracemalloc.start()
    try:
        for chunk in chunks:
            tracemalloc.reset_peak()
            before, _ = tracemalloc.get_traced_memory()
            list(feed(chunk))
            total += tracemalloc.get_traced_memory()[1] - before
    finally:
        tracemalloc.stop()
    return total


@pytest.mark.parametrize(
    ("reader", "start"),
    [
        (lambda: EventSplitter(is_protobuf=True), MAX_OBJECT_BYTES.to_bytes(4)),
        (lambda: EventSplitter(is_protobuf=False), b"{"),
        (ListReader, MAGIC + field_head(2, 1 << 30) + field_head(2, MAX_OBJECT_BYTES)),
        (ListReader, MAGIC + field(2, b"")),
    ],
    ids=["frame", "line", "item", "after-the-list"],
)
def test_what_has_arrived_is_not_copied_for_each_chunk(reader, start):
    assert bytes_allocated(reader().feed, [start, *[CHUNK] * 200]) < 3 * 200 * len(CHUNK)


@pytest.mark.parametrize("is_protobuf", [True, False])
def test_a_watch_gives_its_events_however_it_is_cut_up(is_protobuf):
    rng = random.Random(1)
    for _ in range(100):
        events = [bytes([65 + index]) * rng.choice([1, 3, 300]) for index in range(rng.randrange(6))]
        body = b"".join(len(each).to_bytes(4) + each if is_protobuf else each + b"\n" for each in events)
        splitter, found, start = EventSplitter(is_protobuf), [], 0
        while start < len(body):
            found += splitter.feed(body[start : (start := start + rng.choice([1, 2, 100, 900]))])
        assert (found, splitter.in_mid_event) == (events, False)


def test_an_event_is_refused_as_soon_as_it_is_known_to_be_too_large():
    with pytest.raises(EventTooLarge):
        EventSplitter(is_protobuf=True).feed((MAX_OBJECT_BYTES + 1).to_bytes(4))
    lines = EventSplitter(is_protobuf=False)
    assert lines.feed(bytes(MAX_OBJECT_BYTES)) == []
    with pytest.raises(EventTooLarge):
        lines.feed(b"x")


def test_an_item_that_is_too_large_is_skipped_without_being_kept():
    count = MAX_OBJECT_BYTES // len(CHUNK) + 1
    head, last = field_head(2, count * len(CHUNK)), field(2, b"last")
    start = MAGIC + field_head(2, len(head) + count * len(CHUNK) + len(last)) + head
    reader, found = ListReader(), []
    tracemalloc.start()
    for chunk in (start, *[CHUNK] * count, last):
        found += reader.feed(chunk)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (found, reader.too_large, reader.is_complete) == ([b"last"], 1, True)
    assert peak < 4 * len(CHUNK)


@pytest.mark.parametrize("body", [b"\x12" + b"\xff" * 10, field_head(2, 3) + field_head(2, 9)])
def test_a_list_that_could_never_end_is_refused(body):
    with pytest.raises(DecodeError):
        list(ListReader().feed(MAGIC + body))
