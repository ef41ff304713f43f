"""Sends the dry-run evictions that planners ask for. They show a webhook's refusal before any pod moves."""

from collections.abc import Callable

import anyio

from reconciler.controller.wakeup import Wakeup
from reconciler.engine.engine import Engine
from reconciler.kube.client import Client
from reconciler.kube.evictions import Reply, ReplyKind, evict
from reconciler.model.pods import Pod

MAX_REQUESTS = 8


class EvictionChecker:
    """The task that empties the outbox of EvictionChecks."""

    def __init__(self, client: Client, engine: Engine) -> None:
        self._client, self._engine = client, engine
        self._outbox = engine.accounting.eviction_checks.outbox
        self._slots, self._wakeup = anyio.Semaphore(MAX_REQUESTS), Wakeup()
        engine.accounting.eviction_checks.on_asked = self._wakeup.set

    async def run(self, may_act: Callable[[], bool]) -> None:
        async with anyio.create_task_group() as requests:
            while True:
                while not (self._outbox and may_act()):
                    await self._wakeup.wait(1.0 if self._outbox else None)
                await self._slots.acquire()
                await self._client.throttle()
                requests.start_soon(self._check, self._outbox.pop(0))

    async def _check(self, pod: Pod) -> None:
        try:
            reply = await evict(
                self._client,
                namespace=pod.namespace,
                name=pod.name,
                uid=pod.uid,
                grace_seconds=self._engine.policy.grace_seconds,
                reason="a dry run, before room is made for a pending pod",
                dry_run=True,
            )
        finally:
            self._slots.release()
        report_check(self._engine, pod, reply)


def report_check(engine: Engine, pod: Pod, reply: Reply) -> None:
    checks, cluster = engine.accounting.eviction_checks, engine.accounting.cluster
    # Webhooks are asked before the budget, and the guards know when a budget that we can see will allow it.
    is_known_budget = reply.kind is ReplyKind.BUDGET and bool(cluster.pdbs_of(pod.template))
    if (
        is_known_budget
        or reply.kind in (ReplyKind.ACCEPTED, ReplyKind.EVACUATING)
        or not cluster.pod(pod.uid)
    ):
        checks.accepted(pod, engine.now())
    else:
        checks.refused(pod, reply.message, engine.now(), reply.retry_after)
