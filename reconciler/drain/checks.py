"""Asks the API server beforehand what it would refuse a drain. None of these requests changes anything."""

import math
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import anyio

from reconciler.disruption.accounting import Accounting
from reconciler.disruption.steps.base import Target
from reconciler.disruption.steps.json_patch import Patch
from reconciler.disruption.steps.surge import Surge, release_of
from reconciler.drain.plan import Action, DrainPlan, Fate, Refusal
from reconciler.guards.refused_surges import is_full_quota
from reconciler.kube import patches
from reconciler.kube.access import Access, is_allowed
from reconciler.kube.client import WRITE_TIMEOUT, Client, Raw
from reconciler.kube.errors import ApiError
from reconciler.kube.evictions import Reply, ReplyKind, evict
from reconciler.model.marks import UndoRecord
from reconciler.model.pods import Pod

AT_ONCE = 8
_CREATION_REFUSED = re.compile(
    r"(exceeded quota|failed quota|violates PodSecurity|error looking up service account).*"
)

T = TypeVar("T")


def _reading(*resources: tuple[str, str]) -> list[Access]:
    return [Access(verb, resource, group) for group, resource in resources for verb in ("list", "watch")]


TO_PLAN = _reading(("", "nodes"), ("", "pods"), ("", "namespaces"), ("policy", "poddisruptionbudgets"))
_TO_SURGE = _reading(("", "services"), ("apps", "deployments"), ("apps", "replicasets"))


class Checked(NamedTuple):
    """What the API server would refuse. Refused surges are recorded with the guards instead."""

    missing: list[Access]  # The drain cannot do without these.
    refusals: dict[str, Refusal]  # The key is the pod's UID.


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
    lacking = await missing_of(client, [*_TO_SURGE, *to_release])
    for pod in surgeable:
        if words := [str(each) for each in lacking if each.namespace in ("", pod.namespace)]:
            refused_surges.record(pod.uid, f"you may not {', or '.join(words)}", now, math.inf)

    forbidden = {each.namespace for each in missing}
    asked = [each for each in moved if each.pod.namespace not in forbidden]
    refusals = await _gather([partial(_refusal, client, accounting, each, now) for each in asked])
    return Checked(missing, {fate.pod.uid: each for fate, each in zip(asked, refusals, strict=True) if each})


async def _refusal(client: Client, accounting: Accounting, fate: Fate, now: float) -> Refusal | None:
    """What keeps the pod from going, or from being replaced. What only prevents its surge is recorded."""
    pod, refused_surges = fate.pod, accounting.state.refused_surges
    reply = await _try_eviction(client, pod)
    if reply.kind is ReplyKind.REFUSED:
        return Refusal(f"its eviction is refused: {reply.message}")
    is_put_off = reply.kind is ReplyKind.THROTTLED and "admission webhook" in reply.message
    later = Refusal(f"its eviction is refused for now: {reply.message}", for_now=True) if is_put_off else None
    if not pod.template.controlled:
        return later
    target = Target(Surge, pod.name, pod.namespace, pod.uid)
    try:
        raw = await patches.read(client, target)
    except ApiError:
        return later
    why = await _creation_refusal(client, raw)
    if why and not is_full_quota(why):
        return Refusal(f"its replacement would be refused: {why}")
    if fate.action is Action.SURGE and not refused_surges.of(pod.uid, now):
        patch = target.patch(raw, partial(release_of, accounting.cluster, pod), UndoRecord(), 0.0)
        if why:
            refused_surges.record(pod.uid, f"its replacement would be refused: {why}", now)
        elif patch and (why := await _patch_refusal(client, target, patch)):
            refused_surges.record(pod.uid, f"its release is refused: {why}", now)
    return later


async def _patch_refusal(client: Client, target: Target, patch: Patch) -> str | None:
    try:
        await patches.send(client, target, patch, dry_run=True)
    except ApiError as error:
        if error.is_denial or error.status == 403 or "failed calling webhook" in error.message:
            return str(error)
    return None


async def _creation_refusal(client: Client, pod: Raw) -> str | None:
    """Ask to create a pod like this one. It is None if the user may not.

    A webhook's denial does not count. It may be about who asks, or about what was added to the pod before.
    """
    metadata = pod["metadata"]
    spec = {key: each for key, each in pod["spec"].items() if key not in ("nodeName", "ephemeralContainers")}
    like = {key: metadata[key] for key in ("labels", "annotations") if key in metadata}
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": like | {"generateName": "drain-"}, "spec": spec}
    path = f"/api/v1/namespaces/{metadata['namespace']}/pods"
    try:
        await client.request("POST", path, query={"dryRun": "All"}, body=body, timeout=WRITE_TIMEOUT)
    except ApiError as error:
        if not error.is_denial and (found := _CREATION_REFUSED.search(error.message)):
            return found[0]
    return None


async def _try_eviction(client: Client, pod: Pod) -> Reply:
    await client.throttle()
    return await evict(
        client,
        namespace=pod.namespace,
        name=pod.name,
        uid=pod.uid,
        grace_seconds=None,
        reason="a drain is being simulated",
        dry_run=True,
    )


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
