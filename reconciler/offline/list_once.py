"""One reading of the live cluster, for `plan` and `explain`. It only lists."""

import re
import time
from collections.abc import Iterable
from typing import NamedTuple

import anyio
import structlog

from reconciler.cluster.store import Store
from reconciler.controller.informers import STORED, WITHOUT
from reconciler.controller.policy_source import PolicyResources
from reconciler.controller.usage import UsagePoller
from reconciler.engine.clock import SteadyClock
from reconciler.engine.one_pass import planner
from reconciler.kube.client import Client, Connection, Raw, connect
from reconciler.kube.errors import ApiError, ConnectError
from reconciler.kube.events import REPORTER
from reconciler.kube.ledger import LedgerForbidden, LedgerStore
from reconciler.kube.listing import Sink, list_into
from reconciler.kube.resources import POLICIES, Resource
from reconciler.offline.load_observer import LoadObserver
from reconciler.policy.policy import Policy
from reconciler.wire.intake import Intake

log = structlog.get_logger()

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")


class Reading(NamedTuple):
    policies: list[Raw]
    ledger: str | None
    events: list[Raw]
    now: float  # By the server's clock.


class _Observed:
    def __init__(self, sink: Sink, kind: str, observer: LoadObserver) -> None:
        self._sink, self._kind, self._observer = sink, kind, observer

    def begin_list(self) -> None:
        self._observer.begin(self._kind)
        self._sink.begin_list()

    def put(self, raw: Raw) -> None:
        self._observer.saw(self._kind, raw)
        self._sink.put(raw)

    def remove(self, raw: Raw) -> None:
        self._sink.remove(raw)

    def end_list(self) -> Iterable[None]:
        return self._sink.end_list()


def read_cluster(
    connection: Connection,
    ledger: tuple[str, str],
    store: Store,
    policy: Policy,
    observer: LoadObserver,
    events_of: tuple[str, str] | None,
) -> Reading:
    """Fill the store. `events_of` is the namespace and name of a pod whose Events are wanted."""

    async def read() -> Reading:
        policies, clock = PolicyResources(), SteadyClock()
        sinks: dict[Resource, Sink] = {each: Intake(store, each.kind) for each in STORED} | {
            POLICIES: policies
        }
        async with connect(connection) as client:
            if client.server_time:
                clock.follow(client.server_time[0] + 0.5 + time.monotonic() - client.server_time[1])
            for resource, sink in sinks.items():
                await _list(client, resource, _Observed(sink, resource.kind, observer), store)
            await UsagePoller(client, planner(store, policy, clock.now)).poll()
            events = await _events(client, *events_of) if events_of else []
            return Reading(
                list(policies.by_uid.values()), await _ledger(client, *ledger), events, clock.now()
            )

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


async def _ledger(client: Client, namespace: str, lease: str) -> str | None:
    try:
        return await LedgerStore(client, namespace, f"{lease}-ledger").load()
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
