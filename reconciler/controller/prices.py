"""Polls the nodes' prices from Prometheus, for a policy that has `prices.query`."""

import anyio
import structlog
from anyio.abc import TaskGroup

from reconciler.cluster.store import Store
from reconciler.controller.wakeup import Wakeup
from reconciler.kube.client import Client
from reconciler.kube.prometheus import Prometheus
from reconciler.kube.usage import UsageError
from reconciler.policy import schema
from reconciler.policy.policy import Policy

log = structlog.get_logger()

POLL_SECONDS, RETRY_SECONDS = 300.0, 60.0
FIRST_WITHIN = 3.0  # A slow Prometheus delays a controller's start for this long at most.


class PricePoller:
    """The task that keeps `store.prices` current. With no query to follow, it sends no request."""

    def __init__(self, client: Client, store: Store) -> None:
        self._client, self._store = client, store
        self._query = ""
        self._provider: schema.Prometheus | None = None
        self._is_failing = False
        self._wakeup, self._has_tried = Wakeup(), anyio.Event()

    def follow(self, policy: Policy) -> None:
        """Ask this policy's query from here on."""
        query = policy.settings.prices.query
        if (query, policy.prometheus) != (self._query, self._provider):
            if query != self._query:
                self._store.prices.put(self._query, None)
            self._query, self._provider, self._is_failing = query, policy.prometheus, False
            self._wakeup.set()

    async def start(self, tasks: TaskGroup) -> None:
        """Start to poll, and return once the first reply has come or is late."""
        tasks.start_soon(self._run)
        if self._query:
            with anyio.move_on_after(FIRST_WITHIN):
                await self._has_tried.wait()

    async def _run(self) -> None:
        while True:
            seconds = RETRY_SECONDS if self._is_failing else POLL_SECONDS
            await self._wakeup.wait(seconds if self._query else None)
            await self.poll()
            self._has_tried.set()

    async def poll(self) -> None:
        """Read the prices. A failure keeps the old ones."""
        if not ((query := self._query) and (provider := self._provider)):
            return
        try:
            async with Prometheus(self._client, provider.url, provider.secret) as prometheus:
                found = await prometheus.prices(query)
            if found.keys().isdisjoint(self._store.nodes):
                raise UsageError("no sample has a price, and a node of this cluster in its label `node`")
        except UsageError as error:
            if not self._is_failing:
                log.warning("Cannot read prices", query=query, error=str(error))
            self._is_failing = True
            return
        if query == self._query:
            # A node that one reply lacks keeps its price, as an exporter that restarts leaves gaps.
            known = {**self._store.prices.get(query, {}), **found}
            self._store.prices.put(query, {name: known[name] for name in self._store.nodes if name in known})
            self._is_failing = False
