"""Reads a namespace's or a node's pods into the store, while the pods' watch is not current."""

import math
import time
from collections.abc import Callable
from weakref import WeakValueDictionary

import anyio
import structlog

from reconciler.cluster.changes import Change, Field, NodeChange
from reconciler.cluster.store import Store
from reconciler.controller.wakeup import Wakeup
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.listing import Part, cache_has_reached, list_cache_into, list_into, present_version
from reconciler.kube.ordering import DirectRead, PodOrder, number
from reconciler.wire.kinds import PODS

log = structlog.get_logger()

# Few reads run at a time, so that the first ends early. For a node's pods, etcd goes through all pods.
NAMESPACES_AT_A_TIME, NODES_AT_A_TIME = 4, 2
# A namespace is read again for an eviction that has waited this long since its last read ended.
NAMESPACE_FRESH_FOR = 1.0
NAMESPACE_CACHE_SECONDS, NODE_CACHE_SECONDS = 0.1, 1.0  # We wait less for the cache where etcd is quick too.
READ_SECONDS = 30.0
_TRIES = 3


class FreshPods:
    """The direct reads of pods. Those who ask at about the same time share them.

    All times are those of `time.monotonic`.
    """

    def __init__(self, client: Client, store: Store, order: PodOrder) -> None:
        self._client, self._store, self._order = client, store, order
        self._namespace_slots = anyio.Semaphore(NAMESPACES_AT_A_TIME)
        self._node_slots = anyio.Semaphore(NODES_AT_A_TIME)
        self._locks: WeakValueDictionary[Part, anyio.Lock] = WeakValueDictionary()
        # For each part, this has the time as of which the store shows it, and when that read ended.
        self._read: dict[Part, tuple[float, float]] = {}
        self._version_lock = anyio.Lock()
        self._version, self._version_asked_at = 0, -math.inf
        self._cache_reached = 0  # The watch cache has shown this version.
        self._changed_nodes: dict[str, float] = {}
        self._wakeup = Wakeup()

    def observe(self, is_enforced_on: Callable[[NodeChange], bool], change: Change) -> None:
        if not self._store.pods_are_behind:
            self._read.clear()
            self._changed_nodes.clear()
        elif isinstance(change, NodeChange) and Field.NODE_TAINTS in change.fields and is_enforced_on(change):
            self._changed_nodes[change.latest.name] = time.monotonic()
            self._wakeup.set()

    async def run(self, in_charge: Callable[[], bool]) -> None:
        """Read the pods of each node whose taints change, to find those that we have not seen."""
        while True:
            while not self._changed_nodes:
                await self._wakeup.wait()
            node = next(iter(self._changed_nodes))
            since = self._changed_nodes.pop(node)
            if in_charge() and (problem := await self.read(Part(node=node), since)):
                log.warning("Cannot read a node's pods", node=node, error=problem)

    async def read(self, part: Part, since: float) -> str | None:
        """Have the store show these pods as they were at `since`, or later. Returns what failed."""
        async with self._locks.setdefault(part, anyio.Lock()):
            as_of, ended = self._read.get(part, (-math.inf, math.inf))
            if part.namespace and time.monotonic() > ended + NAMESPACE_FRESH_FOR:
                since = max(since, ended)
            if as_of >= since:
                return None
            async with self._namespace_slots if part.namespace else self._node_slots:
                try:
                    with anyio.fail_after(READ_SECONDS):
                        await self._read_part(part, since)
                except TimeoutError:
                    return "no reply in time"
                except ApiError as error:
                    return str(error)
        return None

    async def _read_part(self, part: Part, since: float) -> None:
        for _ in range(_TRIES):
            if not self._store.pods_are_behind:
                return
            if part.namespace:
                since = max(since, time.monotonic() - NAMESPACE_FRESH_FOR)
            version, as_of = await self._version_since(since)
            if not (await self._list(part, max(version, self._order.position))).is_overtaken:
                self._read[part] = as_of, time.monotonic()
                return
        if self._store.pods_are_behind:
            raise ApiError(0, "Outdated", "each reply was older than what the watch had brought")

    async def _version_since(self, since: float) -> tuple[int, float]:
        """A version that was the present one at `since` or later, and when it was asked for.

        Sharing it lets a quiet watch cache serve every read after the first eviction, which is newer.
        """
        async with self._version_lock:
            if self._version_asked_at < since:
                asked_at = time.monotonic()
                if not (version := number(await present_version(self._client, PODS))):
                    raise ApiError(0, "BadReply", "the server's resourceVersion is not a number")
                self._version, self._version_asked_at = version, asked_at
            return self._version, self._version_asked_at

    async def _list(self, part: Part, at_least: int) -> DirectRead:
        """List the part from the watch cache if that soon reaches the version, and else from etcd."""
        client, read, version = self._client, DirectRead(self._order, part), str(at_least)
        patience = NAMESPACE_CACHE_SECONDS if part.namespace else NODE_CACHE_SECONDS
        if at_least <= self._cache_reached or await cache_has_reached(client, PODS, version, patience):
            self._cache_reached = max(self._cache_reached, at_least)
            if await list_cache_into(client, PODS, read, version, read.list_is_at, part):
                return read
        self._cache_reached = 0
        await list_into(client, PODS, read, on_version=read.list_is_at, part=part)
        return read
