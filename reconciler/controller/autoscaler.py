"""Polls the cluster autoscaler's status, for a policy whose strategies read it."""

import math
from collections.abc import Callable

import structlog

from reconciler.cluster.store import Store
from reconciler.controller.wakeup import Wakeup, until_tick
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.refusals import Refusals
from reconciler.model.autoscaler import AutoscalerStatus
from reconciler.wire.autoscaler import STARTING, read_status

log = structlog.get_logger()

POLL_SECONDS = 10.0  # The autoscaler writes it this often, so a watch would bring no fewer replies.
TIMEOUT = 4.0
# The autoscaler deletes the ConfigMap when it exits, so its last status counts for this much longer.
RESTARTS_WITHIN = 600.0
CHECK = "the cluster autoscaler's minimum sizes and scale-ups"
_UNREAD = AutoscalerStatus(unknown="the cluster autoscaler's status has not been read yet")


class AutoscalerPoller:
    """The task that keeps `store.autoscaler` current. With no ConfigMap to follow, it sends no request."""

    def __init__(self, client: Client, store: Store, now: Callable[[], float]) -> None:
        self._client, self._table, self._now = client, store.autoscaler, now
        self._wakeup = Wakeup()
        self._begin("")

    def follow(self, config_map: str) -> None:
        """Read this NAMESPACE/NAME from here on, or none. Until the first answer, its status is unknown."""
        if config_map != self._config_map:
            self._table.put(self._config_map, None)
            self._begin(config_map)
            if config_map:
                self._table.put(config_map, _UNREAD)
                self._wakeup.set()

    def checks_off(self) -> dict[str, str]:
        if not self._forbidden:
            return {}
        namespace, _, name = self._config_map.partition("/")
        rule = f'{{apiGroups: [""], resources: ["configmaps"], resourceNames: ["{name}"], verbs: ["get"]}}'
        return {
            CHECK: f"not allowed to get the ConfigMap {self._config_map}; "
            f"add the RBAC rule {rule} to a Role in {namespace}"
        }

    async def run(self) -> None:
        while True:
            await self._wakeup.wait(until_tick(POLL_SECONDS) if self._config_map else None)
            await self.poll()

    async def poll(self) -> None:
        if not (config_map := self._config_map):
            return
        namespace, _, name = config_map.partition("/")
        try:
            path = f"/api/v1/namespaces/{namespace}/configmaps/{name}"
            reply = await self._client.request("GET", path, timeout=TIMEOUT)
        except ApiError as error:
            if config_map == self._config_map:
                self._failed(error)
        else:
            if config_map == self._config_map:
                self._found(read_status(reply))

    def _begin(self, config_map: str) -> None:
        self._config_map, self._problem = config_map, ""
        self._refusals, self._forbidden = Refusals(), False
        self._kept_until = -math.inf  # While the ConfigMap is absent, the last status counts until then.

    def _found(self, status: AutoscalerStatus) -> None:
        self._refusals.allowed()
        self._forbidden, self._kept_until = False, math.inf
        self._warn_once("" if status == STARTING else status.unknown)
        self._table.put(self._config_map, status)

    def _failed(self, error: ApiError) -> None:
        if error.status == 404:
            self._refusals.allowed()
            self._forbidden, self._problem = False, ""
            self._kept_until = min(self._kept_until, self._now() + RESTARTS_WITHIN)
            if self._now() >= self._kept_until:
                self._table.put(self._config_map, None)
        elif error.status == 403:
            if self._refusals.refused():
                self._forbidden = True
                self._table.put(self._config_map, None)
        else:
            self._refusals.interrupted()
            self._warn_once(str(error))

    def _warn_once(self, problem: str) -> None:
        if problem and not self._problem:
            log.warning("Cannot read the autoscaler's status", configMap=self._config_map, error=problem)
        self._problem = problem
