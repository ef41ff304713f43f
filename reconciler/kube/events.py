"""Events about pods and their owners, written in the background and dropped rather than waited for."""

import secrets
import socket
from collections import deque
from collections.abc import Callable

import anyio
import structlog

from reconciler.kube.client import Client, Raw
from reconciler.kube.errors import ApiError
from reconciler.kube.pacing import RetryDelay
from reconciler.kube.times import micro_time

log = structlog.get_logger()

QUEUE_SIZE = 2000

REPORTER = "sigs.k8s.io.descheduler"
_RETRIES = 4
_API_VERSIONS = {"Pod": "v1", "ReplicationController": "v1", "Job": "batch/v1"} | dict.fromkeys(
    ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"], "apps/v1"
)


class EventWriter:
    """A queue of Events. It sends one at a time, outside the client rate, which is left to evictions."""

    def __init__(self, client: Client, now: Callable[[], float]) -> None:
        self._client = client
        self._now = now
        self._instance = f"{REPORTER}-{socket.gethostname()}"[:128]
        self._queue: deque[Raw] = deque()
        self._arrived = anyio.Event()
        self._sending = anyio.Lock()
        self._warned: set[int | str] = set()

    def emit(
        self,
        *,
        namespace: str,
        name: str,
        uid: str,
        type: str,
        reason: str,
        action: str,
        note: str,
        kind: str = "Pod",
    ) -> None:
        if len(self._queue) >= QUEUE_SIZE:
            self._warn_once("full", "they arise faster than the server takes them")
            return
        self._queue.append(
            {
                "apiVersion": "events.k8s.io/v1",
                "kind": "Event",
                "metadata": {
                    "namespace": namespace,
                    "name": f"{name[:236].rstrip('.-')}.{secrets.token_hex(8)}",
                },
                "eventTime": micro_time(self._now()),
                "regarding": {
                    "apiVersion": _API_VERSIONS.get(kind, ""),
                    # A kind that is named like a built-in one has its group appended.
                    "kind": kind.partition(".")[0],
                    "namespace": namespace,
                    "name": name,
                    "uid": uid,
                },
                "type": type,
                "reason": reason[:128],
                "action": action[:128],
                "note": note.encode(errors="replace")[:1024].decode(errors="ignore"),
                "reportingController": REPORTER,
                "reportingInstance": self._instance,
            }
        )
        self._arrived.set()

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived = anyio.Event()
            await self._drain()

    async def flush(self, timeout: float) -> None:
        """Send what is queued, whether or not `run` still runs, even in a cancelled scope."""
        with anyio.move_on_after(timeout, shield=True):
            await self._drain()

    async def _drain(self) -> None:
        async with self._sending:
            while self._queue:
                await self._send(self._queue[0])
                self._queue.popleft()

    async def _send(self, event: Raw) -> None:
        path = f"/apis/events.k8s.io/v1/namespaces/{event['metadata']['namespace']}/events"
        backoff = RetryDelay()
        while True:
            try:
                await self._client.request("POST", path, body=event, throttle=False)
            except ApiError as error:
                # The name is fixed, so a repeat after a lost reply gets a 409 and makes no duplicate.
                if error.transient and backoff.failures < _RETRIES:
                    await backoff.wait(error)
                    continue
                if error.status not in (404, 409) and "NamespaceTerminating" not in error.causes:
                    self._warn_once(error.status, str(error))
            return

    def _warn_once(self, kind: int | str, why: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            log.warning("Dropping Events", why=why)
