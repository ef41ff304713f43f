"""Undoes any write of a move. A released pod is put back in such a way that no third pod is deleted."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import anyio

from reconciler.cluster.released import SURPLUS_GOES_WITHIN
from reconciler.disruption.steps.base import Target
from reconciler.disruption.steps.surge import Surge
from reconciler.disruption.steps.victim_mark import VictimMark
from reconciler.disruption.surplus import Surplus, surplus_after_put_back, wants_to_stay
from reconciler.engine.options import EngineOptions
from reconciler.guards.windows import is_open
from reconciler.kube import patches, replica_sets
from reconciler.kube.client import Client, Raw
from reconciler.kube.errors import ApiError, Withdrawn
from reconciler.kube.evictions import ReplyKind, evict
from reconciler.kube.pause import fetch_namespace
from reconciler.model.marks import UndoRecord
from reconciler.model.pods import Pod
from reconciler.model.systems import DEPLOYMENT, REPLICA_SET
from reconciler.wire.marks import read_undo_record
from reconciler.wire.objects import read_node
from reconciler.wire.pods import read_pod
from reconciler.wire.released import owner_reference, released_hash, replica_set_name

_ROUNDS = 6
_READING_VALID_FOR = 5.0  # A patch that has not left by then, as after a freeze, is worked out again.
_LOOK_EVERY = 0.2
_RECREATED_WITHIN = 5.0  # A Deployment whose ReplicaSet was deleted has made another within this long.

MayUndo = Callable[[UndoRecord], bool]


class Undone(NamedTuple):
    """A write that is gone."""

    record: UndoRecord
    evicted_because: str = ""  # If this is set, the released pod was evicted and not put back.
    is_copy: bool = False  # The pod was copied from a released one, and has only lost our marks.
    is_gone: bool = False  # Nothing was undone, since the released pod has been deleted or is terminating.


class NotYet(ApiError):
    """A write that must stay for now, since undoing it would cost a third pod."""

    def __init__(self, why: str) -> None:
        super().__init__(0, "", why)


async def undo(
    client: Client, target: Target, may_undo: MayUndo, may_evict: Callable[[], bool]
) -> Undone | None:
    """Undo a write, if there is one. Raises ApiError."""
    try:
        if target.kind is Surge:
            return await _put_back(client, target, may_undo, may_evict)
        if target.kind is VictimMark and await replica_sets.is_in_surplus(
            client, await patches.read(client, target)
        ):
            raise NotYet("its ReplicaSet has yet to delete it")
        record = await patches.undo(client, target, may_undo)
    except ApiError as error:
        if error.reason != "NotFound":
            raise
        return Undone(UndoRecord(), is_gone=True) if target.kind is Surge else None
    return Undone(record) if record else None


async def _put_back(
    client: Client, target: Target, may_undo: MayUndo, may_evict: Callable[[], bool]
) -> Undone | None:
    refused_marks: set[str] = set()
    is_early = _for_a_while(_RECREATED_WITHIN)
    for _ in range(_ROUNDS):
        raw = await patches.read(client, target)
        while target.undo_patch(raw, may_undo) and is_early() and await _awaits_replica_set(client, raw):
            await anyio.sleep(_LOOK_EVERY)
            raw = await patches.read(client, target)
        if raw["metadata"].get("deletionTimestamp"):
            return Undone(UndoRecord(), is_gone=True)
        if not (patch := target.undo_patch(raw, may_undo)):
            return None
        record, released = read_undo_record(raw["metadata"]), read_pod(raw)
        is_fresh = _for_a_while(_READING_VALID_FOR)
        surplus, obstacle = await _surplus(client, raw)
        if not may_undo(record):
            return None
        third = surplus.third
        if (
            third
            and third.template.marks.named_victim
            and await undo(client, _mark_on(third), may_undo, may_evict)
        ):
            continue  # An earlier put-back had left its mark on that pod.
        if obstacle:
            if not (surplus.has_stand_in and await _consents(client, released, record) and may_evict()):
                raise NotYet(obstacle)
            if await _evict(client, raw, obstacle, is_fresh):
                return Undone(record, obstacle)
            continue
        victim = surplus.victim if surplus.victim and surplus.victim.uid not in refused_marks else None
        try:
            if victim and victim.uid == released.uid:
                # The record stays, since it now covers the mark.
                patch = [*(Surge.undo_operations(raw) or ()), *(VictimMark.operations(raw) or ())]
            elif victim and not victim.template.marks.named_victim:
                await patches.write(client, _mark_on(victim), VictimMark.operations, record, 0.0, is_fresh)
                continue  # A webhook may have made that slow, so everything is read again.
            await patches.send(client, target, patch, is_fresh)
        except Withdrawn:
            continue
        except ApiError as error:
            if victim and error.is_denial and not surplus.needs_mark:
                refused_marks.add(victim.uid)
            elif not (patches.is_conflict(error) or error.reason == "NotFound"):
                raise
            continue
        if victim:
            await _remove_mark(client, _mark_on(victim))
        return Undone(record, is_copy=not replica_set_name(raw["metadata"]))
    raise NotYet("it, or the other pods of its ReplicaSet, kept changing")


async def _surplus(client: Client, raw: Raw) -> tuple[Surplus, str]:
    """What a put-back would lead to, and why it must not be made, if it must not."""
    metadata = raw["metadata"]
    namespace, name = metadata["namespace"], replica_set_name(metadata)
    owner = owner_reference(metadata, REPLICA_SET.kind)
    replica_set = await replica_sets.find_live(client, namespace, name) if name else None
    if replica_set and (not owner or owner["uid"] == replica_set["metadata"]["uid"]):
        others = await replica_sets.pods_of(client, replica_set, released_hash(metadata))
        surplus = surplus_after_put_back(raw, others, replica_set["spec"]["replicas"])
        if surplus.third:
            return surplus, f"its ReplicaSet would delete {surplus.third.name}, and not the replacement"
        return surplus, ""
    deployment = owner_reference(metadata, DEPLOYMENT.kind)
    if deployment and not owner:
        is_whole = await replica_sets.has_all_replicas(client, namespace, deployment["uid"])
        return Surplus(None, has_stand_in=is_whole), "its ReplicaSet is gone, and nothing would adopt it"
    if deployment and replica_sets.is_orphaning(await replica_sets.find(client, namespace, name)):
        # The next ReplicaSet would adopt one pod too many, and might delete any of them.
        return Surplus(None), "its ReplicaSet is being deleted, and its Deployment has yet to make another"
    # It shares the fate of its siblings: the garbage collector deletes it, or it stays as an orphan.
    return Surplus(None), ""


async def _awaits_replica_set(client: Client, raw: Raw) -> bool:
    """Whether the pod outlives its ReplicaSet, and its Deployment may be about to make that again."""
    metadata = raw["metadata"]
    namespace, deployment = metadata["namespace"], owner_reference(metadata, DEPLOYMENT.kind)
    if not deployment:
        return False
    if found := await replica_sets.find(client, namespace, replica_set_name(metadata)):
        return replica_sets.is_orphaning(found)
    if owner_reference(metadata, REPLICA_SET.kind):
        return False
    return not await replica_sets.has_all_replicas(client, namespace, deployment["uid"])


async def _consents(client: Client, released: Pod, record: UndoRecord) -> bool:
    """Whether it can be seen that no mark, window or pause forbids the pod's eviction."""
    now = client.server_now() or time.time()
    # The author's Lease is in the first of these. A drain has none, and looks in the second by default.
    pausing = {record.by.partition("/")[0], EngineOptions.lease_namespace} - {""}
    try:
        namespace = await fetch_namespace(client, released.namespace)
        listed = client.list_all("/api/v1/nodes", {"fieldSelector": f"metadata.name={released.node}"})
        nodes = [read_node(each) async for each in listed]
        homes = [await fetch_namespace(client, name) for name in pausing]
    except ApiError:
        return False
    if (
        not namespace
        or namespace.opted_out
        or any(node.opted_out for node in nodes)
        or wants_to_stay(released)
    ):
        return False
    is_paused = any(home and home.pause and home.pause.in_force(now) for home in homes)
    return not is_paused and is_open(namespace.window, now) and is_open(released.template.marks.window, now)


async def _evict(client: Client, raw: Raw, why: str, only_if: Callable[[], bool]) -> bool:
    """Evict the released pod. False if the request was not sent, or found no such pod."""
    metadata = raw["metadata"]
    reply = await evict(
        client,
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        grace_seconds=None,
        reason=f"it has been replaced, and cannot be put back: {why}",
        only_if=only_if,
        version=metadata["resourceVersion"],
    )
    if reply.kind not in (ReplyKind.ACCEPTED, ReplyKind.WITHDRAWN, ReplyKind.GONE):
        raise NotYet(f"{why}; and its eviction failed: {reply.message}")
    return reply.kind is ReplyKind.ACCEPTED


async def _remove_mark(client: Client, mark: Target) -> None:
    """Wait for the ReplicaSet to act, and unmark the pod if it stays. What fails is found as a leftover."""
    with suppress(ApiError):
        is_early = _for_a_while(SURPLUS_GOES_WITHIN)
        while await replica_sets.is_in_surplus(client, await patches.read(client, mark)):
            if not is_early():
                return
            await anyio.sleep(_LOOK_EVERY)
        await patches.undo(client, mark, lambda record: True)


def _mark_on(pod: Pod) -> Target:
    return Target(VictimMark, pod.name, pod.namespace, pod.uid)


def _for_a_while(seconds: float) -> Callable[[], bool]:
    """A function that is true for this long from now."""
    end = time.monotonic() + seconds
    return lambda: time.monotonic() < end
