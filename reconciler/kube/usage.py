"""Real usage from metrics-server, as the quantities that it reports."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.model.durations import parse_duration

_API = "/apis/metrics.k8s.io/v1beta1"


class UsageError(Exception):
    """A failure to read usage. The message says why."""


class RawSample(NamedTuple):
    """A node's usage at one time, as quantities that are not parsed yet."""

    at: float
    usage: dict[str, str]
    window: float = 0.0  # Its CPU is the mean over this many seconds before `at`.


async def node_usage(client: Client) -> dict[str, RawSample]:
    """Each node's latest sample. One without a readable time is left out, as its age is unknown."""
    samples = {}
    with _as_usage_errors("nodes"):
        for item in (await client.request("GET", f"{_API}/nodes"))["items"] or ():
            try:
                at = datetime.fromisoformat(item["timestamp"]).timestamp()
                window = parse_duration(item.get("window") or "0")
                samples[item["metadata"]["name"]] = RawSample(at, dict(item["usage"]), window)
            except (KeyError, TypeError, ValueError):
                continue
    return samples


async def pod_usage(client: Client, namespace: str | None) -> dict[tuple[str, str], list[dict[str, str]]]:
    """The usage of each container, by the pod's namespace and name."""
    path = f"{_API}/namespaces/{namespace}/pods" if namespace else f"{_API}/pods"
    with _as_usage_errors("pods"):
        return {
            (item["metadata"]["namespace"], item["metadata"]["name"]): [
                container.get("usage") or {} for container in item.get("containers") or ()
            ]
            for item in (await client.request("GET", path))["items"] or ()
        }


@contextmanager
def _as_usage_errors(plural: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status == 403:
            rule = f'{{apiGroups: ["metrics.k8s.io"], resources: ["{plural}"], verbs: ["list"]}}'
            raise UsageError(f"not allowed to read the usage of {plural}; add the RBAC rule {rule}") from None
        if error.status == 404:
            raise UsageError(
                "the cluster does not serve metrics.k8s.io; is metrics-server installed?"
            ) from None
        raise UsageError(f"cannot read the usage of {plural} from metrics.k8s.io: {error}") from None
    except (AttributeError, KeyError, TypeError):
        raise UsageError(f"metrics.k8s.io did not answer with a list of {plural}") from None
