"""A blocking API client on top of kubernetes-asyncio. Import it late, since that is slow to load."""

from __future__ import annotations

import builtins
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import aiohttp
from anyio.from_thread import start_blocking_portal
from kubernetes_asyncio.client import ApiClient, ApiException, Configuration

from reconciler.kube.errors import error_from_reply
from reconciler.sandbox.objects import Object, items_of, path_of
from reconciler.wire import json

T = TypeVar("T")

_JSON = "application/json"
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}


class Client:
    """A client that takes paths and plain dicts, and that threads may share.

    The keyword arguments of its verbs become the query. They raise ApiError or ConnectionError.
    """

    def __init__(self, url: str, ca_file: Path, token: str) -> None:
        self._url, self._token = url, token
        configuration: Any = Configuration(url, ssl_ca_cert=str(ca_file))
        configuration.trust_env = False  # No proxy stands before a server on loopback.
        configuration.connection_pool_maxsize = 0  # Each watch keeps a connection, so there is no limit.
        self._stack = ExitStack()
        self._portal = self._stack.enter_context(start_blocking_portal())
        self._api: Any = self._portal.call(ApiClient, configuration)
        # A watch that nobody has stopped can outlast the connections, and the portal would wait for it.
        self._stack.callback(self._portal.call, self._portal.stop, True)
        self._stack.callback(self._portal.call, self._api.close)

    def close(self) -> None:
        self._stack.close()

    def get(self, path: str, **query: object) -> Object:
        return dict(json.loads(self.request("GET", path, **query)))

    def list(self, path: str, **query: object) -> builtins.list[Object]:
        return items_of(self.get(path, **query))

    def create(self, path: str, body: Object, **query: object) -> Object:
        return dict(json.loads(self.request("POST", path, body, **query)))

    def add(self, obj: Object) -> Object:
        """Create an object where its kind and namespace say it belongs."""
        return self.create(path_of(obj, collection=True), obj)

    def replace(self, path: str, body: Object, **query: object) -> Object:
        return dict(json.loads(self.request("PUT", path, body, **query)))

    def patch(self, path: str, body: object, kind: str = "merge", **query: object) -> Object:
        """`kind` is merge, strategic or apply."""
        return dict(json.loads(self.request("PATCH", path, body, _PATCH_TYPES[kind], **query)))

    def delete(self, path: str, body: Object | None = None, **query: object) -> Object:
        return dict(json.loads(self.request("DELETE", path, body, **query)))

    def request(
        self, method: str, path: str, body: object = None, content_type: str = _JSON, /, **query: object
    ) -> bytes:
        return bytes(self._send(method, path, query, body, content_type, _request_timeout=60).data)

    def watch(self, path: str, resource_version: str, **query: object) -> Watch:
        """Start a watch of the changes after `resource_version`."""
        query |= {"watch": "true", "resourceVersion": resource_version}
        response = self._send("GET", path, query, None, _JSON, _preload_content=False)
        if not response.ok:
            raise error_from_reply(response.status, {}, self._call(response.read))
        lines: SimpleQueue[bytes] = SimpleQueue()

        async def read_lines() -> None:
            """Read ahead of the caller, since a call into the portal for each event would delay it."""
            with suppress(aiohttp.ClientError, TimeoutError):
                while (line := await response.content.readline()).endswith(b"\n"):
                    lines.put(line)

        self._portal.start_task_soon(read_lines).add_done_callback(lambda _: lines.put(b""))
        # The library's own decoder fails on deeply nested managed fields. An error ends the watch.
        events = takewhile(lambda event: event["type"] != "ERROR", map(json.loads, iter(lines.get, b"")))
        return Watch(
            ((each["type"], each["object"]) for each in events), lambda: self._portal.call(response.close)
        )

    def _send(
        self, method: str, path: str, query: Object, body: object, content_type: str, **options: Any
    ) -> Any:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        return self._call(
            partial(self._api.request, method, self._url + path, query, headers, body=body, **options)
        )

    def _call(self, function: Callable[[], Awaitable[T]]) -> T:
        try:
            return self._portal.call(function)
        except ApiException as error:
            raise error_from_reply(error.status, {}, error.body or b"") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ConnectionError(f"{type(error).__name__}: {error}") from error


class Watch(NamedTuple):
    """A running watch. Its events end when it breaks, or when any thread calls `stop`."""

    events: Iterator[tuple[str, Object]]  # Each is the type of a change, and the object.
    stop: Callable[[], None]
