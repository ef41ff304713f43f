"""Lists a kind from the watch cache or page by page, decoding only one object at a time."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple, Protocol

import anyio
import orjson
import structlog
from google.protobuf.message import DecodeError

from reconciler.kube.client import Client, Stream, decode, decoding
from reconciler.kube.errors import ApiError
from reconciler.kube.pacing import PatientTimeSlice, RetryDelay, TimeSlice
from reconciler.wire import json
from reconciler.wire.kinds import AnyKind
from reconciler.wire.protobuf.framing import MAX_OBJECT_BYTES, ListReader
from reconciler.wire.values import Raw, metadata_of, version_in

log = structlog.get_logger()

MAX_JSON_PAGE_BYTES = 256 << 20
_PAGE_SIZE = 500  # In a relist, two pages of each kind are in memory at once. Smaller ones cost etcd more.
_SERVER_SECONDS = 60.0  # The server gives up on a reply after this long.
_PAGE_SECONDS = _SERVER_SECONDS + 5
_PACE_SECONDS = 7.0
_SHARED_SECONDS = 25.0  # For this long, a slow machine may be busy with the other kinds' lists too.
_FEW = 2 * _PAGE_SIZE
ANY_VERSION = "0"
_NOTHING = {"fieldSelector": "metadata.name=-"}
_VERSION_SECONDS = 10.0
_RETRIES = 5
_BATCH = 32
_ITEMS = b',"items":['
_BETWEEN_ITEMS = b'},{"metadata":{'


class Sink(Protocol):
    """A receiver of the objects that a list brings."""

    def begin_list(self) -> None:
        """Note that a full list starts, or starts over."""

    def put(self, *raws: Raw) -> None: ...

    def end_list(self) -> Iterable[None]:
        """Delete what the list lacked, a step at a time."""


class Part(NamedTuple):
    """The objects to list: all of a kind, those of a namespace, or the pods of a node."""

    namespace: str = ""
    node: str = ""

    def path(self, resource: AnyKind) -> str:
        if not self.namespace:
            return resource.path
        return f"{resource.path.rpartition('/')[0]}/namespaces/{self.namespace}/{resource.plural}"

    @property
    def query(self) -> dict[str, str]:
        return {"fieldSelector": f"spec.nodeName={self.node}"} if self.node else {}


WHOLE = Part()
# It gets a list's version, before the sink gets any of its objects.
OnVersion = Callable[[str], None]


class Pace:
    """A measure of reading speed, which tells early that the server would cut a reply short."""

    def __init__(self, began: float) -> None:
        self._cut_at = began + _SERVER_SECONDS
        self._since, self._left, self._best = began, 0, 0.0
        self._judged_from = began + _SHARED_SECONDS

    def is_too_slow(self, left: int, now: float) -> bool:
        """Whether the reply will not end in time.

        Its quickest few seconds count, since the server's garbage collection slows it for a while.
        """
        if (seconds := now - self._since) < _PACE_SECONDS:
            return False
        read, self._since, self._left = self._left - left, now, left
        self._best = max(self._best, read / seconds)
        return now >= self._judged_from and self._best > 0 and now + left / self._best > self._cut_at


async def present_version(client: Client, resource: AnyKind) -> str:
    """Read the server's present version, by a list that costs it one key."""
    reply = await client.request(
        "GET",
        _narrow_path(resource),
        query=_NOTHING | {"limit": "1"},
        timeout=_VERSION_SECONDS,
        throttle=False,
    )
    return version_in(metadata_of(reply))


async def version_if_large(client: Client, resource: AnyKind) -> str | None:
    """Read the present version of a kind that is worth listing from the cache. None if pages do as well."""
    if not resource.has_protobuf:
        return None
    metadata = metadata_of(await client.request("GET", resource.path, query={"limit": 1}, throttle=False))
    count = metadata.get("remainingItemCount")
    return version_in(metadata) or None if isinstance(count, int) and count >= _FEW else None


async def cache_has_reached(client: Client, resource: AnyKind, version: str, seconds: float) -> bool:
    """Whether the watch cache shows within these seconds that it is no older than this version.

    With an old etcd, a cache learns a version only from a change to its own kind, so a quiet one cannot.
    """
    query = _NOTHING | _no_older_than(version)
    try:
        async with client.stream(
            _narrow_path(resource), query, answer_within=seconds, timeout=_PAGE_SECONDS, protobuf=True
        ) as stream:
            return stream.is_protobuf
    except ApiError as error:
        if error.status in (0, 504):
            return False
        raise


def _narrow_path(resource: AnyKind) -> str:
    """The path under which a name selects one key. Without a namespace, the server would scan the kind."""
    return Part("default" if "namespace" in resource.identity else "").path(resource)


def _no_older_than(version: str) -> dict[str, str]:
    return {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}


async def list_cache_into(
    client: Client, resource: AnyKind, sink: Sink, at_least: str, on_version: OnVersion, part: Part = WHOLE
) -> str | None:
    """Give `sink` what the server's watch cache holds, and return its version. None if that cannot be had.

    It spares the server reading and decoding all of etcd's copy. But it comes in one reply, which the
    server cuts after a minute.
    """
    reader, time_slice, pace, version = ListReader(), _time_slice(client, part), Pace(time.monotonic()), ""
    query = part.query | _no_older_than(at_least)
    try:
        async with client.stream(
            part.path(resource), query, answer_within=_PAGE_SECONDS, timeout=_PAGE_SECONDS, protobuf=True
        ) as stream:
            if not stream.is_protobuf:
                return None
            with decoding():
                while chunk := await stream.read():
                    items = reader.feed(chunk)
                    if not version and (version := version_in(reader.metadata or {})):
                        on_version(version)
                        sink.begin_list()
                    if items and not version:
                        return None
                    await _put_all(sink, _decoded(resource, items), time_slice)
                    if pace.is_too_slow(reader.bytes_left, time.monotonic()):
                        return None
    except ApiError as error:
        if error.status in (0, 504):
            return None
        raise
    metadata: Raw = reader.metadata or {}
    if not reader.is_complete or not version or metadata.get("continue"):
        return None
    _warn_of_large_items(resource, reader)
    await end_list(sink)
    return version


def _time_slice(client: Client, part: Part) -> TimeSlice:
    """An eviction would wait for each list at each turn of the event loop. But it needs a part."""
    return PatientTimeSlice(lambda: client.steps_under_way > 0) if part == WHOLE else TimeSlice()


async def _put_all(sink: Sink, raws: Iterator[Raw], time_slice: TimeSlice) -> None:
    while batch := list(islice(raws, _BATCH)):
        sink.put(*batch)
        if time_slice.over:
            await time_slice.checkpoint()


def _decoded(resource: AnyKind, items: Iterable[bytes]) -> Iterator[Raw]:
    for item in items:
        try:
            yield resource.decode(item)
        except DecodeError as error:
            log.warning("Skipping an object", kind=resource.name, why=f"it is not valid protobuf: {error}")


def _warn_of_large_items(resource: AnyKind, reader: ListReader) -> None:
    for _ in range(reader.too_large):
        log.warning("Skipping an object", kind=resource.name, why=f"it is over {MAX_OBJECT_BYTES >> 20} MiB")


async def list_into(
    client: Client,
    resource: AnyKind,
    sink: Sink,
    as_json: bool = False,
    on_version: OnVersion = lambda version: None,
    part: Part = WHOLE,
) -> str:
    """Give `sink` a consistent list, and return its resource version. Raises ApiError.

    Without `as_json`, the objects may have only the fields that we read.
    """
    listing = _Listing(client, resource, part, sink, on_version, resource.has_protobuf and not as_json)
    backoff = RetryDelay()
    restarts = 0
    while True:
        token = listing.token
        error = await listing.read_on()
        if error is None:
            await end_list(sink)
            return listing.version
        if listing.token != token:
            backoff.reset()
        if error.status == 410 and restarts < _RETRIES:
            # The token that comes with the error would mix two moments in one list.
            listing.token = ""
            restarts += 1
        elif not error.transient or backoff.failures >= _RETRIES:
            raise error
        await backoff.wait(error)


async def end_list(sink: Sink) -> None:
    time_slice = TimeSlice()
    for _ in sink.end_list():
        if time_slice.over:
            await time_slice.checkpoint()


class _Listing:
    """One consistent list in progress."""

    def __init__(
        self, client: Client, resource: AnyKind, part: Part, sink: Sink, on_version: OnVersion, protobuf: bool
    ) -> None:
        self._client = client
        self._protobuf = protobuf
        self._resource, self._part = resource, part
        self._sink, self._on_version = sink, on_version
        self._time_slice = _time_slice(client, part)
        self.token = ""  # It asks for the first page that the sink has not had.
        self.version = ""

    async def read_on(self) -> ApiError | None:
        """Read to the end or to the first failure. The server encodes a page while we reduce the last."""
        async with anyio.create_task_group() as tasks:

            def fetch(token: str) -> _Page:
                page = _Page(self._resource)
                tasks.start_soon(page.fetch, self._client, self._part, token, self._protobuf)
                return page

            try:
                page: _Page | None = fetch(self.token)
                while page:
                    metadata = await page.metadata()
                    token = metadata.get("continue") or ""
                    following = fetch(token) if token else None
                    await self._reduce(await page.items(), metadata["resourceVersion"])
                    page, self.token, self.version = following, token, metadata["resourceVersion"]
            except ApiError as error:
                tasks.cancel_scope.cancel()
                return error
        return None

    async def _reduce(self, items: Iterable[Raw], version: str) -> None:
        if not self.token:
            self._on_version(version)
            self._sink.begin_list()
        with decoding():
            await _put_all(self._sink, iter(items), self._time_slice)


class _Page:
    """One page of a list, whose metadata can be read before the rest has arrived."""

    def __init__(self, resource: AnyKind) -> None:
        self._resource = resource
        self._body = bytearray()  # It holds a JSON page.
        self._encoded: deque[bytes] | None = None  # It holds the items of a protobuf page.
        self._head: Raw | None = None
        self._error: ApiError | None = None
        self._head_read = anyio.Event()
        self._done = anyio.Event()

    async def fetch(self, client: Client, part: Part, token: str, protobuf: bool) -> None:
        query = part.query | {"limit": str(_PAGE_SIZE)} | ({"continue": token} if token else {})
        try:
            async with client.stream(
                part.path(self._resource),
                query,
                answer_within=_PAGE_SECONDS,
                timeout=_PAGE_SECONDS,
                protobuf=protobuf,
            ) as stream:
                await (self._read_protobuf if stream.is_protobuf else self._read_json)(stream)
        except ApiError as error:
            self._error = error
        self._head_read.set()
        self._done.set()

    async def metadata(self) -> Raw:
        await self._head_read.wait()
        if self._error:
            raise self._error
        metadata = metadata_of(self._head or decode(self._body))
        if not version_in(metadata):
            raise ApiError(0, "BadReply", "the reply is not a list")
        return metadata

    async def items(self) -> Iterable[Raw]:
        await self._done.wait()
        if self._error:
            raise self._error
        if (encoded := self._encoded) is not None:
            return _decoded(self._resource, (encoded.popleft() for _ in range(len(encoded))))
        if self._head:
            return split_items(self._body)
        if not isinstance(items := decode(self._body).get("items") or [], list):
            raise ApiError(0, "BadReply", "the reply is not a list")
        return items

    async def _read_json(self, stream: Stream) -> None:
        while chunk := await stream.read():
            self._body += chunk
            if len(self._body) > MAX_JSON_PAGE_BYTES:
                raise ApiError(0, "BadReply", f"a page of the list is over {MAX_JSON_PAGE_BYTES >> 20} MiB")
            if self._head is None and (head := _read_head(self._body)):
                self._head = head
                self._head_read.set()

    async def _read_protobuf(self, stream: Stream) -> None:
        reader, self._encoded = ListReader(), deque()
        with decoding():
            while chunk := await stream.read():
                self._encoded += reader.feed(chunk)
                if reader.metadata is not None:
                    self._head = {"metadata": reader.metadata}
                    self._head_read.set()
        if not reader.is_complete:
            raise ApiError(0, "Network", "the list ended early")
        _warn_of_large_items(self._resource, reader)


def _read_head(body: bytearray) -> Raw | None:
    """Return a list's metadata if it comes before the items, as it does for built-in kinds."""
    end = body.find(_ITEMS, 0, 8192)
    if end < 0:
        return None
    try:
        head: Raw = orjson.loads(body[:end] + b"}")
    except orjson.JSONDecodeError:
        return None
    return head if "metadata" in head else None


def split_items(body: bytearray) -> Iterator[Raw]:
    """Decode a list's items one by one. Even 20 at once would cause full garbage collections.

    The separator cannot occur in a string, where quotes are escaped. Where it occurs inside an item,
    the piece has open brackets and fails to parse, and the rest is decoded in one piece.
    """
    start = body.index(_ITEMS) + len(_ITEMS)
    while (end := body.find(_BETWEEN_ITEMS, start)) >= 0:
        try:
            item = json.loads(body[start : end + 1])
        except ValueError:
            break
        yield item
        start = end + 2
    yield from decode(b'{"items":[' + body[start:])["items"]
