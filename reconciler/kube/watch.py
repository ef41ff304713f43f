"""Keeps a sink in step with one kind, and reports whether it is."""

import enum
import math
import os
import random
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

import anyio
import orjson
import structlog

from reconciler.kube.client import Client, Stream, decode, decoding
from reconciler.kube.errors import ApiError, ConnectError, error_from_reply
from reconciler.kube.listing import (
    ANY_VERSION,
    Sink,
    cache_has_reached,
    end_list,
    list_cache_into,
    list_into,
    present_version,
    version_if_large,
)
from reconciler.kube.ordering import PodOrder
from reconciler.kube.pacing import RetryDelay, TimeSlice
from reconciler.kube.refusals import Refusals
from reconciler.wire.event_splitter import EventSplitter, EventTooLarge
from reconciler.wire.kinds import AnyKind
from reconciler.wire.protobuf.framing import MAX_OBJECT_BYTES, read_event, read_status, unwrapped
from reconciler.wire.values import Raw, metadata_of, version_in

log = structlog.get_logger()

_WATCH_SECONDS = 25
_PROMPT_SECONDS = 1.0  # If a routine reconnect takes longer, the watch counts as broken.
_ANSWER_SECONDS = 10.0
_OVERDUE_SECONDS = 3.0  # This long past the server's own timeout, the connection counts as half-open.
_QUIET_SECONDS = 0.1
_QUIET_SECONDS_AFTER_FAILURE = 0.3
_STABLE_SECONDS = 2.0
_BACKLOG_BYTES = 1 << 15  # After a read of this size, more is likely to be waiting.
# We wait this long for a watch cache to reach a version. A relist of pods or owners can wait longer, as
# enforcement goes on.
_CACHE_SECONDS, _LONG_CACHE_SECONDS = 0.2, 2.0
_CONFIRM_SECONDS = 5.0  # If the watch has not confirmed a cached list by then, the kind is listed again.
# A kind that stays unavailable is tried ever more rarely, until it costs fewer requests than a watch.
_UNAVAILABLE_SECONDS, _LONGEST_UNAVAILABLE_SECONDS = 3.0, 30.0


class WatchState(enum.StrEnum):
    """The state of a watch. Only a watch with a PodOrder is ever relisting or unconfirmed."""

    LOADING = "loading"
    SYNCED = "synced"
    BROKEN = "broken"
    UNAVAILABLE = "unavailable"  # The kind is optional, and is forbidden or absent.
    RELISTING = "relisting"  # It lasts until the watch that follows the list has caught up.
    UNCONFIRMED = "unconfirmed"  # The first list came from a watch cache that may be behind.


class WatchSink(Sink, Protocol):
    """A receiver of the objects that a list and a watch bring."""

    def remove(self, raw: Raw) -> None: ...


class _Unconfirmed(Exception):
    """The watch has not shown in time that the cached list was current."""


class Watch:
    """A list and watch of one kind that recovers from every fault.

    `on_restart` gets one of: expired, rewound, closed, timeout, network, throttled, forbidden, error.
    A PodOrder as the sink means that the caller can act on pods that are behind, by reading some directly.
    """

    def __init__(
        self,
        client: Client,
        resource: AnyKind,
        sink: WatchSink,
        on_state: Callable[[], None],
        on_restart: Callable[[str], None],
        watch_seconds: int | None = None,
        before_relist: Callable[[], Awaitable[None]] | None = None,
        between_reads: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.resource = resource
        self.state = WatchState.LOADING
        self.problem = ""
        self.forbidden = False
        self._client = client
        self._sink = sink
        self._order = sink if isinstance(sink, PodOrder) else None
        self._before_relist, self._between_reads = before_relist, between_reads
        self._on_state = on_state
        self._on_restart = on_restart
        self._seconds = watch_seconds or _default_seconds()
        self._retry_delay = RetryDelay()
        self._version = ""  # It is that of the last event handled, or empty when a list is needed.
        self._verb = "list"  # It is that of the request under way.
        self._synced_at: float | None = None
        self._state_since = time.monotonic()
        self._refusals = Refusals()
        self._last_status = 0
        self._has_listed = False
        self._quiet_seconds = _QUIET_SECONDS
        # Silence shows that the watch has caught up only once it has reached this version.
        self._confirmed_from = ""
        self._confirm_by = math.inf

    async def run(self) -> None:
        while True:
            try:
                await self._follow()
            except ApiError as error:
                await self._recover(error)
            except _Unconfirmed:
                log.info("Listing again, as the watch cache may be behind", resource=self.resource.plural)
                self._version = ""
                self._set(WatchState.RELISTING)

    async def _follow(self) -> None:
        if self.state is WatchState.UNAVAILABLE:
            # With permission to list but not to watch, each retry would otherwise fill and empty the sink.
            version = await self._server_version()
            self._verb = "watch"
            query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": "1"}
            async with self._client.stream(
                self.resource.path, query, answer_within=_ANSWER_SECONDS, timeout=_ANSWER_SECONDS
            ):
                self._set(WatchState.LOADING)
        self._quiet_seconds = _QUIET_SECONDS_AFTER_FAILURE if self._version else _QUIET_SECONDS
        if not self._version:
            self._version = await self._list()
        newest_read = str(self._order.newest_read if self._order else 0)
        present = await self._server_version()
        if _is_before(present, self._version) or _is_before(present, newest_read):
            # The server would answer a watch from the future with silence.
            raise ApiError(410, "Rewound", "the server's data went back in time, as after a restore of etcd")
        while True:
            await self._watch_once(present)

    async def _list(self) -> str:
        """List the kind, from the watch cache if it is large, and return the list's version."""
        client, resource, sink = self._client, self.resource, self._sink
        self._verb, self._confirmed_from, self._confirm_by = "list", "", math.inf
        if self._before_relist and self._synced_at is not None:
            await self._before_relist()
        if self._order:
            self._order.expect_list()
        if present := await version_if_large(client, resource):
            at_least = await self._version_for_cache(present)
            if at_least and (
                version := await list_cache_into(client, resource, sink, at_least, self._list_begins)
            ):
                if self._order and _is_before(version, present):
                    self._confirmed_from, self._confirm_by = present, time.monotonic() + _CONFIRM_SECONDS
                return version
        return await list_into(client, resource, sink, on_version=self._list_begins)

    async def _version_for_cache(self, present: str) -> str | None:
        """The version that a list from the watch cache must have reached. None if it must be in pages.

        Only the first list into a PodOrder may be older than the present, as the watch then confirms it.
        """
        can_wait = self._has_listed and (self.resource.inferable or self._order is not None)
        seconds = _LONG_CACHE_SECONDS if can_wait else _CACHE_SECONDS
        if await cache_has_reached(self._client, self.resource, present, seconds):
            return present
        return ANY_VERSION if self._order and not self._has_listed else None

    def _list_begins(self, version: str) -> None:
        self._has_listed = True
        if self._order:
            self._order.list_is_at(version)
            if self._synced_at is not None:
                self._set(WatchState.RELISTING)

    async def _server_version(self) -> str:
        self._verb = "list"
        return await present_version(self._client, self.resource)

    @property
    def _is_confirmed(self) -> bool:
        return not _is_before(self._version, self._confirmed_from)

    async def _watch_once(self, present: str) -> None:
        self._verb = "watch"
        seconds = random.randint(math.ceil(self._seconds * 0.8), self._seconds)
        query = {
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        patience = _PROMPT_SECONDS if self.state is WatchState.SYNCED else _ANSWER_SECONDS
        started = time.monotonic()
        async with self._client.stream(
            self.resource.path,
            query,
            answer_within=patience,
            timeout=seconds + _OVERDUE_SECONDS,
            protobuf=self.resource.has_protobuf,
        ) as stream:
            if not self._is_confirmed:
                self._set(WatchState.UNCONFIRMED)
            await self._read(stream, present)
        if time.monotonic() - started < seconds * 0.9:
            # The server ends a watch early, and cleanly, when it stops or when we fall behind.
            raise ApiError(0, "Closed", "the server closed the watch early")

    async def _read(self, stream: Stream, present: str) -> None:
        """Handle events until the stream ends."""
        splitter = EventSplitter(stream.is_protobuf)
        while True:
            if self.state is WatchState.SYNCED or splitter.in_mid_event:
                chunk = await stream.read()
            else:
                chunk = await self._read_backlog(stream)
            if not chunk:
                break
            try:
                events = splitter.feed(chunk)
            except EventTooLarge:
                raise ApiError(0, "BadReply", f"an event is over {MAX_OBJECT_BYTES >> 20} MiB") from None
            with decoding():
                await self._handle_events(events, stream.is_protobuf, present)
            has_caught_up = self.state is WatchState.SYNCED and len(chunk) < _BACKLOG_BYTES
            if self._between_reads and has_caught_up and not splitter.in_mid_event:
                await self._between_reads()
        if splitter.in_mid_event:
            raise ApiError(0, "Network", "the stream ended in the middle of an event")

    async def _handle_events(self, events: list[bytes], is_protobuf: bool, present: str) -> None:
        time_slice = TimeSlice()
        for event in events:
            self._handle(*(self._from_protobuf if is_protobuf else _from_json)(event))
            if self.state is not WatchState.SYNCED and _has_reached(self._version, present):
                self._set(WatchState.SYNCED)
            if time_slice.over:
                await time_slice.checkpoint()

    async def _read_backlog(self, stream: Stream) -> bytes:
        """Read the next chunk, and count the watch as synced if none comes: nothing marks a replay's end."""
        if not self._is_confirmed:
            if (seconds := self._confirm_by - time.monotonic()) > 0:
                with anyio.move_on_after(seconds):
                    return await stream.read()
            raise _Unconfirmed
        # We wait in steps, so that one stall of our own event loop cannot pass for the server's silence.
        for _ in range(4):
            with anyio.move_on_after(self._quiet_seconds / 4):
                return await stream.read()
        self._set(WatchState.SYNCED)
        return await stream.read()

    def _from_protobuf(self, frame: bytes) -> tuple[str, Raw]:
        kind, body = read_event(frame)
        if kind == "ERROR":
            raise error_from_reply(read_status(body).get("code") or 500, {}, body)
        return kind, self.resource.decode(unwrapped(body))

    def _handle(self, kind: str, raw: Raw) -> None:
        metadata = metadata_of(raw)
        if kind in ("ADDED", "MODIFIED", "DELETED"):
            for field in self.resource.identity:
                if not (isinstance(value := metadata.get(field), str) and value):
                    raise ApiError(0, "BadReply", f"the object of an event has no {field}")
            (self._sink.remove if kind == "DELETED" else self._sink.put)(raw)
        elif kind != "BOOKMARK":
            raise ApiError(0, "BadReply", f"an event has the unknown type {kind!r:.40}")
        # If the event has no version, the next watch starts before it, and applying it twice does no harm.
        self._version = version_in(metadata) or self._version
        if self._order:
            self._order.watch_is_at(self._version)

    async def _recover(self, error: ApiError) -> None:
        resource = self.resource
        forbidden = error.status == 403
        if forbidden:
            problem = f"not allowed to {self._verb} {resource.plural}; add the RBAC rule {resource.rule}"
        elif error.status == 404:
            problem = f"{resource.plural} are absent: the server does not serve {resource.path}"
        else:
            problem = f"cannot {self._verb} {resource.plural}: {error}"

        refused = error.status in (403, 404)
        if refused and not resource.optional and self._synced_at is None:
            raise ConnectError(problem)
        if error.status != self._last_status:
            self._refusals.interrupted()
        self._last_status = error.status
        if refused and resource.optional and self._refusals.refused():
            await self._do_without(problem, forbidden)
        if self.state is WatchState.UNAVAILABLE:
            wait = unavailable_wait(time.monotonic() - self._state_since)
            await anyio.sleep(max(wait, min(error.retry_after or 0, 60)))
            return

        if self.state is WatchState.SYNCED and time.monotonic() - (self._synced_at or 0) > _STABLE_SECONDS:
            self._retry_delay.reset()
        # Resuming would bring an unreadable event again, and skipping it could lose a change.
        unreadable_event = error.reason == "BadReply" and self._verb == "watch"
        if unreadable_event or error.status == 410 or "ResourceVersionTooLarge" in error.causes:
            self._version = ""
        if self.state is not WatchState.BROKEN:
            log.warning("Watch interrupted", resource=resource.plural, problem=problem)
        has_expired = _restart_reason(error) == "expired" and self._verb == "watch"
        if self._order and has_expired and self._synced_at is not None:
            self._set(WatchState.RELISTING)
        else:
            self._set(WatchState.BROKEN, problem, forbidden)
        self._on_restart(_restart_reason(error))
        # A watch that has expired is no sign of trouble, unless that happens again and again.
        if has_expired and self._retry_delay.failures < 2:
            self._retry_delay.failures = 2
        else:
            await self._retry_delay.wait(error)

    async def _do_without(self, problem: str, forbidden: bool) -> None:
        if self.state is not WatchState.UNAVAILABLE:
            self._version = ""
            self._sink.begin_list()
            await end_list(self._sink)
        self._set(WatchState.UNAVAILABLE, problem, forbidden)

    def _set(self, state: WatchState, problem: str = "", forbidden: bool = False) -> None:
        if (state, problem) == (self.state, self.problem):
            return
        if state in (WatchState.SYNCED, WatchState.UNCONFIRMED):
            self._synced_at = time.monotonic()
            self._refusals.allowed()
            if self.state in (WatchState.BROKEN, WatchState.RELISTING):
                log.info("Watch resumed", resource=self.resource.plural)
        if state is not self.state:
            self._state_since = time.monotonic()
        self.state, self.problem, self.forbidden = state, problem, forbidden
        self._on_state()


def unavailable_wait(lasted: float) -> float:
    """How long to wait before trying a kind again that has been unavailable for this long."""
    return min(max(lasted / 2, _UNAVAILABLE_SECONDS), _LONGEST_UNAVAILABLE_SECONDS)


def _from_json(line: bytes) -> tuple[str, Raw]:
    event = decode(line)
    kind, raw = event.get("type", ""), event.get("object")
    if not isinstance(raw, dict):
        raise ApiError(0, "BadReply", "the stream holds something that is not an event")
    if kind == "ERROR":
        code = raw.get("code")
        raise error_from_reply(code if isinstance(code, int) else 500, {}, orjson.dumps(raw))
    return kind, raw


def _default_seconds() -> int:
    text = os.environ.get("RECONCILER_WATCH_SECONDS") or str(_WATCH_SECONDS)
    if not text.isdecimal() or int(text) < 1:
        raise ConnectError(f"RECONCILER_WATCH_SECONDS must be a whole number above 0, not {text!r}")
    return int(text)


def _is_before(version: str, other: str) -> bool:
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


def _has_reached(version: str, other: str) -> bool:
    return version == other or _is_before(other, version)


def _restart_reason(error: ApiError) -> str:
    if error.reason in ("Rewound", "Closed"):
        return error.reason.lower()
    if error.status == 0:
        return "timeout" if error.reason == "Timeout" else "network"
    return {403: "forbidden", 410: "expired", 429: "throttled"}.get(error.status, "error")
