"""Ask the API server to evict one pod, and say what its answer means."""

import enum
from collections.abc import Callable
from dataclasses import dataclass

from reconciler.kube.client import WRITE_TIMEOUT, Client, Raw
from reconciler.kube.errors import ApiError, Withdrawn
from reconciler.model.systems import SYSTEMS


class ReplyKind(enum.StrEnum):
    """The meaning of the server's answer to an eviction."""

    ACCEPTED = "accepted"
    GONE = "gone"  # The pod is gone, or another has its name.
    BUDGET = "budget"
    EVACUATING = "evacuating"  # A webhook refused, and its operator moves or restarts the pod instead.
    THROTTLED = "throttled"
    REFUSED = "refused"  # The pod was surely not evicted.
    UNKNOWN = "unknown"  # The pod may have been evicted.
    WITHDRAWN = "withdrawn"  # The request was not sent, because `only_if` failed.


@dataclass(frozen=True)
class Reply:
    """The server's answer to an eviction."""

    kind: ReplyKind
    message: str = ""
    retry_after: float | None = None


async def evict(
    client: Client,
    *,
    namespace: str,
    name: str,
    uid: str,
    grace_seconds: int | None,
    reason: str,
    only_if: Callable[[], bool] | None = None,
    version: str | None = None,
    dry_run: bool = False,
) -> Reply:
    """Send one eviction, unthrottled. `reason` is the whole text of the annotation of that name.

    With `version`, the server refuses it if the pod's resourceVersion is another.
    """
    options: Raw = {"preconditions": {"uid": uid}}
    if version:
        options["preconditions"]["resourceVersion"] = version
    if grace_seconds is not None:
        options["gracePeriodSeconds"] = grace_seconds
    if dry_run:
        options["dryRun"] = ["All"]
    annotations = {"requested-by": "sigs.k8s.io/descheduler", "reason": reason}
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name, "annotations": annotations},
        "deleteOptions": options,
    }
    path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
    query = {"dryRun": "All"} if dry_run else None  # Some webhooks do not read the body's option.
    try:
        await client.request(
            "POST", path, query=query, body=body, timeout=WRITE_TIMEOUT, throttle=False, only_if=only_if
        )
    except Withdrawn:
        return Reply(ReplyKind.WITHDRAWN)
    except ApiError as error:
        return Reply(_kind_of(error), error.message, error.retry_after)
    return Reply(ReplyKind.ACCEPTED)


def _kind_of(error: ApiError) -> ReplyKind:
    status, message = error.status, error.message
    if any(each.takes_over and each.takes_over in message for each in SYSTEMS):
        return ReplyKind.EVACUATING
    if (
        "DisruptionBudget" in error.causes
        or (status == 500 and "more than one PodDisruptionBudget" in message)
        or (status == 403 and message.startswith("poddisruptionbudget"))
    ):
        return ReplyKind.BUDGET
    if error.reason == "NotFound" or (status == 409 and "UID in" in message):
        return ReplyKind.GONE
    if status in (409, 429):  # Any other conflict is a lost race to update the budget or the pod.
        return ReplyKind.THROTTLED
    return ReplyKind.UNKNOWN if error.maybe_applied else ReplyKind.REFUSED
