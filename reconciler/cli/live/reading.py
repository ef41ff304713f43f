"""One reading of the live cluster, for `plan` and `explain`. It only lists."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import anyio
import structlog

from reconciler.cli.live.errors import plain_errors
from reconciler.cli.live.mirror import STORED, WITHOUT
from reconciler.cli.live.policies import PolicyResources
from reconciler.cli.live.usage import UsagePoller
from reconciler.cli.options import connection_from
from reconciler.cluster.intake import Intake
from reconciler.cluster.store import Store
from reconciler.engine.clock import SteadyClock
from reconciler.engine.one_pass import planner
from reconciler.kube.client import Client, Raw, connect
from reconciler.kube.errors import ApiError, ConnectError
from reconciler.kube.ledger import LedgerForbidden, LedgerStore
from reconciler.kube.listing import Sink, list_into
from reconciler.kube.resources import POLICIES, Resource
from reconciler.policy.policy import Policy

log = structlog.get_logger()

Observer = Callable[[str, Mapping[str, Any]], None]


class _Observed:
    def __init__(self, sink: Sink, kind: str, observer: Observer) -> None:
        self._sink, self._kind, self._observer = sink, kind, observer

    def begin_list(self) -> None:
        self._sink.begin_list()

    def put(self, raw: Raw) -> None:
        self._observer(self._kind, raw)
        self._sink.put(raw)

    def remove(self, raw: Raw) -> None:
        self._sink.remove(raw)

    def end_list(self) -> Iterable[None]:
        return self._sink.end_list()


def read_cluster(
    flags: Mapping[str, Any], store: Store, policy: Policy, observer: Observer | None
) -> tuple[list[Raw], str | None, float]:
    """Fill the store. Returns the policy resources, the ledger's text, and the server's time."""

    async def read() -> tuple[list[Raw], str | None, float]:
        policies, clock = PolicyResources(), SteadyClock()
        sinks: dict[Resource, Sink] = {each: Intake(store, each.kind) for each in STORED} | {
            POLICIES: policies
        }
        async with connect(connection_from(flags)) as client:
            if client.server_time:
                clock.follow(client.server_time[0] + 0.5 + time.monotonic() - client.server_time[1])
            for resource, sink in sinks.items():
                await _list(
                    client, resource, _Observed(sink, resource.kind, observer) if observer else sink, store
                )
            await UsagePoller(client, planner(store, policy, clock.now)).poll()
            return list(policies.by_uid.values()), await _ledger(client, flags), clock.now()

    with plain_errors():
        return anyio.run(read)


async def _list(client: Client, resource: Resource, sink: Sink, store: Store) -> None:
    try:
        await list_into(client, resource, sink)
    except ApiError as error:
        problem = f"cannot list {resource.plural}: {error}"
        if error.status == 403:
            problem = f"not allowed to list {resource.plural}; add the RBAC rule {resource.rule}"
        if not resource.optional or error.status not in (403, 404):
            raise ConnectError(problem) from None
        store.unavailable.add(resource.kind)
        if error.status == 403:
            log.warning("Some checks are off for lack of permission", checks={WITHOUT[resource]: problem})


async def _ledger(client: Client, flags: Mapping[str, Any]) -> str | None:
    name = f"{flags['leader_elect_resource_name']}-ledger"
    try:
        return await LedgerStore(client, flags["leader_elect_resource_namespace"], name).load()
    except (ApiError, LedgerForbidden) as error:
        log.warning("Cannot read the ledger, so back-offs are not shown", error=str(error))
        return None
