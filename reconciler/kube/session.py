"""Connections to the API server, under credentials that are kept fresh."""

import asyncio
import asyncio.constants
import asyncio.sslproto
import ssl
import time
from collections.abc import AsyncIterator, Callable
from types import SimpleNamespace
from typing import Any

import aiohttp
import structlog
from isal import isal_zlib

from reconciler.kube.credentials import Credentials, Source, faults_of
from reconciler.kube.errors import ConnectError

log = structlog.get_logger()

_RETRY_SECONDS = 5.0
_TLS_RECORD = 1 << 14  # This is the most that one TLS record holds.

# asyncio gives each TLS connection a buffer of this size, by default 256 KiB. We can have 60 of them.
asyncio.sslproto.SSLProtocol.max_size = _TLS_RECORD
# It reads this many KiB ahead of a slow reader, by default 256, and the connection keeps that memory.
asyncio.constants.FLOW_CONTROL_HIGH_WATER_SSL_READ = 32  # type: ignore[misc]
# It decompresses a list three times as fast as zlib.
aiohttp.set_zlib_backend(isal_zlib)


class Session:
    """A pool of connections to the API server, and the credentials that it sends."""

    def __init__(self, source: Source, credentials: Credentials) -> None:
        self._source = source
        self.namespace = source.namespace
        self._credentials = credentials
        self._due = time.monotonic() + credentials.good_for
        self._reloading: asyncio.Task[None] | None = None
        self._failing = False
        self.host = source.host
        self._tls = self._tls_context(credentials)
        self._pool = _new_pool()

    async def send(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        before_body: Callable[[], None] | None = None,
        **options: Any,
    ) -> aiohttp.ClientResponse:
        """Send a request. `before_body` runs just before each try's body, and can stop it by raising."""
        options["trace_request_ctx"] = before_body
        if time.monotonic() >= self._due:
            self._start_reload()
        used = self._credentials
        response = await self._send(method, path, headers, options)
        if response.status != 401:
            return response
        # A 401 is given before anything is done, so any request may be repeated after one.
        response.release()
        if self._credentials is used:
            await asyncio.shield(self._start_reload())
        return await self._send(method, path, headers, options)

    async def close(self) -> None:
        if self._reloading:
            self._reloading.cancel()
            await asyncio.wait([self._reloading])
        await self._pool.close()

    async def _send(
        self, method: str, path: str, headers: dict[str, str], options: dict[str, Any]
    ) -> aiohttp.ClientResponse:
        if len(body := options.get("data") or b"") > _TLS_RECORD:
            headers, options = headers | {"Content-Length": str(len(body))}, options | {"data": _pieces(body)}
        return await self._pool.request(
            method,
            self.host + path,
            headers=[*self._credentials.headers, *headers.items()],
            proxy=self._source.proxy,
            ssl=self._tls,
            server_hostname=self._source.server_name,
            allow_redirects=False,
            **options,
        )

    def _start_reload(self) -> asyncio.Task[None]:
        # It gets its own task, so a slow plugin neither delays a request nor ends when one times out.
        if self._reloading is None or self._reloading.done():
            self._reloading = asyncio.create_task(self._reload())
        return self._reloading

    async def _reload(self) -> None:
        self._due = time.monotonic() + _RETRY_SECONDS
        try:
            fresh = await self._source.load()
            if fresh.tls != self._credentials.tls:
                # The pool reuses a connection only under the context that made it. Open requests go on.
                self._tls = self._tls_context(fresh)
        except ConnectError as error:
            if not self._failing:
                log.warning("Cannot reload credentials; keeping the old ones", error=str(error))
            self._failing = True
        else:
            self._credentials, self._failing = fresh, False
            self._due = time.monotonic() + fresh.good_for

    def _tls_context(self, credentials: Credentials) -> ssl.SSLContext:
        with faults_of(self._source.name):
            return credentials.tls.context()


async def _pieces(body: bytes) -> AsyncIterator[bytes]:
    """Yield a body in pieces. A TLS connection keeps a buffer as large as its largest write."""
    for start in range(0, len(body), _TLS_RECORD):
        yield body[start : start + _TLS_RECORD]


def _new_pool() -> aiohttp.ClientSession:
    hooks = aiohttp.TraceConfig()
    hooks.on_request_chunk_sent.append(_before_body)  # Despite its name, it runs before the write.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),  # A Lease renewal must never queue.
        cookie_jar=aiohttp.DummyCookieJar(),
        trace_configs=[hooks],
    )


async def _before_body(_: aiohttp.ClientSession, context: SimpleNamespace, __: object) -> None:
    if context.trace_request_ctx:
        context.trace_request_ctx()
