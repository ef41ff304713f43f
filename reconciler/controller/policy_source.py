"""Merges the policy file with the cluster's policy resources, and tells each whether it was accepted."""

from collections.abc import Callable, Mapping
from typing import Any

import structlog

from reconciler.cluster.store import Store
from reconciler.controller.policy_file import PolicyFile
from reconciler.controller.wakeup import Wakeup
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.policies import write_status
from reconciler.policy.policy import Policy
from reconciler.policy.resources import DELETING, Acceptance, merge_resources

log = structlog.get_logger()

STATUS_RETRY_SECONDS = 5.0


class PolicySource:
    """The source of the policy in force: the file's, with the teams' resources added."""

    def __init__(self, file: PolicyFile, store: Store) -> None:
        self.file, self._resources = file, store.policies
        self.verdicts: dict[str, Acceptance] = {}  # The key is the resource's UID.
        self._merged_versions: tuple[int, int] | None = None
        self._last: tuple[object, Policy] | None = None
        self._statuses = Wakeup()

    @property
    def stale(self) -> bool:
        """Whether something has changed since the last `merged`."""
        return self._merged_versions != (self.file.version, self._resources.version)

    def merged(self) -> Policy:
        self._merged_versions = self.file.version, self._resources.version
        # Each status that we write comes back as a change, and must not cost a merge of all teams.
        inputs = self.file.version, list(map(_without_status, self._resources.values()))
        self._statuses.set()
        if self._last and self._last[0] == inputs:
            return self._last[1]
        policy, verdicts = merge_resources(self.file.policy, self._resources.values())
        self._last = inputs, policy
        for uid, verdict in verdicts.items():
            if verdict == self.verdicts.get(uid):
                continue
            if verdict.accepted:
                log.info("Policy loaded", source=self._name(uid))
            else:
                log.warning("Policy refused", source=self._name(uid), error=verdict.message)
        self.verdicts = verdicts
        return policy

    def refused(self) -> dict[str, str]:
        """Why each refused resource is, by its namespace and name."""
        present = ((uid, each) for uid, each in self.verdicts.items() if uid in self._resources)
        return {self._name(uid): verdict.message for uid, verdict in present if not verdict.accepted}

    async def write_statuses(
        self, client: Client, now: Callable[[], float], may_write: Callable[[], bool]
    ) -> None:
        problem = ""
        while True:
            await self._statuses.wait(STATUS_RETRY_SECONDS)
            for uid in list(self._resources):
                if self.stale or not may_write():
                    break
                try:
                    if raw := self._resources.get(uid):
                        verdict = self.verdicts.get(uid, DELETING)
                        await write_status(
                            client, raw, verdict.accepted, verdict.reason, verdict.message, now()
                        )
                except ApiError as error:
                    last_problem, problem = problem, error.reason or str(error.status)
                    if problem != last_problem:
                        log.warning("Cannot write a policy's status", error=str(error))
                    break

    def _name(self, uid: str) -> str:
        metadata = self._resources[uid]["metadata"]
        return f"{metadata['namespace']}/{metadata['name']}"


def _without_status(resource: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**resource, "status": None, "metadata": {**resource["metadata"], "resourceVersion": None}}
