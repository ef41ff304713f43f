"""Reads, writes and removes the annotations that pause a controller."""

from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.model.objects import Namespace, Pause
from reconciler.wire.kinds import NAMESPACES
from reconciler.wire.marks import read_pause, write_pause
from reconciler.wire.values import MALFORMED, describe

# A controller starts a move only this many seconds after it began a read that showed no pause, and
# `reconciler pause` waits longer than that. Raising it would break the promise of commands already released.
READ_VALID_FOR = 5.0


async def fetch_namespace(client: Client, name: str) -> Namespace | None:
    """The namespace as it is now, or None if it does not exist. Raises ApiError.

    It is read as a list of one, because the shipped roles may list namespaces but not get them.
    """
    query = {"fieldSelector": f"metadata.name={name}"}
    reply = await client.request("GET", NAMESPACES.path, query=query, timeout=READ_VALID_FOR, throttle=False)
    try:
        return next((NAMESPACES.read(raw) for raw in reply["items"] if NAMESPACES.key(raw) == name), None)
    except MALFORMED as error:
        raise ApiError(0, "BadReply", f"the reply cannot be understood: {describe(error)}") from None


async def fetch_pause(client: Client, namespace: str) -> Pause | None:
    return read_pause((await client.request("GET", f"/api/v1/namespaces/{namespace}"))["metadata"])


async def set_pause(client: Client, namespace: str, pause: Pause | None) -> Pause | None:
    """Replace the namespace's pause, or with None remove it. Returns the old pause."""
    path, before = f"/api/v1/namespaces/{namespace}", await fetch_pause(client, namespace)
    patch = {"metadata": {"annotations": write_pause(pause)}}
    await client.request("PATCH", path, body=patch, content_type="application/merge-patch+json")
    return before


async def shows_controller(client: Client, namespace: str, lease: str) -> bool | None:
    """Whether the namespace has this Lease or its ledger. None if that cannot be read."""
    unread = False
    for path in (
        f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{lease}",
        f"/api/v1/namespaces/{namespace}/configmaps/{lease}-ledger",
    ):
        try:
            await client.request("GET", path)
            return True
        except ApiError as error:
            unread = unread or error.status != 404
    return None if unread else False
