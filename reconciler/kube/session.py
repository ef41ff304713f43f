"""Connections to the API server, under credentials that are kept fresh."""

import asyncio
import ssl
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import aiohttp
import structlog
from kubernetes_asyncio.client.rest import RESTClientObject

from reconciler.kube.credentials import Credentials, Source
from reconciler.kube.errors import ConnectError
from reconciler.kube.proxies import proxy_for

log = structlog.get_logger()

_RETRY_SECONDS = 5.0


class Session:
    """A pool of connections to the API server, and the credentials that it sends."""

    def __init__(self, source: Source, credentials: Credentials) -> None:
        self._source = source
        self._credentials = credentials
        self._due = time.monotonic() + credentials.good_for
        self._reloading: asyncio.Task[None] | None = None
        self._failing = False
        configuration: Any = credentials.configuration
        self.host: str = (
            configuration.host if "://" in configuration.host else f"https://{configuration.host}"
        )
        self._proxy = configuration.proxy or proxy_for(self.host)
        self._server_name = configuration.tls_server_name
        self._pool = self._new_pool(credentials)
        self._old_pool: aiohttp.ClientSession | None = None

    async def send(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        before_body: Callable[[], None] | None = None,
        **options: Any,
    ) -> aiohttp.ClientResponse:
        """`before_body` runs just before the body is written, in each try. If it raises, none is."""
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
        if self._old_pool:
            await self._old_pool.close()

    async def _send(
        self, method: str, path: str, headers: dict[str, str], options: dict[str, Any]
    ) -> aiohttp.ClientResponse:
        return await self._pool.request(
            method,
            self.host + path,
            headers=[*self._credentials.headers, *headers.items()],
            proxy=self._proxy,
            server_hostname=self._server_name,
            allow_redirects=False,
            **options,
        )

    def _start_reload(self) -> asyncio.Task[None]:
        # A task of its own: a slow plugin must neither delay a request nor die with one that times out.
        if self._reloading is None or self._reloading.done():
            self._reloading = asyncio.create_task(self._reload())
        return self._reloading

    async def _reload(self) -> None:
        self._due = time.monotonic() + _RETRY_SECONDS
        try:
            fresh = await self._source.load()
            if fresh.certificates != self._credentials.certificates:
                if self._old_pool:
                    await self._old_pool.close()
                # The pool that is replaced stays open for the requests that it carries.
                self._old_pool, self._pool = self._pool, self._new_pool(fresh)
        except ConnectError as error:
            if not self._failing:
                log.warning("Cannot reload credentials; keeping the old ones", error=str(error))
            self._failing = True
        else:
            self._credentials, self._failing = fresh, False
            self._due = time.monotonic() + fresh.good_for

    def _new_pool(self, credentials: Credentials) -> aiohttp.ClientSession:
        configuration: Any = credentials.configuration
        configuration.trust_env = False  # see proxy_for
        configuration.disable_strict_ssl_verification = True  # Go accepts what older clusters issued
        configuration.connection_pool_maxsize = 0  # no limit: a Lease renewal must never queue
        try:
            pool: aiohttp.ClientSession = RESTClientObject(configuration).pool_manager
        except (ssl.SSLError, OSError) as error:
            raise ConnectError(f"cannot use the certificates of {self._source.name}: {error}") from None
        hooks = aiohttp.TraceConfig()
        hooks.on_request_chunk_sent.append(_before_body)  # Despite its name, it runs before the write.
        hooks.freeze()
        pool.trace_configs.append(hooks)
        return pool


async def _before_body(_: aiohttp.ClientSession, context: SimpleNamespace, __: object) -> None:
    if context.trace_request_ctx:
        context.trace_request_ctx()
