"""The policy in force: the file, followed as it changes, and the cluster's policy resources."""

from collections.abc import Callable, Iterator
from pathlib import Path

import anyio
import structlog

from reconciler.cluster.store import Store
from reconciler.controller.wakeup import Wakeup
from reconciler.kube.client import Client, Raw
from reconciler.kube.errors import ApiError
from reconciler.kube.policies import write_status
from reconciler.policy.errors import PolicyError
from reconciler.policy.file import read_policy_bytes
from reconciler.policy.load import load_policy
from reconciler.policy.policy import Policy
from reconciler.policy.priority import check_priority_classes
from reconciler.policy.resources import DELETING, Acceptance, merge_resources

log = structlog.get_logger()

POLL_SECONDS = 0.5
STATUS_RETRY_SECONDS = 5.0


class PolicyResources:
    """The sink of the DeschedulingPolicy watch."""

    def __init__(self) -> None:
        self.by_uid: dict[str, Raw] = {}
        self.on_change: Callable[[], None] = lambda: None
        self._unseen: set[str] = set()

    def begin_list(self) -> None:
        self._unseen = set(self.by_uid)

    def put(self, raw: Raw) -> None:
        metadata = raw["metadata"]
        metadata.pop("managedFields", None)
        metadata.pop("annotations", None)
        self._unseen.discard(metadata["uid"])
        self.by_uid[metadata["uid"]] = raw
        self.on_change()

    def remove(self, raw: Raw) -> None:
        self.by_uid.pop(raw["metadata"]["uid"], None)
        self.on_change()

    def end_list(self) -> Iterator[None]:
        while self._unseen:
            self.remove(self.by_uid[self._unseen.pop()])
            yield


class PolicySource:
    def __init__(self, path: Path) -> None:
        """Raises PolicyError: at start there is no last good policy to fall back on."""
        self.path = path
        self.resources = PolicyResources()
        self.resources.on_change = self._changed
        self.on_change: Callable[[], None] = lambda: None
        self.stale = True  # Something changed since the last `merged`.
        self.error: str | None = None
        self.verdicts: dict[str, Acceptance] = {}
        self._statuses = Wakeup()
        self.data = read_policy_bytes(path)  # The file's text that is in force.
        self.file, warnings = load_policy(self.data, str(path))
        self._loaded(warnings)

    def merged(self) -> Policy:
        self.stale = False
        policy, verdicts = merge_resources(self.file, self.resources.by_uid.values())
        for uid, verdict in verdicts.items():
            if verdict != self.verdicts.get(uid):
                metadata = self.resources.by_uid[uid]["metadata"]
                source = f"{metadata['namespace']}/{metadata['name']}"
                if verdict.accepted:
                    log.info("Policy loaded", source=source)
                else:
                    log.warning("Policy refused", source=source, error=verdict.message)
        self.verdicts = verdicts
        self._statuses.set()
        return policy

    async def follow_file(self, store: Store) -> None:
        """Polls, since a ConfigMap's symlink swap and a plain write look alike that way."""
        seen: bytes | str = self.data
        judged: tuple[bytes | str, object] = self.data, None
        while True:
            await anyio.sleep(POLL_SECONDS)
            before, seen = seen, self._read()
            # A refused policy may only have been waiting for its PriorityClass.
            classes = dict(store.priority_classes) if self.error else None
            # Half a file can be a valid policy without its limits, so it must read the same twice.
            if seen != before or (seen, classes) == judged:
                continue
            try:
                if isinstance(seen, str):
                    raise PolicyError(seen)
                policy, warnings = await anyio.to_thread.run_sync(load_policy, seen, str(self.path))
                check_priority_classes(policy, store.priority_classes)
            except PolicyError as error:
                if str(error) != self.error:
                    log.error(
                        "Policy refused", source=str(self.path), error=str(error), kept="the last good policy"
                    )
                self.error, judged = str(error), (seen, dict(store.priority_classes))
                continue
            self.file, self.data, self.error, judged = policy, seen, None, (seen, None)
            self._loaded(warnings)

    async def write_statuses(
        self, client: Client, now: Callable[[], float], may_write: Callable[[], bool]
    ) -> None:
        problem = ""
        while True:
            await self._statuses.wait(STATUS_RETRY_SECONDS)
            for uid in list(self.resources.by_uid):
                if self.stale or not may_write():
                    break
                try:
                    if raw := self.resources.by_uid.get(uid):
                        verdict = self.verdicts.get(uid, DELETING)
                        await write_status(
                            client, raw, verdict.accepted, verdict.reason, verdict.message, now()
                        )
                except ApiError as error:
                    if problem != (problem := error.reason or str(error.status)):
                        log.warning("Cannot write a policy's status", error=str(error))
                    break

    def _read(self) -> bytes | str:
        try:
            return read_policy_bytes(self.path)
        except PolicyError as error:
            return str(error)

    def _loaded(self, warnings: list[str]) -> None:
        for warning in warnings:
            log.warning("Policy warning", warning=warning)
        log.info("Policy loaded", source=str(self.path), strategies=len(self.file.instances))
        self._changed()

    def _changed(self) -> None:
        self.stale = True
        self.on_change()
