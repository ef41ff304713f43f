"""Polls real usage for the instances that ask for it."""

from collections.abc import Callable

import anyio
import structlog

from reconciler.controller.wakeup import Wakeup
from reconciler.engine.engine import Engine
from reconciler.kube.client import Client
from reconciler.kube.prometheus import Prometheus
from reconciler.kube.usage import UsageError, node_usage, pod_usage
from reconciler.model.objects import Sample, Usage
from reconciler.model.quantities import Resources, read_resources, sum_resources
from reconciler.strategies.low_utilization import LowNodeUtilization
from reconciler.strategies.usage_sources import METRIC_RESOURCE, STALE_AFTER

log = structlog.get_logger()

POLL_SECONDS = 15.0
ONE_LIST_UP_TO = 5000  # Pods. Beyond that, only the namespaces on overused nodes are listed.


class UsagePoller:
    def __init__(self, client: Client, engine: Engine) -> None:
        self._client, self._engine, self._store = client, engine, engine.store
        self._problems: dict[str, str] = {}
        self.unmeasured: set[str] = set()
        self.wakeup = Wakeup()

    async def run(self, in_charge: Callable[[], bool]) -> None:
        while True:
            if in_charge():
                await self.poll()
            await self.wakeup.wait(POLL_SECONDS)

    async def poll(self) -> None:
        """A failed poll keeps the old samples, which go stale by themselves."""
        readers: dict[str, list[LowNodeUtilization]] = {}
        for strategy in (worker.strategy for worker in self._engine.workers):
            if isinstance(strategy, LowNodeUtilization) and strategy.args.metrics_utilization:
                readers.setdefault(strategy.args.metrics_utilization.query, []).append(strategy)
        for query in self._store.usage.keys() - readers.keys():
            self._store.set_usage(query, None)
        for query, strategies in readers.items():
            try:
                self._store.set_usage(
                    query, await (self._query(query) if query else self._samples(strategies))
                )
                self._problems.pop(query, None)
            except UsageError as error:
                if self._problems.get(query) != str(error):
                    log.warning("Cannot read usage", error=str(error))
                self._problems[query] = str(error)
        self._report(readers)

    async def _query(self, query: str) -> Usage:
        provider = self._engine.policy.prometheus
        if not provider:
            raise UsageError("the policy has no Prometheus provider")
        async with Prometheus(self._client, provider.url, provider.secret) as prometheus:
            shares = await prometheus.query(query)
        return Usage(
            {node: Sample(at, {METRIC_RESOURCE: int(share * 100)}) for node, (at, share) in shares.items()},
            {},
        )

    async def _samples(self, strategies: list[LowNodeUtilization]) -> Usage:
        store, nodes = self._store, {}
        for name, raw in (await node_usage(self._client)).items():
            try:
                if {"cpu", "memory"} <= raw.usage.keys():
                    nodes[name] = Sample(raw.at, read_resources(raw.usage))
            except (TypeError, ValueError):
                continue  # Reported with the nodes that have no sample.
        rounds = [strategy.sort_nodes(self._engine.now(), Usage(nodes, {})) for strategy in strategies]
        busy = {node.name for round in rounds if not round.idle_because for node in round.sources}
        wanted = {(pod.namespace, pod.name) for name in busy for pod in store.pods_on(name)}
        namespaces: set[str | None] = {namespace for namespace, _ in wanted}
        pods: dict[tuple[str, str], Resources] = {}
        for namespace in {None} if wanted and len(store.pods) <= ONE_LIST_UP_TO else namespaces:
            for key, containers in (await pod_usage(self._client, namespace)).items():
                try:
                    if key in wanted:
                        pods[key] = sum_resources(containers)
                except (TypeError, ValueError):
                    continue  # The pod is held, for want of a sample.
            await anyio.lowlevel.checkpoint()
        return Usage(nodes, pods)

    def _report(self, readers: dict[str, list[LowNodeUtilization]]) -> None:
        oldest, unmeasured = self._engine.now() - STALE_AFTER, set()
        for query, strategies in readers.items():
            samples = self._store.usage.get(query, Usage({}, {})).nodes
            for node in filter(strategies[0].in_pool, self._store.nodes.values()):
                if node.name not in samples or samples[node.name].at <= oldest:
                    unmeasured.add(node.name)
        if new := sorted(unmeasured - self.unmeasured):
            log.warning("Leaving out nodes with no recent usage sample", count=len(new), nodes=new[:20])
        self.unmeasured = unmeasured
