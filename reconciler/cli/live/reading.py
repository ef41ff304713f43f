"""One reading of the live cluster, for `plan` and `explain`. It only lists."""

import re
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import anyio
import structlog

from reconciler.cli.live.errors import plain_errors
from reconciler.cli.live.mirror import STORED, WITHOUT
from reconciler.cli.live.policies import PolicyResources
from reconciler.cli.live.usage import UsagePoller
from reconciler.cli.options import connection_from
from reconciler.cli.watcher import Watcher
from reconciler.cluster.intake import Intake
from reconciler.cluster.store import Store
from reconciler.engine.clock import SteadyClock
from reconciler.engine.one_pass import planner
from reconciler.kube.client import Client, Raw, connect
from reconciler.kube.errors import ApiError, ConnectError
from reconciler.kube.events import REPORTER
from reconciler.kube.ledger import LedgerForbidden, LedgerStore
from reconciler.kube.listing import Sink, list_into
from reconciler.kube.resources import POLICIES, Resource
from reconciler.policy.policy import Policy

log = structlog.get_logger()

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")


class Reading(NamedTuple):
    policies: list[Raw]
    ledger: str | None
    events: list[Raw]
    now: float  # By the server's clock.


class _Observed:
    def __init__(self, sink: Sink, kind: str, watcher: Watcher) -> None:
        self._sink, self._kind, self._watcher = sink, kind, watcher

    def begin_list(self) -> None:
        self._watcher.begin(self._kind)
        self._sink.begin_list()

    def put(self, raw: Raw) -> None:
        self._watcher.saw(self._kind, raw)
        self._sink.put(raw)

    def remove(self, raw: Raw) -> None:
        self._sink.remove(raw)

    def end_list(self) -> Iterable[None]:
        return self._sink.end_list()


def read_cluster(
    flags: Mapping[str, Any],
    store: Store,
    policy: Policy,
    watcher: Watcher,
    events_of: tuple[str, str] | None,
) -> Reading:
    """Fill the store. `events_of` is the namespace and name of a pod whose Events are wanted."""

    async def read() -> Reading:
        policies, clock = PolicyResources(), SteadyClock()
        sinks: dict[Resource, Sink] = {each: Intake(store, each.kind) for each in STORED} | {
            POLICIES: policies
        }
        async with connect(connection_from(flags)) as client:
            if client.server_time:
                clock.follow(client.server_time[0] + 0.5 + time.monotonic() - client.server_time[1])
            for resource, sink in sinks.items():
                await _list(client, resource, _Observed(sink, resource.kind, watcher), store)
            await UsagePoller(client, planner(store, policy, clock.now)).poll()
            events = await _events(client, *events_of) if events_of else []
            return Reading(list(policies.by_uid.values()), await _ledger(client, flags), events, clock.now())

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


async def _events(client: Client, namespace: str, name: str) -> list[Raw]:
    """Those that a descheduler wrote. They outlive the pod, by an hour unless the cluster says otherwise."""
    if not (_NAME.fullmatch(namespace) and _NAME.fullmatch(name)):
        return []  # No pod has such a name, and it must not reach a path or a selector.
    selector = f"regarding.kind=Pod,regarding.name={name},reportingController={REPORTER}"
    try:
        path = f"/apis/events.k8s.io/v1/namespaces/{namespace}/events"
        return list((await client.request("GET", path, query={"fieldSelector": selector}))["items"] or ())
    except ApiError as error:
        log.warning("Cannot read Events, so the pod's history may have gaps", error=str(error))
        return []
