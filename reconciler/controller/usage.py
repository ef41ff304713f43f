"""Polls real usage for the instances that ask for it."""

from collections.abc import Callable
from functools import partial

import anyio
import structlog

from reconciler.cluster.overlay import Overlay
from reconciler.cluster.store import Store
from reconciler.cluster.view import ClusterView
from reconciler.controller.usage_memory import UsageMemory
from reconciler.controller.wakeup import Wakeup
from reconciler.kube.client import Client
from reconciler.kube.prometheus import Prometheus
from reconciler.kube.usage import UsageError, node_usage, pod_usage
from reconciler.model.objects import Sample, Usage
from reconciler.model.quantities import Resources, read_resources, sum_resources
from reconciler.placement.search import Placement
from reconciler.policy import schema
from reconciler.policy.policy import Policy
from reconciler.strategies.guarded import GuardedStrategy
from reconciler.strategies.usage_sources import STALE_AFTER

log = structlog.get_logger()

POLL_SECONDS = 15.0
ONE_LIST_UP_TO = 5000  # With more pods, only the namespaces on overused nodes are listed.


class UsagePoller:
    """The task that keeps the store's usage samples fresh."""

    def __init__(self, client: Client, store: Store, now: Callable[[], float]) -> None:
        self._client, self._store, self._now = client, store, now
        self._placement = Placement(ClusterView(Overlay(store)))
        self._problems: dict[str, str] = {}
        self._errors: set[str] = set()  # These are the strategies' exceptions that we have logged.
        self._warnings: dict[str, list[str]] = {}  # For each query, these come from its latest reply.
        self.memory = UsageMemory()
        self.unmeasured: set[str] = set()
        self.wakeup = Wakeup()

    async def run(self, policy: Callable[[], Policy], in_charge: Callable[[], bool]) -> None:
        while True:
            if in_charge():
                await self.poll(policy())
            await self.wakeup.wait(POLL_SECONDS)

    async def poll(self, policy: Policy) -> None:
        """Read what the policy's strategies ask for. A failure keeps the old samples, which go stale."""
        readers: dict[str, list[GuardedStrategy]] = {}
        for spec in policy.instances:
            strategy = GuardedStrategy(partial(spec.build, policy.settings, self._placement), self._raised)
            if (asked := strategy.usage_query) is not None:
                readers.setdefault(asked, []).append(strategy)
        for query in self._store.usage.keys() - readers.keys():
            self._store.usage.put(query, None)
            self._warnings.pop(query, None)
        self.memory.keep_only(readers, self._store.nodes.keys())
        for query, strategies in readers.items():
            try:
                self._store.usage.put(
                    query,
                    await (self._query(policy.prometheus, query) if query else self._samples(strategies)),
                )
                self._problems.pop(query, None)
            except UsageError as error:
                if self._problems.get(query) != str(error):
                    log.warning("Cannot read usage", error=str(error))
                self._problems[query] = str(error)
        self._report(readers)

    def _raised(self, error: Exception) -> None:
        if repr(error) not in self._errors:
            self._errors = {*list(self._errors)[:20], repr(error)}
            log.warning("Reading no usage for a strategy that has raised", error=repr(error))

    async def _query(self, provider: schema.Prometheus | None, query: str) -> Usage:
        if not provider:
            raise UsageError("the policy has no Prometheus provider")
        asked = self._now()
        async with Prometheus(self._client, provider.url, provider.secret) as prometheus:
            shares = await prometheus.query(query)
        if prometheus.warnings and prometheus.warnings != self._warnings.get(query):
            log.warning("Prometheus warns of the query's result", query=query, warnings=prometheus.warnings)
        self._warnings[query] = prometheus.warnings
        return self.memory.usage(
            query, {node: each for node, each in shares.items() if node in self._store.nodes}, asked
        )

    async def _samples(self, strategies: list[GuardedStrategy]) -> Usage:
        store, nodes = self._store, {}
        for name, raw in (await node_usage(self._client)).items():
            try:
                if {"cpu", "memory"} <= raw.usage.keys():
                    nodes[name] = Sample(raw.at, read_resources(raw.usage), raw.at - raw.window)
            except (TypeError, ValueError):
                continue  # It is reported with the nodes that have no sample.
        busy = {name for each in strategies for name in each.nodes_to_measure(Usage(nodes, {}), self._now())}
        wanted = {(pod.namespace, pod.name) for name in busy for pod in self._placement.cluster.pods_on(name)}
        namespaces: set[str | None] = {namespace for namespace, _ in wanted}
        pods: dict[tuple[str, str], Resources] = {}
        for namespace in {None} if wanted and len(store.pods) <= ONE_LIST_UP_TO else namespaces:
            for key, containers in (await pod_usage(self._client, namespace)).items():
                try:
                    if key in wanted:
                        pods[key] = sum_resources(containers)
                except (TypeError, ValueError):
                    continue  # The pod is held, since it has no sample.
            await anyio.lowlevel.checkpoint()
        return Usage(nodes, pods)

    def _report(self, readers: dict[str, list[GuardedStrategy]]) -> None:
        oldest, unmeasured = self._now() - STALE_AFTER, set()
        for query, strategies in readers.items():
            samples = self._store.usage.get(query, Usage({}, {})).nodes
            for node in filter(strategies[0].inner.selector.in_pool, self._store.nodes.values()):
                if node.name not in samples or samples[node.name].at <= oldest:
                    unmeasured.add(node.name)
        if new := sorted(unmeasured - self.unmeasured):
            log.warning("Leaving out nodes with no recent usage sample", count=len(new), nodes=new[:20])
        self.unmeasured = unmeasured
