"""Reads the owners of pods. A reader returns None for one that adds nothing to what its pods tell."""

import sys

from reconciler.model.devices import PodClaim
from reconciler.model.owners import Owner, infer_workload, workload_key
from reconciler.model.roles import named_owner
from reconciler.model.systems import DAEMON_SET, DEPLOYMENT, JOB, REPLICA_SET, STATEFUL_SET, System
from reconciler.model.workloads import JobRetries, Workload
from reconciler.wire.protobuf.view import by_content
from reconciler.wire.scheduling import read_pod_claims, read_tolerations, template_requests
from reconciler.wire.values import (
    Raw,
    controller_of,
    integer,
    is_zero,
    namespace_of,
    read_owner,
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
    spec, status = raw["spec"], raw.get("status") or {}
    strategy = spec.get("strategy") or {}
    no_surge = strategy.get("type") == "Recreate" or is_zero(
        (strategy.get("rollingUpdate") or {}).get("maxSurge")
    )
    record = _read(DEPLOYMENT, raw, _replicas(raw))._replace(
        rolling_out=status.get("updatedReplicas", 0) < status.get("replicas", 0) or _unobserved(raw),
        allows_surge=not no_surge,
        min_ready=integer(spec.get("minReadySeconds") or 0),
        creation_failure=_creation_failure(status),
    )
    # The ReplicaSets of a paused one go on with the templates that they have.
    return record._replace(rolling_out=True, paused=True, requests=()) if spec.get("paused") else record


def _creation_failure(status: Raw) -> str:
    for each in status.get("conditions") or ():
        if (each["type"], each["status"], each.get("reason")) == ("ReplicaFailure", "True", "FailedCreate"):
            return text(each.get("message") or "no reason is given")[:LONGEST_MESSAGE]
    return ""


def read_replica_set(raw: Raw) -> Workload | None:
    """Read a ReplicaSet. Most are skipped, as their pods already tell which Deployment they belong to."""
    namespace = namespace_of(raw)
    if reference := controller_of(raw):
        controller = read_owner(namespace, reference)
        itself = Owner(namespace, REPLICA_SET.kind, raw["metadata"]["name"], "", REPLICA_SET.group)
        inferred, _ = infer_workload(itself, _labels(raw))
        node_name = _node_name(_template(raw).get("spec") or {})
        if inferred == controller.key and not node_name:
            return None
        if inferred == controller.key or controller.system is DEPLOYMENT:
            return Workload(key_of(REPLICA_SET, raw), node_name=node_name, part_of=controller.key)
    return _read(REPLICA_SET, raw, _replicas(raw))


def read_stateful_set(raw: Raw) -> Workload:
    spec, status = raw["spec"], raw.get("status") or {}
    on_delete = (spec.get("updateStrategy") or {}).get("type") == "OnDelete"
    reference = controller_of(raw)
    return _read(STATEFUL_SET, raw, _replicas(raw))._replace(
        controller=read_owner(namespace_of(raw), reference).key if reference else "",
        rolling_out=status.get("currentRevision") != status.get("updateRevision") or _unobserved(raw),
        parallel=spec.get("podManagementPolicy") == "Parallel",
        first_ordinal=integer((spec.get("ordinals") or {}).get("start", 0)),
        next_revision=text(status.get("updateRevision") or "") if on_delete else "",
        part_of=named_owner(namespace_of(raw), _labels(raw)),
    )


def read_daemon_set(raw: Raw) -> Workload:
    # Until its controller has counted the nodes, the status says 0.
    size = integer((raw.get("status") or {}).get("desiredNumberScheduled", 0)) or None
    tolerations = read_tolerations(_template(raw).get("spec") or {})
    return _read(DAEMON_SET, raw, size)._replace(tolerations=shared(tolerations))


def read_job(raw: Raw) -> Workload | None:
    spec, status = raw["spec"], raw.get("status") or {}
    conditions = {each["type"] for each in status.get("conditions") or () if each["status"] == "True"}
    if conditions & {"Complete", "Failed"}:
        return None
    per_index = spec.get("backoffLimitPerIndex")
    uncounted = tuple(map(text, (status.get("uncountedTerminatedPods") or {}).get("failed") or ()))
    retries = JobRetries(
        limit=integer(
            spec.get("backoffLimit", DEFAULT_BACKOFF_LIMIT if per_index is None else NO_BACKOFF_LIMIT)
        ),
        limit_per_index=None if per_index is None else integer(per_index),
        on_eviction=_on_eviction((spec.get("podFailurePolicy") or {}).get("rules") or []),
        failed=integer(status.get("failed", 0)) + len(uncounted),
        uncounted=uncounted,
    )
    return _read(JOB, raw, _wanted_by_job(spec, status))._replace(retries=shared(retries))


def _read(system: System, raw: Raw, size: int | None) -> Workload:
    return Workload(
        key_of(system, raw),
        # An owner that is being deleted replaces no pod, whatever it declares.
        None if raw["metadata"].get("deletionTimestamp") else size,
        *_asked_by(_template(raw).get("spec") or {}),
        uid=text(raw["metadata"].get("uid") or ""),
    )


@by_content
def _asked_by(spec: Raw) -> tuple[tuple[tuple[str, int], ...], str, str, tuple[PodClaim, ...]]:
    """A template's requests, priority class, node and resource claims."""
    requests, priority_class = (
        tuple(template_requests(spec).items()),
        text(spec.get("priorityClassName") or ""),
    )
    return shared(requests), shared(priority_class), _node_name(spec), shared(read_pod_claims(spec))


def _node_name(spec: Raw) -> str:
    return text(spec.get("nodeName") or "")


def _template(raw: Raw) -> Raw:
    return raw["spec"].get("template") or {}


def _labels(raw: Raw) -> Raw:
    """The labels of its pod template."""
    return (_template(raw).get("metadata") or {}).get("labels") or {}


def _replicas(raw: Raw) -> int:
    return integer(raw["spec"].get("replicas", 1))


def _unobserved(raw: Raw) -> bool:
    observed = integer((raw.get("status") or {}).get("observedGeneration", 0))
    return observed < integer(raw["metadata"].get("generation", 0))


def _wanted_by_job(spec: Raw, status: Raw) -> int | None:
    parallelism, succeeded = integer(spec.get("parallelism", 1)), integer(status.get("succeeded", 0))
    if spec.get("suspend"):
        return 0
    if spec.get("completions") is None:
        return None if succeeded else parallelism  # After one success it starts no more pods.
    ranges = (each.split("-") for each in (status.get("failedIndexes") or "").split(",") if each)
    given_up = sum(int(each[-1]) - int(each[0]) + 1 for each in ranges)
    return max(0, min(parallelism, integer(spec["completions"]) - succeeded - given_up))


def _on_eviction(rules: list[Raw]) -> str:
    """The worst action that an evicted pod may meet. The first rule that matches decides."""
    actions = (
        next((rule["action"] for rule in rules if _matches(rule, code)), "Count") for code in _EXIT_CODES
    )
    return _ACTIONS[max(map(_ACTIONS.index, actions))]


def _matches(rule: Raw, exit_code: int) -> bool:
    if rule["action"] not in _ACTIONS:
        return False  # The Job controller skips such a rule too.
    if codes := rule.get("onExitCodes"):
        return bool((exit_code in codes["values"]) == (codes["operator"] == "In"))
    patterns = rule.get("onPodConditions") or ()
    return any((each["type"], each.get("status") or "True") in _CONDITIONS for each in patterns)
