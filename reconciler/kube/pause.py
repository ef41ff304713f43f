"""Writes and removes the annotations that pause a controller."""

from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.model.objects import Pause
from reconciler.wire.marks import read_pause, write_pause


async def set_pause(client: Client, namespace: str, pause: Pause | None) -> Pause | None:
    """Replace the namespace's pause, or with None remove it. Returns the old pause."""
    path = f"/api/v1/namespaces/{namespace}"
    before = read_pause((await client.request("GET", path))["metadata"])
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
