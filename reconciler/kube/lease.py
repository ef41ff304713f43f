"""Leader election on a Lease, by client-go's protocol, so that a Go program can share the Lease."""

import math
import socket
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass

import anyio
import structlog

from reconciler.engine.clock import uptime
from reconciler.kube.client import Client, Raw
from reconciler.kube.errors import ApiError, ConnectError
from reconciler.kube.times import micro_time

log = structlog.get_logger()

_POLL_SECONDS = 0.5
_REQUEST_SECONDS = 10.0
_RELEASE_SECONDS = 5.0
_WATCH_SECONDS = 25
_REWATCH_SECONDS = 2.0
_REWATCH_SECONDS_IF_FORBIDDEN = 60.0


@dataclass(frozen=True)
class LeaseSettings:
    """The name and the timing of a Lease."""

    name: str
    namespace: str
    duration: float
    renew_deadline: float
    retry_period: float


class Elector:
    """A candidate for the Lease. It calls `on_change` when `leading`, `term` or `holder` has changed."""

    def __init__(self, client: Client, settings: LeaseSettings, on_change: Callable[[], None]) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.holder = ""
        self.term = 0  # It rises at each acquisition. Whatever was known before may be stale.
        self._client = client
        self._settings = settings
        self._on_change = on_change
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{settings.namespace}/leases"
        self._path = f"{self._leases}/{settings.name}"
        self._lease: Raw | None = None
        self._spec: Raw = {}  # It outlives a deleted Lease, whose holder may not have noticed yet.
        self._expires = -math.inf  # Another holder's Lease expires then, by our clock.
        self._deadline = -math.inf  # Our own right to act ends then.
        self._announced = (False, 0, "")
        self._wake = anyio.Event()
        self._watching = False
        self._permitted = False
        self._failing = False
        self._released = False

    @property
    def leading(self) -> bool:
        return uptime() < self._deadline

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch)
            refusal = await self._campaign()
            tasks.cancel_scope.cancel()
        raise refusal  # It is raised outside the task group, which would wrap it.

    async def release(self) -> None:
        """Stop leading for good, and free the Lease if we hold it. Works in a cancelled scope."""
        self._released = True
        self._deadline = -math.inf
        self._announce()
        with anyio.move_on_after(_RELEASE_SECONDS, shield=True):
            for _ in range(3):
                try:
                    await self._read()
                    if self.holder == self.identity:
                        await self._write("", 1)
                    return
                except ApiError as error:
                    if error.status != 409:  # A conflict may be our own last renewal, arriving late.
                        log.warning("Cannot release the Lease", error=str(error))
                        return

    async def _campaign(self) -> ConnectError:
        while True:
            if self._released:
                await anyio.sleep_forever()
            self._wake = anyio.Event()
            pause = 0.0
            try:
                with anyio.move_on_after(self._until_deadline()):
                    pause = await self._round()
                    self._failing = False
            except ApiError as error:
                if error.status in (400, 403, 404, 422) and not self._permitted:
                    return self._refusal(error)
                if error.status != 409 and not self._failing:
                    self._failing = True
                    log.warning("Cannot reach the Lease", lease=self._settings.name, error=str(error))
                pause = error.retry_after or min(_POLL_SECONDS, self._settings.retry_period)
            with anyio.move_on_after(min(pause, self._until_deadline())):
                await self._wake.wait()
            self._announce()

    def _until_deadline(self) -> float:
        """Return the seconds until our leadership lapses. A longer wait would announce that late."""
        return max(self._deadline - uptime(), 0) if self._announced[0] else math.inf

    async def _round(self) -> float:
        """Renew, take over or just look; return the time until the next round."""
        if self.leading:
            try:
                return await self._hold()
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
        await self._read()
        if self.holder in ("", self.identity) or time.monotonic() >= self._expires:
            return await self._hold()
        if not self._permitted and self._lease:
            # This finds a missing permission now, and not on the day the leader dies.
            await self._request("PUT", self._path, self._lease, dry_run=True)
            self._permitted = True
        left = self._expires - time.monotonic()
        return min(left, self._settings.retry_period, math.inf if self._watching else _POLL_SECONDS)

    async def _hold(self) -> float:
        if self._released:
            return 0
        sent = uptime()
        await self._write(self.identity, math.ceil(self._settings.duration))
        self._permitted = True
        if not self._released and uptime() < sent + self._settings.renew_deadline:
            if not self.leading:
                if self._announced[0]:
                    self._announce()  # Our leadership may have lapsed unannounced, as after a freeze.
                self.term += 1
            self._deadline = sent + self._settings.renew_deadline
            self._announce()
        return sent + self._settings.retry_period - uptime()

    async def _read(self) -> None:
        try:
            self._observe(await self._request("GET", self._path))
        except ApiError as error:
            if error.status != 404:
                raise
            self._lease = None

    async def _write(self, holder: str, seconds: int) -> None:
        now = micro_time(time.time())
        spec = {**self._spec, "holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": now}
        if self.holder != self.identity:
            transitions = self._spec.get("leaseTransitions", 0) + 1 if self._spec else 0
            spec |= {"acquireTime": now, "leaseTransitions": transitions}
        if self._lease:
            self._observe(await self._request("PUT", self._path, {**self._lease, "spec": spec}))
        else:
            metadata = {"name": self._settings.name, "namespace": self._settings.namespace}
            lease = {
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": metadata,
                "spec": spec,
            }
            self._observe(await self._request("POST", self._leases, lease))

    def _observe(self, lease: Raw) -> None:
        self._lease = lease
        spec = lease.get("spec") or {}
        if spec != self._spec:
            # The holder's timestamps come from another clock. Only when we saw them change counts.
            self._expires = time.monotonic() + (spec.get("leaseDurationSeconds") or self._settings.duration)
        self._spec = spec
        self.holder = spec.get("holderIdentity") or ""
        if self.holder != self.identity:
            self._deadline = -math.inf
            self._announce()

    def _announce(self) -> None:
        state = (self.leading, self.term, self.holder)
        if state != self._announced:
            self._announced = state
            self._on_change()

    async def _request(
        self, method: str, path: str, body: Raw | None = None, *, dry_run: bool = False
    ) -> Raw:
        # One hung request must leave time for another before the deadline.
        timeout = min(_REQUEST_SECONDS, max(self._settings.renew_deadline / 2, 1))
        query = {"dryRun": "All"} if dry_run else None
        return await self._client.request(
            method, path, query=query, body=body, timeout=timeout, throttle=False
        )

    def _refusal(self, error: ApiError) -> ConnectError:
        lease = f"{self._settings.namespace}/{self._settings.name}"
        advice = (
            "; it needs create, get and update on leases in coordination.k8s.io"
            if error.status == 403
            else ""
        )
        return ConnectError(f"leader election cannot use the Lease {lease}: {error.message}{advice}")

    async def _watch(self) -> None:
        """Wake the campaign when the Lease changes. The campaign then reads the Lease itself."""
        while True:
            pause = _POLL_SECONDS
            if self._lease and not self.leading:
                try:
                    await self._watch_once(self._lease["metadata"]["resourceVersion"])
                except ApiError as error:
                    pause = _REWATCH_SECONDS_IF_FORBIDDEN if error.status == 403 else _REWATCH_SECONDS
                self._watching = False
                self._wake_standby()
            await anyio.sleep(pause)

    async def _watch_once(self, version: str) -> None:
        query = {
            "watch": "true",
            "fieldSelector": f"metadata.name={self._settings.name}",
            "resourceVersion": version,
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        async with self._client.stream(
            self._leases, query, answer_within=_REQUEST_SECONDS, timeout=_WATCH_SECONDS + 3
        ) as stream:
            self._watching = True
            while await stream.read():
                self._wake_standby()

    def _wake_standby(self) -> None:
        if not self.leading:  # A leader that its own renewal woke would renew without pause.
            self._wake.set()
