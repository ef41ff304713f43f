"""Requests to the API server, in raw dicts, with every failure turned into an ApiError."""

import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
import anyio
import orjson
from aiohttp.http import HttpProcessingError
from google.protobuf.message import DecodeError

from reconciler import __version__
from reconciler.kube.credentials import find_source
from reconciler.kube.errors import ApiError, ConnectError, Withdrawn, error_from_reply
from reconciler.kube.pacing import RetryDelay, TokenBucket
from reconciler.kube.session import Session
from reconciler.wire import json
from reconciler.wire.protobuf.framing import MEDIA_TYPE
from reconciler.wire.server_version import minor_of_server

Raw = dict[str, Any]
Query = Mapping[str, str | int]

# The API server gives up on a write after 34 s, however long its webhooks hang.
WRITE_TIMEOUT = 40.0
_CONNECT_SECONDS = 5.0
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json"
_PROBE_RETRIES = 3
_YIELD_SECONDS = 0.2  # A request that can wait does so for this long at most while a move's is under way.
# An open list holds up to nine times its buffer. The small one makes it take a tenth longer.
_LARGE_BUFFER, _SMALL_BUFFER = 1 << 17, 1 << 14
_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)
_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
    aiohttp.NonHttpUrlClientError,
)


@dataclass(frozen=True)
class Connection:
    """The settings that say which cluster to talk to, and how fast."""

    kubeconfig: str | None = None
    context: str | None = None
    qps: float = 200
    burst: int = 200


class Client:
    """A rate-limited client of the API server."""

    def __init__(self, session: Session, bucket: TokenBucket) -> None:
        self._session = session
        self._bucket = bucket
        self.host, self.namespace = session.host, session.namespace
        # This holds the time in the latest Date header, and time.monotonic() when it came.
        self.server_time: tuple[float, float] | None = None
        self.kubernetes_minor: int | None = None  # This is the last that the server told.
        self.saves_memory = False  # It is set once the cluster is loaded, as a relist comes on top of that.
        self.steps_under_way = (
            0  # The executor is sending this many steps of moves. Long lists wait for them.
        )

    async def read_version(self) -> None:
        """Bring `kubernetes_minor` up to date. Raises ApiError."""
        info = await self.request("GET", "/version", timeout=10, throttle=False)
        self.kubernetes_minor = minor_of_server(info) or self.kubernetes_minor

    def server_now(self) -> float | None:
        """Estimate the server's time. Its Date header is cut to the second, so half of one is added."""
        if not self.server_time:
            return None
        date, received = self.server_time
        return date + 0.5 + time.monotonic() - received

    async def throttle(self) -> None:
        """Wait for a token of the client rate."""
        await self._bucket.take()

    async def throttle_behind_others(self) -> None:
        """Wait for a token of the client rate that no more urgent request needs, and for a lull in moves."""
        with anyio.move_on_after(_YIELD_SECONDS):
            while self.steps_under_way:
                await anyio.sleep(_YIELD_SECONDS / 20)
        await self._bucket.take_spare()

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: Any = None,
        content_type: str = "application/json",
        timeout: float = 15,
        throttle: bool = True,
        only_if: Callable[[], bool] | None = None,
        accept: str = "application/json",
    ) -> Raw:
        """Send a request, and return the decoded reply.

        Raises Withdrawn unless `only_if` still holds after any wait for a connection or a credential.
        """
        withdrawn = False

        def before_body() -> None:
            nonlocal withdrawn
            if only_if and not only_if():
                withdrawn = True
                raise Withdrawn

        if throttle:
            await self.throttle()
        headers = {"Accept": accept} | ({} if body is None else {"Content-Type": content_type})
        data = None if body is None else orjson.dumps(body)
        try:
            with _as_api_errors(), anyio.fail_after(timeout):
                async with await self._open(
                    method, path, query, headers, data, None, before_body
                ) as response:
                    return decode(await response.read())
        except ApiError:
            if withdrawn:  # aiohttp reports it as a broken connection.
                raise Withdrawn from None
            raise

    async def list_all(
        self, path: str, query: Mapping[str, str], metadata_only: bool = False
    ) -> AsyncIterator[Raw]:
        """Yield every object of a list, a page at a time. Raises ApiError."""
        token, accept = "", _METADATA_ONLY if metadata_only else "application/json"
        while True:
            page = await self.request(
                "GET", path, query={**query, "limit": 500, "continue": token}, timeout=60, accept=accept
            )
            for item in page.get("items") or ():
                yield item
            if not (token := page["metadata"].get("continue")):
                return

    @asynccontextmanager
    async def stream(
        self, path: str, query: Query, *, answer_within: float, timeout: float, protobuf: bool = False
    ) -> AsyncIterator["Stream"]:
        """GET a long reply piece by piece, unthrottled. With `protobuf`, the server may answer in either."""
        headers = {"Accept": f"{MEDIA_TYPE}, application/json"} if protobuf else {}
        with _as_api_errors(), anyio.fail_after(answer_within):
            response = await self._open("GET", path, query, headers, None, timeout)
        try:
            yield Stream(response)
        finally:
            response.release()

    async def _open(
        self,
        method: str,
        path: str,
        query: Query | None,
        headers: dict[str, str],
        data: bytes | None,
        timeout: float | None = None,
        before_body: Callable[[], None] | None = None,
    ) -> aiohttp.ClientResponse:
        response = await self._session.send(
            method,
            path,
            {"Accept": "application/json", "User-Agent": f"descheduler-reconciler/{__version__}", **headers},
            before_body,
            params=query,
            data=data,
            read_bufsize=_SMALL_BUFFER if self.saves_memory else _LARGE_BUFFER,
            timeout=aiohttp.ClientTimeout(total=timeout, connect=_CONNECT_SECONDS),
            middlewares=() if method == "GET" else (_send_once,),
        )
        with suppress(ValueError):
            date = parsedate_to_datetime(response.headers.get("Date", ""))
            self.server_time = (date.timestamp(), time.monotonic())
        if response.status >= 300:
            async with response:
                raise error_from_reply(response.status, response.headers, await response.read())
        return response


class Stream:
    """The body of a reply, read piece by piece."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._content = response.content
        self.is_protobuf = response.content_type == MEDIA_TYPE

    async def read(self) -> bytes:
        """Return the bytes that have arrived, and wait if there are none. They are empty at a clean end."""
        try:
            return await self._content.readany()
        except _FAILURES as error:
            raise _api_error(error) from None


@asynccontextmanager
async def connect(connection: Connection) -> AsyncIterator[Client]:
    source = find_source(connection.kubeconfig, connection.context)
    session = Session(source, await source.load())
    try:
        client = Client(session, TokenBucket(connection.qps, connection.burst))
        await _probe(client, source.name)
        yield client
    finally:
        with anyio.CancelScope(shield=True):
            await session.close()


async def _probe(client: Client, source: str) -> None:
    server = f"the API server at {client.host}"
    backoff = RetryDelay()
    while True:
        try:
            await client.read_version()
        except ApiError as error:
            if error.status == 401 and client.host.startswith("http://"):
                raise ConnectError(
                    f"{server} asks for credentials, which are sent only over https; check {source}"
                ) from None
            if error.status == 401:
                raise ConnectError(f"{server} rejects the credentials of {source} (HTTP 401)") from None
            if error.reason == "Forbidden":
                return  # We are authenticated. A later request will name any missing permission.
            if error.reason == "TLS":
                raise ConnectError(f"TLS with {server} failed: {error}; check {source}") from None
            if not (error.status and error.transient) or backoff.failures >= _PROBE_RETRIES:
                raise ConnectError(f"cannot reach {server}, named by {source}: {error}") from None
            await backoff.wait(error)
        else:
            return


def decode(body: bytes | bytearray) -> Raw:
    try:
        value = json.loads(body)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ApiError(0, "BadReply", "the reply is not a JSON object", maybe_applied=True)
    return value


@contextmanager
def decoding() -> Iterator[None]:
    """Turns the failure to read a reply in protobuf into an ApiError."""
    try:
        yield
    except DecodeError as error:
        raise ApiError(0, "BadReply", f"the reply is not valid protobuf: {error}") from None


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Keep aiohttp from repeating a PUT or DELETE whose connection drops, by changing the error's type."""
    with _as_api_errors():
        return await send(request)


@contextmanager
def _as_api_errors() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        raise _api_error(error) from None


def _api_error(error: Exception) -> ApiError:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason, message = "TLS", f"{error.certificate_error}, at {error.host}:{error.port}"
    elif isinstance(error, aiohttp.ClientSSLError):
        reason, message = "TLS", str(error.os_error)
    elif isinstance(error, TimeoutError):
        reason, message = "Timeout", "no reply in time"
    elif isinstance(error, aiohttp.ClientConnectorError):
        reason, message = "Network", str(error.os_error) or "the connection was closed"
    elif isinstance(error, aiohttp.ClientResponseError):
        reason, message = "Network", error.message  # The full text may show a proxy's password.
    else:
        reason, message = "Network", f"{type(error).__name__}: {error}"
    return ApiError(0, reason, message, maybe_applied=not isinstance(error, _NEVER_SENT))
