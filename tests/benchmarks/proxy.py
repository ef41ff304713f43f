"""A loopback proxy in front of the API server, which can tell its client things that never happened.

On a small machine the API server cannot write thousands of changes a second, nor change a whole
cluster in a moment. The proxy splices such events into the client's watches instead.
"""

import asyncio
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
import orjson
from aiohttp import web
from yarl import URL

from reconciler.sandbox import free_port
from tests.support.protobuf import WATCH_TYPE, event_bytes, field, frame, whole_events

_HOP_HEADERS = {"host", "connection", "content-length", "transfer-encoding"}
_NARROWING = "fieldSelector", "labelSelector", "sendInitialEvents"
_STATUS = {"kind": "Status", "apiVersion": "v1", "metadata": {}}
_ACCEPTED = _STATUS | {"status": "Success", "code": 201}
_EXPIRED = _STATUS | {
    "status": "Failure",
    "reason": "Expired",
    "code": 410,
    "message": "too old resource version",
}


@dataclass
class _Watch:
    source: aiohttp.ClientResponse
    sink: web.StreamResponse


class Proxy:
    """Runs in a thread of its own; its methods are for other threads."""

    def __init__(self, sandbox):
        self.evictions = 0
        # When set, called with (namespace, name, uid) for each eviction. If it returns a pod,
        # that pod is reported as deleted and the API server hears nothing.
        self.absorb = None
        self.nodes = {}  # Injected nodes, which a read must show as the watch did.
        self.version = "1"
        # Since the watches last expired: the size of the lists of all pods, and when each watch came back.
        self.pod_list_bytes = 0
        self.resumed_at = {}
        self._sandbox = sandbox
        self._watches = {}
        self._watch_type = WATCH_TYPE
        self._expired = set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True).start()
        port = free_port()
        self._call(self._start(port))
        self.kubeconfig = sandbox.write_kubeconfig("proxied", url=f"https://127.0.0.1:{port}")

    def watching(self, *resources):
        return all(resource in self._watches for resource in resources)

    def inject(self, resource, events):
        """Add (type, object) events to the client's watch. Waits while the client is not reading."""
        for change, node in events if resource == "nodes" else ():
            self.nodes[node["metadata"]["name"]] = node
            if change == "DELETED":
                del self.nodes[node["metadata"]["name"]]
        self._call(self._write(resource, self._encode(events)))

    def inject_pods(self, events):
        """Like `inject`, with each pod in protobuf already. Of two values for a field, the last counts."""
        version = field(1, field(6, self.version.encode()))
        self._call(self._write("pods", b"".join(frame(change, data + version) for change, data in events)))

    def expire(self):
        """Cut every watch, and answer its resumption with 410, which forces a relist.

        Returns the resources. It does nothing while the watch of pods or of nodes is being renewed.
        """

        async def cut():
            if not self.watching("pods", "nodes"):
                return []
            self.pod_list_bytes, self.resumed_at = 0, {}
            watches, self._watches = self._watches, {}
            self._expired = set(watches)
            for watch in watches.values():
                watch.source.close()
            return list(watches)

        return self._call(cut())

    def close(self):
        self._call(self._session.close())
        self._call(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(600)

    def _encode(self, events):
        lines = []
        for change, obj in events:
            # The client may resume from this version, so it has to be a real and recent one.
            obj["metadata"]["resourceVersion"] = self.version
            lines.append(event_bytes(change, obj, self._watch_type))
        return b"".join(lines)

    async def _write(self, resource, data):
        while resource not in self._watches:
            await asyncio.sleep(0.01)
        await self._watches[resource].sink.write(data)

    async def _start(self, port):
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=ssl.create_default_context(cafile=self._sandbox.ca_file), limit=0
            ),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding"],
        )
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*self._sandbox.authority.issue("proxy"))
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, ssl_context=tls).start()

    async def _handle(self, request):
        *_, resource = parts = request.path.split("/")
        body = await request.read()
        if parts[-2] == "nodes" and resource in self.nodes:
            return web.json_response(self.nodes[resource])
        if resource == "eviction" and "dryRun" in request.query:
            if self.absorb:  # The API server may not know the pod, and a dry run must not remove it.
                return web.json_response(_ACCEPTED, status=201)
        elif resource == "eviction":
            self.evictions += 1
            uid = orjson.loads(body)["deleteOptions"]["preconditions"]["uid"] if self.absorb else None
            if uid and (pod := self.absorb(parts[-4], parts[-2], uid)):
                await self._write("pods", self._encode([("DELETED", pod)]))
                return web.json_response(_ACCEPTED, status=201)
        # A streaming list fails on the sandbox's etcd, and must not pass for a synced client.
        is_whole = "namespaces" not in parts[:-1] and not any(map(request.query.get, _NARROWING))
        is_watch = is_whole and request.query.get("watch", "").lower() in ("true", "1")
        if is_watch and resource in self._expired:
            self._expired.remove(resource)
            event = orjson.dumps({"type": "ERROR", "object": _EXPIRED}, option=orjson.OPT_APPEND_NEWLINE)
            return web.Response(body=event, content_type="application/json")
        url = URL(self._sandbox.url + request.raw_path, encoded=True)
        async with self._session.request(
            request.method, url, headers=_passed_on(request.headers), data=body or None
        ) as source:
            sink = web.StreamResponse(status=source.status, headers=_passed_on(source.headers))
            with suppress(aiohttp.ClientError, ConnectionError):
                await sink.prepare(request)
                if is_watch and source.status == 200:
                    await self._relay_watch(resource, _Watch(source, sink))
                else:
                    async for chunk in source.content.iter_any():
                        await sink.write(chunk)
                        self.pod_list_bytes += len(chunk) if is_whole and resource == "pods" else 0
            return sink

    async def _relay_watch(self, resource, watch):
        self._watches[resource] = watch
        self.resumed_at.setdefault(resource, time.monotonic())
        if resource == "pods":
            self._watch_type = watch.source.content_type
        try:
            rest = b""
            async for chunk in watch.source.content.iter_any():
                # Only whole events go out, so that injected ones fall between them.
                events, rest = whole_events(rest + chunk, watch.source.content_type)
                if events:
                    await watch.sink.write(b"".join(events))
        finally:
            if self._watches.get(resource) is watch:
                del self._watches[resource]


def _passed_on(headers):
    return {name: value for name, value in headers.items() if name.lower() not in _HOP_HEADERS}
