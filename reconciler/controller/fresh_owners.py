"""Reads a pod's owners directly, while their watch is not current."""

from collections.abc import Iterable

from reconciler.cluster.store import Store
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.listing import Part
from reconciler.wire.kinds import KINDS
from reconciler.wire.values import MALFORMED, describe

READ_SECONDS = 4.0


async def read_owners(client: Client, store: Store, keys: Iterable[str]) -> str | None:
    """Have the store show these owners as they are now. Returns what failed."""
    for key in keys:
        namespace, kind_name, name = key.split("/", 2)
        kind, query = KINDS[kind_name], {"fieldSelector": f"metadata.name={name}"}
        try:
            reply = await client.request(
                "GET", Part(namespace).path(kind), query=query, timeout=READ_SECONDS, throttle=False
            )
            record = next(map(kind.read, reply.get("items") or ()), None)
        except (ApiError, *MALFORMED) as error:
            return f"its owner {key}: {describe(error)}"
        store.workloads[kind_name].note_read(key, record)
    return None
