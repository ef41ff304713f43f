"""Asks the API server beforehand what it would refuse a drain. None of these requests changes anything."""

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import anyio

from reconciler.disruption.accounting import Accounting
from reconciler.disruption.steps.base import Target
from reconciler.disruption.steps.surge import Surge, release_of
from reconciler.drain.plan import Action, DrainPlan
from reconciler.kube import patches
from reconciler.kube.access import Access, is_allowed
from reconciler.kube.client import WRITE_TIMEOUT, Client, Raw
from reconciler.kube.errors import ApiError
from reconciler.kube.evictions import ReplyKind, evict
from reconciler.model.marks import UndoRecord
from reconciler.model.pods import Pod

AT_ONCE = 8

T = TypeVar("T")


def _reading(*resources: tuple[str, str]) -> list[Access]:
    return [Access(verb, resource, group) for group, resource in resources for verb in ("list", "watch")]


TO_PLAN = _reading(("", "nodes"), ("", "pods"), ("", "namespaces"), ("policy", "poddisruptionbudgets"))
_TO_SURGE = _reading(("", "services"), ("apps", "deployments"), ("apps", "replicasets"))


class Checked(NamedTuple):
    """What the API server would refuse. Refused surges are recorded with the guards instead."""

    missing: list[Access]  # The drain cannot do without these.
    refused_evictions: dict[str, str]  # The key is the pod's UID.


async def missing_of(client: Client, wanted: Iterable[Access]) -> list[Access]:
    """Those that the user lacks. Raises ApiError."""
    unique = list(dict.fromkeys(wanted))
    answers = await _gather([partial(is_allowed, client, each) for each in unique])
    return [each for each, allowed in zip(unique, answers, strict=True) if not allowed]


async def check(client: Client, accounting: Accounting, plan: DrainPlan, now: float) -> Checked:
    """Ask about the writes of a plan. Raises ApiError."""
    cluster, refused_surges = accounting.cluster, accounting.state.refused_surges
    moved = [each for each in plan.fates if each.action in (Action.SURGE, Action.EVICT)]
    surgeable = [each.pod for each in plan.fates if each.pod.template.system.can_surge]
    open_nodes = [node for node in plan.nodes if node in cluster.nodes and not cluster.nodes[node].cordoned]
    missing = await missing_of(
        client,
        [
            *(Access("patch", "nodes", name=node) for node in open_nodes),
            *(Access("create", "pods/eviction", namespace=each.pod.namespace) for each in moved),
        ],
    )
    to_release = (
        Access(verb, "pods", namespace=pod.namespace) for pod in surgeable for verb in ("patch", "get")
    )
    for access in reversed(await missing_of(client, [*_TO_SURGE, *to_release])):
        for pod in (pod for pod in surgeable if access.namespace in ("", pod.namespace)):
            refused_surges.record(pod.uid, f"you may not {access}", now, math.inf)

    surged = [
        each.pod for each in moved if each.action is Action.SURGE and not refused_surges.of(each.pod.uid, now)
    ]
    for pod, why in zip(
        surged,
        await _gather([partial(_surge_refusal, client, accounting, pod) for pod in surged]),
        strict=True,
    ):
        if why:
            refused_surges.record(pod.uid, why, now)

    forbidden = {each.namespace for each in missing}
    evicted = [each.pod for each in moved if each.pod.namespace not in forbidden]
    refusals = await _gather([partial(_eviction_refusal, client, pod) for pod in evicted])
    return Checked(missing, {pod.uid: why for pod, why in zip(evicted, refusals, strict=True) if why})


async def _surge_refusal(client: Client, accounting: Accounting, pod: Pod) -> str | None:
    """A webhook's refusal of the pod's release, or a quota's of its replacement."""
    target = Target(Surge, pod.name, pod.namespace, pod.uid)
    try:
        raw = await patches.read(client, target)
        if patch := target.patch(raw, partial(release_of, accounting.cluster, pod), UndoRecord(), 0.0):
            await patches.send(client, target, patch, dry_run=True)
    except ApiError as error:
        return f"its release is refused: {error}" if error.is_denial else None
    return await _quota_refusal(client, raw)


async def _quota_refusal(client: Client, pod: Raw) -> str | None:
    """Ask to create a pod like this one. For a user who may not, a full quota shows only during the surge."""
    metadata = pod["metadata"]
    spec = {key: each for key, each in pod["spec"].items() if key not in ("nodeName", "ephemeralContainers")}
    like = {key: metadata[key] for key in ("generateName", "labels", "annotations") if key in metadata}
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": like, "spec": spec}
    path = f"/api/v1/namespaces/{metadata['namespace']}/pods"
    try:
        await client.request("POST", path, query={"dryRun": "All"}, body=body, timeout=WRITE_TIMEOUT)
    except ApiError as error:
        _, found, rest = error.message.partition("exceeded quota")
        if found:
            return f"its replacement would be refused: {found}{rest}"
    return None


async def _eviction_refusal(client: Client, pod: Pod) -> str | None:
    """A refusal that neither a budget nor "try again later" accounts for."""
    await client.throttle()
    reply = await evict(
        client,
        namespace=pod.namespace,
        name=pod.name,
        uid=pod.uid,
        grace_seconds=None,
        reason="a drain is being simulated",
        dry_run=True,
    )
    return reply.message if reply.kind is ReplyKind.REFUSED else None


async def _gather(calls: Sequence[Callable[[], Awaitable[T]]]) -> list[T]:
    """The results of the calls, in order. A few run at once."""
    results: dict[int, T] = {}
    places = iter(range(len(calls)))

    async def work() -> None:
        for place in places:
            results[place] = await calls[place]()

    async with anyio.create_task_group() as tasks:
        for _ in range(AT_ONCE):
            tasks.start_soon(work)
    return [results[place] for place in range(len(calls))]
