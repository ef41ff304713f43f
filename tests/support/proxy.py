"""A proxy in front of the sandbox's API server that records requests and injects faults.

    with Proxy(sandbox) as proxy:
        controller(policy, kubeconfig=proxy.kubeconfig)
        fault = proxy.fail(503, times=3, resource="eviction")

Faults choose requests by the fields of `Request`: `method`, `path`, `resource` (the plural, or the
subresource if there is one), `watch`, `continued`, `cached` and `selects`. `times=None` lasts until
`fault.lift()`.
"""

import asyncio
import json
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from reconciler.sandbox import free_port
from reconciler.wire.protobuf.framing import MEDIA_TYPE
from tests.support.protobuf import event_bytes, whole_events
from tests.support.wait import wait_until

FORWARDED = ("authorization", "accept", "content-type", "user-agent", "impersonate-user", "impersonate-group")


def status(code, message="injected fault", reason=""):
    return {"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message}


@dataclass
class Request:
    method: str
    path: str
    query: dict
    authorization: str | None
    body: object
    at: float  # time.monotonic()
    status: int | None = None

    @property
    def resource(self):
        parts = self.path.strip("/").split("/")
        parts = parts[2:] if parts[0] == "api" else parts[3:]
        if len(parts) > 2 and parts[0] == "namespaces":
            parts = parts[2:]
        return parts[2] if len(parts) > 2 else "".join(parts[:1])

    @property
    def watch(self):
        return self.query.get("watch") in ("true", "1")

    @property
    def continued(self):
        return bool(self.query.get("continue"))

    @property
    def selects(self):
        """Whether it asks for less than the whole kind."""
        return "fieldSelector" in self.query or "/namespaces/" in self.path

    @property
    def cached(self):
        """For a list that the watch cache is to serve: "whole", "part", or "probe" if it selects nothing."""
        if "resourceVersionMatch" not in self.query:
            return False
        if self.query.get("fieldSelector") == "metadata.name=-":
            return "probe"
        return "part" if self.selects else "whole"

    def matches(self, fields):
        return all(value is None or getattr(self, name) == value for name, value in fields.items())


class Fault:
    def __init__(self, loop, act, times, fields):
        self.hits = 0
        self.act = act
        self.lifted = asyncio.Event()
        self._loop, self._times, self._fields = loop, times, fields

    def take(self, request):
        taken = not self.lifted.is_set() and self.hits != self._times and request.matches(self._fields)
        self.hits += taken
        return taken

    def wait(self, hits=1):
        wait_until(lambda: self.hits >= hits, f"{hits} requests with {self._fields}")

    def lift(self):
        async def lift():
            self.lifted.set()

        asyncio.run_coroutine_threadsafe(lift(), self._loop).result()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.lift()


class Proxy:
    """`token` replaces the administrator's in `kubeconfig`. Set `page_size` to shorten lists' pages.

    With `json_only`, it plays a server that has no protobuf.
    """

    def __init__(self, sandbox, token=None):
        self.requests = []
        self.page_size, self.json_only = None, False
        self._sandbox = sandbox
        self._port = free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        self.kubeconfig = sandbox.write_kubeconfig(f"proxy-{self._port}", token=token, url=self.url)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(*sandbox.authority.issue(f"proxy-{self._port}"))
        self._faults = []
        self._stream_faults = []
        self._watches = {}  # each open watch's queue of events and orders, to its request
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)

    def __enter__(self):
        self._thread.start()
        self.up()
        return self

    def __exit__(self, *_):
        self.down()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def seen(self, **fields):
        return [request for request in list(self.requests) if request.matches(fields)]

    def down(self):
        """Drop every connection and refuse new ones, as a crashed server would."""
        self._call(self._stop())

    def up(self):
        self._call(self._start())

    # Faults of requests

    def fail(self, code, *, times=1, message="injected fault", reason="", **fields):
        """Answer with a Status, and forward nothing."""

        async def act(*_):
            return web.json_response(status(code, message, reason), status=code)

        return self._add(self._faults, act, times, fields)

    def throttle(self, retry_after=1, *, times=1, **fields):
        """Answer as priority and fairness does: 429, in plain text."""

        async def act(*_):
            return web.Response(
                status=429, text="Too many requests", headers={"Retry-After": str(retry_after)}
            )

        return self._add(self._faults, act, times, fields)

    def expire_list(self, resource, *, times=1):
        """Answer 410 to a list's later page. A small cluster needs `page_size` to have one."""
        return self.fail(410, reason="Expired", times=times, resource=resource, continued=True)

    def lose_reply(self, *, times=1, code=None, **fields):
        """Let the request take effect, then drop the connection. With `code`, answer with that instead."""

        async def act(fault, request, incoming):
            request.status = (await self._forward(request, incoming)).status
            return web.json_response(status(code), status=code) if code else _drop(incoming)

        return self._add(self._faults, act, times, fields)

    def hold(self, *, times=None, **fields):
        """Keep requests from the server until the fault is lifted. One whose sender gave up is dropped."""

        async def act(fault, request, incoming):
            await fault.lifted.wait()
            return await self._forward(request, incoming)

        return self._add(self._faults, act, times, fields)

    def serve(self, path, reply, code=200):
        """Answer a path ourselves, with a JSON value or a function from the Request to one."""

        async def act(fault, request, incoming):
            return web.json_response(reply(request) if callable(reply) else reply, status=code)

        return self._add(self._faults, act, None, {"path": path})

    def serve_bytes(self, path, body, content_type):
        async def act(*_):
            return web.Response(body=body, content_type=content_type)

        return self._add(self._faults, act, None, {"path": path})

    def freeze_cache(self, path):
        """From now on, a list of any version gets the present objects, and a newer cached one no answer."""

        async def read():
            headers = {"Authorization": f"Bearer {self._sandbox.token}", "Accept": MEDIA_TYPE}
            async with self._upstream.get(self._sandbox.url + path, headers=headers) as reply:
                return await reply.read()

        async def act(fault, request, incoming):
            if request.cached == "whole" and request.query["resourceVersion"] == "0":
                return web.Response(body=old, content_type=MEDIA_TYPE)
            if request.cached:
                await fault.lifted.wait()
            return await self._forward(request, incoming)

        old = self._call(read())
        return self._add(self._faults, act, None, {"resource": path.rpartition("/")[2], "watch": False})

    # Faults of watches. A resource of None means all; those that strike open watches wait for one.

    def expire_watch(self, resource=None):
        """End open watches with an ERROR event of code 410."""
        self._order(resource, "expire", "end")

    def end_watch(self, resource=None):
        """End open watches cleanly, as the server does to a slow reader."""
        self._order(resource, "end")

    def half_open(self, resource=None):
        """Open watches say nothing ever again, and are never closed. New ones work."""
        self._order(resource, "hang")

    def is_watching(self, resource):
        """Whether a watch is open, so that a fault which strikes open watches would not wait."""

        async def look():
            return any(seen.resource == resource for seen in self._watches.values())

        return self._call(look())

    def send(self, resource, data):
        """Put these bytes between the events of open watches."""
        self._order(resource, data)

    def cut_mid_line(self, resource=None, *, times=1):
        """Send half of the next event, then drop the connection."""
        return self._add(self._stream_faults, "cut", times, {"resource": resource})

    def pause_watch(self, resource=None):
        """Keep back events, on open watches and new ones, until the fault is lifted."""
        return self._add(self._stream_faults, "pause", None, {"resource": resource})

    def _add(self, faults, act, times, fields):
        fault = Fault(self._loop, act, times, fields)
        faults.insert(0, fault)  # the newest wins
        return fault

    def _order(self, resource, *orders):
        async def give():
            queues = [queue for queue, seen in self._watches.items() if resource in (None, seen.resource)]
            for queue in queues:
                for order in orders:
                    queue.put_nowait(order)
            return queues

        wait_until(lambda: self._call(give()), f"an open watch of {resource or 'anything'}")

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        self._upstream = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=ssl.create_default_context(cafile=self._sandbox.ca_file), limit=0
            ),
            timeout=aiohttp.ClientTimeout(),
        )
        self._server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._listener = await self._loop.create_server(self._server, "127.0.0.1", self._port, ssl=self._tls)

    async def _stop(self):
        self._listener.close()
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.abort()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._upstream.close()

    async def _handle(self, incoming):
        body = await incoming.content.read()
        request = Request(
            incoming.method,
            incoming.path,
            dict(incoming.query),
            incoming.headers.get("Authorization"),
            json.loads(body) if body and "json" in incoming.content_type else body or None,
            time.monotonic(),
        )
        self.requests.append(request)
        fault = next((fault for fault in list(self._faults) if fault.take(request)), None)
        try:
            response = await (
                fault.act(fault, request, incoming) if fault else self._forward(request, incoming)
            )
        except (aiohttp.ClientError, ConnectionError):
            return _drop(incoming)
        request.status = request.status or response.status
        return response

    async def _forward(self, request, incoming):
        query = request.query
        if self.page_size and int(query.get("limit", 0)) > self.page_size:
            query = query | {"limit": self.page_size}
        headers = [(name, value) for name, value in incoming.headers.items() if name.lower() in FORWARDED]
        if self.json_only:
            headers = [(name, "application/json" if name == "Accept" else value) for name, value in headers]
        data = request.body if isinstance(request.body, bytes | None) else json.dumps(request.body)
        async with self._upstream.request(
            request.method, self._sandbox.url + request.path, params=query, headers=headers, data=data
        ) as reply:
            kept = {
                name: reply.headers[name] for name in ("Content-Type", "Retry-After") if name in reply.headers
            }
            if not request.watch or reply.status != 200:
                return web.Response(status=reply.status, headers=kept, body=await reply.read())
            request.status = 200
            response = web.StreamResponse(headers=kept)
            queue = asyncio.Queue()
            self._watches[queue] = request
            reader = asyncio.create_task(_read_events(reply, queue))
            try:
                await response.prepare(incoming)
                await self._relay(request, response, queue)
            finally:
                self._watches.pop(queue, None)
                reader.cancel()
            return response

    async def _relay(self, request, response, queue):
        while (item := await queue.get()) != "end":
            if item == "hang":
                del self._watches[queue]
                await asyncio.Event().wait()
            if item == "expire":
                item = event_bytes(
                    "ERROR", status(410, "too old resource version", "Expired"), response.content_type
                )
            if item == "drop":
                raise ConnectionResetError
            fault = next((fault for fault in list(self._stream_faults) if fault.take(request)), None)
            if fault and fault.act == "cut":
                await response.write(item[: len(item) // 2])
                raise ConnectionResetError
            if fault:
                await fault.lifted.wait()
            await response.write(item)


async def _read_events(reply, queue):
    rest = b""
    with suppress(aiohttp.ClientError):
        async for chunk in reply.content.iter_any():
            events, rest = whole_events(rest + chunk, reply.content_type)
            for event in events:
                queue.put_nowait(event)
        return queue.put_nowait("end")
    queue.put_nowait("drop")


def _drop(incoming):
    if incoming.transport:
        incoming.transport.close()
    return web.Response(status=502)
