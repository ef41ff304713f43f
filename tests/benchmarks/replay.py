"""A loopback server that plays an API server, for a cluster that no real one on a small machine can hold.

The cluster is many copies of one small world. Each object is encoded once, with a blank in its names
for the copy's number.
"""

import asyncio
import itertools
import re
import threading
import time
from collections import defaultdict

import orjson
from aiohttp import web

from reconciler.sandbox import free_port, objects
from reconciler.wire.kinds import KINDS
from reconciler.wire.protobuf.framing import MAGIC, MEDIA_TYPE
from tests.benchmarks.world import World
from tests.support.protobuf import WATCH_TYPE, encoded, field, field_head, frame

BLANK = b"@@@@"
_NAMES = re.compile(rb"\b(node|team|app|job)-(?=\d)")
_UIDS = re.compile(rb"\b[0-9a-f]{4}(?=[0-9a-f]{4}-[0-9a-f]{4}-)")
_PLACE = re.compile(r"\b(node|team)-(\d{4})-(\d+)")
_BY_PATH = {kind.path: kind for kind in KINDS.values() if kind.has_protobuf}
_CHUNK = 100


def _with_blanks(obj):
    return orjson.loads(_UIDS.sub(BLANK, _NAMES.sub(rb"\1-" + BLANK + b"-", orjson.dumps(obj))))


def _in_copy(data, copy):
    return data.replace(BLANK, b"%04d" % copy)


class Replay:
    """Runs in a thread of its own. It accepts every write, and forgets it."""

    def __init__(self, size, copies):
        self.evictions = []  # When each was asked for.
        self._world, self._copies = World(size), copies
        self._items = defaultdict(list)
        self._pods = defaultdict(list)  # By the name of their node, and by that of their namespace.
        for obj in map(_with_blanks, self._world.everything()):
            self._items[obj["kind"]].append(item := field(2, encoded(obj)))
            if obj["kind"] == "Pod":
                self._pods[obj["spec"]["nodeName"]].append(item)
                self._pods[obj["metadata"]["namespace"]].append(item)
        self._version, self._nodes, self._events = 1, {}, asyncio.Queue()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="replay", daemon=True).start()
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._call(self._start(port))

    def taint(self, copy, number):
        node = orjson.loads(_in_copy(orjson.dumps(_with_blanks(self._world.node(number))), copy))
        self._version += 1
        node["metadata"]["resourceVersion"] = str(self._version)
        node["spec"]["taints"] = [objects.taint("bench/drain")]
        self._nodes[node["metadata"]["name"]] = node
        self._call(self._events.put(frame("MODIFIED", encoded(node))))

    def close(self):
        self._call(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(600)

    async def _start(self, port):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port).start()

    async def _handle(self, request):
        last = request.path.rpartition("/")[2]
        kind = _BY_PATH.get(re.sub(r"/namespaces/[^/]+(?=/)", "", request.path))
        if request.method != "GET":
            self.evictions += [time.monotonic()] * (last == "eviction")
            return web.json_response(await request.json(), status=201)
        if last == "version" or last in self._nodes:
            return web.json_response(self._nodes.get(last, {}))
        if last == "pods" and (
            place := _PLACE.search(f"{request.path} {request.query.get('fieldSelector')}")
        ):
            return self._pods_in(*place.groups())
        if not kind:
            return web.json_response({"kind": "Status", "reason": "NotFound", "code": 404}, status=404)
        if request.query.get("fieldSelector") == "metadata.name=kube-system":  # It looks for a pause.
            return web.json_response({"items": []})
        if request.query.get("limit") == "1":
            more = len(self._items[kind.name]) * self._copies - 1
            return web.json_response({"metadata": {"resourceVersion": "1", "remainingItemCount": more}})
        return await (self._watch if "watch" in request.query else self._list)(request, kind.name)

    def _pods_in(self, prefix, copy, number):
        """The pods of one node or one namespace."""
        items = b"".join(self._pods[f"{prefix}-{BLANK.decode()}-{number}"])
        body = field(1, field(2, b"%d" % self._version)) + _in_copy(items, int(copy))
        return web.Response(body=MAGIC + field(2, body), content_type=MEDIA_TYPE)

    async def _list(self, request, kind):
        """Like a watch cache, it gives a list at a version in one reply."""
        items, start = self._items[kind], int(request.query.get("continue", 0))
        is_narrow = "fieldSelector" in request.query or request.path not in _BY_PATH
        total = 0 if is_narrow else len(items) * self._copies
        end = total if "resourceVersion" in request.query else min(total, start + int(request.query["limit"]))
        metadata = field(1, field(2, b"1") + (field(3, b"%d" % end) if end < total else b""))
        size = len(metadata) + sum(len(items[place % len(items)]) for place in range(start, end))
        reply = web.StreamResponse(headers={"Content-Type": MEDIA_TYPE})
        await reply.prepare(request)
        await reply.write(MAGIC + field_head(2, size) + metadata)
        places = (divmod(place, len(items)) for place in range(start, end))
        while chunk := [_in_copy(items[index], copy) for copy, index in itertools.islice(places, _CHUNK)]:
            await reply.write(b"".join(chunk))
        return reply

    async def _watch(self, request, kind):
        reply = web.StreamResponse(headers={"Content-Type": WATCH_TYPE})
        await reply.prepare(request)
        events = self._events if kind == "Node" else asyncio.Queue()
        try:
            async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                while True:
                    await reply.write(await events.get())
        except TimeoutError:
            return reply
