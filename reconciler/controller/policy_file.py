"""Follows the policy file as it changes."""

import json
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import anyio
import structlog

from reconciler.cluster.store import Store
from reconciler.controller.wakeup import until_tick
from reconciler.policy.document import read_document
from reconciler.policy.errors import PolicyError, Problems
from reconciler.policy.file import read_policy_bytes
from reconciler.policy.load import load_policy
from reconciler.policy.nodes import parse
from reconciler.policy.priority import check_priority_classes
from reconciler.report.policy import without_credentials

log = structlog.get_logger()

POLL_SECONDS = 0.5


class PolicyFile:
    """The last good policy of a file."""

    def __init__(self, path: Path) -> None:
        """Load the file. Raises PolicyError, since at start there is no good policy to fall back on."""
        self.path = path
        self.version = 0  # It goes up with each policy that is loaded.
        self.error: str | None = None  # This says why the file, as it is now, is refused.
        self._data = read_policy_bytes(path)
        self.policy, warnings = load_policy(self._data, str(path))
        self._loaded(warnings)

    @property
    def text_to_share(self) -> str:
        return _as_json(self._data)

    async def follow(self, store: Store, on_change: Callable[[], None]) -> None:
        """Reload the file when it changes. Polling sees a ConfigMap's symlink swap and a write alike."""
        before: bytes | str = self._data
        seen = before
        judged: tuple[bytes | str, object] = self._data, None
        while True:
            await anyio.sleep(until_tick(POLL_SECONDS) if seen == before else POLL_SECONDS)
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
            self.policy, self._data, self.error, judged = policy, seen, None, (seen, None)
            self._loaded(warnings)
            on_change()

    def _read(self) -> bytes | str:
        try:
            return read_policy_bytes(self.path)
        except PolicyError as error:
            return str(error)

    def _loaded(self, warnings: list[str]) -> None:
        for warning in warnings:
            log.warning("Policy warning", warning=warning)
        log.info("Policy loaded", source=str(self.path), strategies=len(self.policy.instances))
        self.version += 1


@lru_cache(maxsize=1)
def _as_json(data: bytes) -> str:
    """The policy without its comments and its URLs' credentials."""
    return json.dumps(_redacted(read_document(parse(data, ""), Problems(""))))


def _redacted(value: object) -> object:
    if isinstance(value, dict):
        return {key: _redacted(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_redacted, value))
    return without_credentials(value) if isinstance(value, str) else value
