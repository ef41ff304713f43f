"""Tell a DeschedulingPolicy's author whether it was accepted."""

from collections.abc import Mapping
from typing import Any

from reconciler.kube.client import Client, Raw
from reconciler.kube.errors import ApiError
from reconciler.kube.times import second_time
from reconciler.wire.kinds import POLICIES

_LONGEST_MESSAGE = 4096


async def write_status(
    client: Client, raw_policy: Mapping[str, Any], accepted: bool, reason: str, message: str, now: float
) -> None:
    """Set the Accepted condition. Raises ApiError, unless the policy has gone or changed meanwhile."""
    metadata = raw_policy["metadata"]
    conditions = (raw_policy.get("status") or {}).get("conditions") or []
    old: Raw = next((condition for condition in conditions if condition.get("type") == "Accepted"), {})
    new = {
        "type": "Accepted",
        "status": "True" if accepted else "False",
        "reason": reason,
        "message": message[:_LONGEST_MESSAGE],
        "observedGeneration": metadata.get("generation", 0),
    }
    if new.items() <= old.items():
        return
    since = old.get("lastTransitionTime") if old.get("status") == new["status"] else None
    new["lastTransitionTime"] = since or second_time(now)
    root = POLICIES.path.removesuffix(POLICIES.plural)
    path = f"{root}namespaces/{metadata['namespace']}/{POLICIES.plural}/{metadata['name']}/status"
    patch = {
        # A verdict on one version must not land on another, whose own event is on its way.
        "metadata": {"resourceVersion": metadata["resourceVersion"]},
        "status": {"conditions": [*(condition for condition in conditions if condition is not old), new]},
    }
    try:
        await client.request("PATCH", path, body=patch, content_type="application/merge-patch+json")
    except ApiError as error:
        if error.status not in (404, 409):
            raise
