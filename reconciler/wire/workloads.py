"""Reads the owners of pods. A reader returns None for one that adds nothing to what its pods tell."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from reconciler.model.devices import PodClaim
from reconciler.model.owners import Owner, infer_workload, workload_key
from reconciler.model.roles import named_owner
from reconciler.model.systems import DAEMON_SET, DEPLOYMENT, JOB, REPLICA_SET, STATEFUL_SET, System
from reconciler.model.workloads import JobRetries, Workload
from reconciler.wire.protobuf.compiler import known_bytes
from reconciler.wire.protobuf.conversion import message_of
from reconciler.wire.protobuf.decoding import decode
from reconciler.wire.requests import read_pod_claims, template_requests
from reconciler.wire.scheduling import read_tolerations
from reconciler.wire.values import (
    Message,
    Raw,
    is_zero,
    namespace_of,
    optional,
    read_controller,
    read_map,
    shared,
    text,
)

DEFAULT_BACKOFF_LIMIT, NO_BACKOFF_LIMIT = 6, 2**31 - 1
LONGEST_MESSAGE = 1000

# This describes an evicted pod once it has ended: SIGTERM or SIGKILL has ended its containers.
_EXIT_CODES = 143, 137
_CONDITIONS = {("DisruptionTarget", "True"), ("Ready", "False"), ("ContainersReady", "False")}
_ACTIONS = "Ignore", "Count", "FailIndex", "FailJob"  # They go from the mildest to the worst.


def key_of(system: System, raw: Raw) -> str:
    return sys.intern(workload_key(namespace_of(raw), system.kind, text(raw["metadata"]["name"])))


def read_deployment(raw: Raw) -> Workload:
    owner = message_of(DEPLOYMENT.kind, raw)
    spec, status = owner.spec, owner.status
    no_surge = spec.strategy.type == "Recreate" or is_zero(optional(spec.strategy.rollingUpdate, "maxSurge"))
    record = _read(
        key_of(DEPLOYMENT, raw),
        owner,
        optional(spec, "replicas", 1),
        rolling_out=status.updatedReplicas < status.replicas or _unobserved(owner),
        allows_surge=not no_surge,
        min_ready=spec.minReadySeconds,
        creation_failure=_creation_failure(status),
    )
    # The ReplicaSets of a paused one go on with the templates that they have.
    return record._replace(rolling_out=True, paused=True, requests=()) if spec.paused else record


def _creation_failure(status: Message) -> str:
    for each in status.conditions:
        if (each.type, each.status, each.reason) == ("ReplicaFailure", "True", "FailedCreate"):
            return text(each.message or "no reason is given")[:LONGEST_MESSAGE]
    return ""


def read_replica_set(raw: Raw) -> Workload | None:
    """Read a ReplicaSet. Most are skipped, as their pods already tell which Deployment they belong to."""
    owner, namespace = message_of(REPLICA_SET.kind, raw), namespace_of(raw)
    if controller := read_controller(namespace, owner.metadata):
        itself = Owner(namespace, REPLICA_SET.kind, owner.metadata.name, "", REPLICA_SET.group)
        template = owner.spec.template
        inferred, _ = infer_workload(itself, read_map(template.metadata.labels[:]))
        node_name = template.spec.nodeName
        if inferred == controller.key and not node_name:
            return None
        if inferred == controller.key or controller.system is DEPLOYMENT:
            return Workload(key_of(REPLICA_SET, raw), node_name=node_name, part_of=controller.key)
    return _read(key_of(REPLICA_SET, raw), owner, optional(owner.spec, "replicas", 1))


def read_stateful_set(raw: Raw) -> Workload:
    owner, namespace = message_of(STATEFUL_SET.kind, raw), namespace_of(raw)
    spec, status, controller = owner.spec, owner.status, read_controller(namespace, owner.metadata)
    return _read(
        key_of(STATEFUL_SET, raw),
        owner,
        optional(spec, "replicas", 1),
        controller=controller.key if controller else "",
        rolling_out=status.currentRevision != status.updateRevision or _unobserved(owner),
        parallel=spec.podManagementPolicy == "Parallel",
        first_ordinal=spec.ordinals.start,
        next_revision=status.updateRevision if spec.updateStrategy.type == "OnDelete" else "",
        part_of=named_owner(namespace, read_map(spec.template.metadata.labels)),
    )


def read_daemon_set(raw: Raw) -> Workload:
    owner = message_of(DAEMON_SET.kind, raw)
    size = owner.status.desiredNumberScheduled or None  # It is 0 until its controller has counted the nodes.
    tolerations = read_tolerations(owner.spec.template.spec.tolerations)
    return _read(key_of(DAEMON_SET, raw), owner, size, tolerations=shared(tolerations))


def read_job(raw: Raw) -> Workload | None:
    owner = message_of(JOB.kind, raw)
    spec, status = owner.spec, owner.status
    if any(each.type in ("Complete", "Failed") and each.status == "True" for each in status.conditions[:]):
        return None
    per_index, uncounted = optional(spec, "backoffLimitPerIndex"), status.uncountedTerminatedPods.failed[:]
    retries = JobRetries(
        limit=optional(
            spec, "backoffLimit", DEFAULT_BACKOFF_LIMIT if per_index is None else NO_BACKOFF_LIMIT
        ),
        limit_per_index=per_index,
        on_eviction=_on_eviction(spec.podFailurePolicy.rules) if spec.podFailurePolicy.rules else "Count",
        failed=status.failed + len(uncounted),
        uncounted=tuple(uncounted),
    )
    return _read(key_of(JOB, raw), owner, _wanted_by_job(spec, status), retries=shared(retries))


def _read(key: str, owner: Message, size: int | None, **fields: Any) -> Workload:
    metadata = owner.metadata
    if metadata.deletionTimestamp.HasField("seconds"):  # It replaces no pod, whatever it declares.
        size = None
    return Workload(key, size, *_asked_by(known_bytes(owner.spec.template.spec)), uid=metadata.uid, **fields)


@lru_cache(maxsize=1024)
def _asked_by(encoded: bytes) -> tuple[tuple[tuple[str, int], ...], str, str, tuple[PodClaim, ...]]:
    """A template's requests, priority class, node and resource claims."""
    spec = decode("TemplateSpec", encoded)
    requests = tuple(template_requests(spec).items())
    return shared(requests), shared(spec.priorityClassName), spec.nodeName, shared(read_pod_claims(spec))


def _unobserved(owner: Message) -> bool:
    return bool(owner.status.observedGeneration < owner.metadata.generation)


def _wanted_by_job(spec: Message, status: Message) -> int | None:
    parallelism: int = optional(spec, "parallelism", 1)
    if spec.suspend:
        return 0
    if not spec.HasField("completions"):
        return None if status.succeeded else parallelism  # After one success it starts no more pods.
    ranges = (each.split("-") for each in status.failedIndexes.split(",") if each)
    left: int = spec.completions - status.succeeded - sum(int(each[-1]) - int(each[0]) + 1 for each in ranges)
    return max(0, min(parallelism, left))


def _on_eviction(rules: Sequence[Message]) -> str:
    """The worst action that an evicted pod may meet. The first rule that matches decides."""
    actions = (next((rule.action for rule in rules if _matches(rule, code)), "Count") for code in _EXIT_CODES)
    return _ACTIONS[max(map(_ACTIONS.index, actions))]


def _matches(rule: Message, exit_code: int) -> bool:
    if rule.action not in _ACTIONS:
        return False  # The Job controller skips such a rule too.
    if codes := optional(rule, "onExitCodes"):
        return bool((exit_code in codes.values) == (codes.operator == "In"))
    return any((each.type, each.status or "True") in _CONDITIONS for each in rule.onPodConditions)
