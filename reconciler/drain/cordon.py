"""Cordons all the nodes of a drain, or none."""

from collections.abc import Iterable

from reconciler.kube.client import WRITE_TIMEOUT, Client
from reconciler.kube.errors import ApiError, ConnectError


async def cordon(client: Client, nodes: Iterable[str]) -> None:
    """Cordon these open nodes. If one cannot be, uncordon the others and raise ConnectError."""
    done: list[str] = []
    for node in nodes:
        try:
            await _set_unschedulable(client, node, True)
        except ApiError as error:
            left = await _uncordon(client, [*done, node] if error.maybe_applied else done)
            outcome = (
                f"these may still be cordoned: {', '.join(left)}" if left else "nothing has been changed"
            )
            raise ConnectError(f"cannot cordon {node}: {error}; {outcome}") from None
        done.append(node)


async def _uncordon(client: Client, nodes: list[str]) -> list[str]:
    """Returns the nodes for which it failed."""
    left = []
    for node in nodes:
        try:
            await _set_unschedulable(client, node, None)
        except ApiError:
            left.append(node)
    return left


async def _set_unschedulable(client: Client, node: str, value: bool | None) -> None:
    await client.request(
        "PATCH",
        f"/api/v1/nodes/{node}",
        body={"spec": {"unschedulable": value}},
        content_type="application/merge-patch+json",
        timeout=WRITE_TIMEOUT,
    )
