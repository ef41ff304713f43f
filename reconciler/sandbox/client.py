"""A small synchronous API client: paths and plain dicts. Safe to share between threads."""

from __future__ import annotations

import builtins
import selectors
import socket
import ssl
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode, urlsplit

import orjson

from reconciler.wire import json

Object = dict[str, Any]
CONNECTION_ERRORS = (OSError, HTTPException)

_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
    "apply": "application/apply-patch+yaml",
}


class ApiError(Exception):
    """A reply with a status of 400 or more."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


def path_of(obj: Object, *, collection: bool = False) -> str:
    """An object's path. It is taken to be namespaced if its metadata names a namespace."""
    version, kind, metadata = obj["apiVersion"], obj["kind"].lower(), obj["metadata"]
    plural = kind[:-1] + "ies" if kind.endswith("y") else kind + ("es" if kind.endswith("s") else "s")
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    scope = f"/namespaces/{metadata['namespace']}" if metadata.get("namespace") else ""
    return f"{root}{scope}/{plural}" + ("" if collection else f"/{metadata['name']}")


class Client:
    """A synchronous API client. Keyword arguments of its verbs become the query."""

    def __init__(self, url: str, ca_file: Path, token: str) -> None:
        self._address = urlsplit(url).netloc
        self._tls = ssl.create_default_context(cafile=ca_file)
        self._headers = {"Authorization": f"Bearer {token}"}
        self._idle: deque[HTTPSConnection] = deque()

    def get(self, path: str, **query: object) -> Object:
        return self._json("GET", path, None, query)

    def list(self, path: str, **query: object) -> builtins.list[Object]:
        return _items(self.get(path, **query))

    def create(self, path: str, body: Object, **query: object) -> Object:
        return self._json("POST", path, body, query)

    def add(self, obj: Object) -> Object:
        """Create an object where its kind and namespace say it belongs."""
        return self.create(path_of(obj, collection=True), obj)

    def replace(self, path: str, body: Object, **query: object) -> Object:
        return self._json("PUT", path, body, query)

    def patch(self, path: str, body: object, kind: str = "merge", **query: object) -> Object:
        """`kind` is merge, strategic, json or apply."""
        return self._json("PATCH", path, body, query, _PATCH_TYPES[kind])

    def delete(self, path: str, body: Object | None = None, **query: object) -> Object:
        return self._json("DELETE", path, body, query)

    def watch(self, path: str, resource_version: str | None = None, **query: object) -> Watch:
        """Changes after `resource_version`, or after now."""
        version = resource_version or self.get(path, limit=1)["metadata"]["resourceVersion"]
        target = _target(path, {"watch": "true", "resourceVersion": version, **query})
        return Watch(HTTPSConnection(self._address, context=self._tls), target, self._headers)

    def request(
        self, method: str, target: str, body: object = None, content_type: str = "application/json"
    ) -> bytes:
        connection = self._connection()
        try:
            payload = None if body is None else orjson.dumps(body)
            connection.request(method, target, payload, {**self._headers, "Content-Type": content_type})
            response = connection.getresponse()
            data = response.read()
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)
        if response.status >= 400:
            raise _error(response.status, data)
        return data

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _json(
        self, method: str, path: str, body: object, query: Object, content_type: str = "application/json"
    ) -> Object:
        result: Object = json.loads(self.request(method, _target(path, query), body, content_type))
        return result

    def _connection(self) -> HTTPSConnection:
        try:
            connection = self._idle.pop()
        except IndexError:
            return HTTPSConnection(self._address, context=self._tls, timeout=60)
        if connection.sock is not None:
            # An idle connection is readable only if the server closed it. Closed, it reconnects on use.
            with selectors.PollSelector() as selector:
                selector.register(connection.sock, selectors.EVENT_READ)
                if selector.select(0):
                    connection.close()
        return connection


class Watch:
    """An iterator of (type, object) until the stream ends. Another thread may call `stop`."""

    def __init__(self, connection: HTTPSConnection, target: str, headers: dict[str, str]) -> None:
        self._connection = connection
        try:
            connection.request("GET", target, headers=headers)
            self._socket = connection.sock
            self._response = connection.getresponse()
            if self._response.status >= 400:
                raise _error(self._response.status, self._response.read())
        except BaseException:
            connection.close()
            raise

    def __iter__(self) -> Iterator[tuple[str, Object]]:
        with suppress(*CONNECTION_ERRORS):
            while (line := self._response.readline()).endswith(b"\n"):
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], event["object"]["message"])
                yield event["type"], event["object"]

    def stop(self) -> None:
        # SSLSocket's own shutdown drops the TLS state from under a blocked reader.
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()


class Follower:
    """A thread that calls `handle(type, object)` for what exists, and then for each change.

    After a broken watch it lists again: survivors come as ADDED, and deletions in the gap are missed.
    """

    def __init__(self, api: Client, path: str, handle: Callable[[str, Object], None], **query: Any) -> None:
        self._api, self._path, self._handle, self._query = api, path, handle, query
        self._stopped = threading.Event()
        self._watch = self._open()
        self._thread = threading.Thread(target=self._run, name=f"follow {path}", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        while self._thread.is_alive():
            self._watch.stop()
            self._thread.join(0.05)

    def _open(self) -> Watch:
        listing = self._api.get(self._path, **self._query)
        for item in _items(listing):
            self._handle("ADDED", item)
        return self._api.watch(self._path, listing["metadata"]["resourceVersion"], **self._query)

    def _run(self) -> None:
        while True:
            with self._watch as watch, suppress(ApiError):
                for change, obj in watch:
                    self._handle(change, obj)
            while watch is self._watch:
                if self._stopped.wait(0.1):
                    return
                with suppress(ApiError, *CONNECTION_ERRORS):
                    self._watch = self._open()


def _items(listing: Object) -> list[Object]:
    """A list's items, with the kind and version that the server leaves out."""
    kind = {"apiVersion": listing["apiVersion"], "kind": listing["kind"].removesuffix("List")}
    return [kind | item for item in listing["items"] or ()]


def _target(path: str, query: Object) -> str:
    return f"{path}?{urlencode(query)}" if query else path


def _error(status: int, body: bytes) -> ApiError:
    try:
        return ApiError(status, orjson.loads(body)["message"])
    except (ValueError, KeyError):
        return ApiError(status, body.decode(errors="replace"))
