"""Asks the API server what we may do."""

from typing import NamedTuple

from reconciler.kube.client import Client

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Access(NamedTuple):
    """A kind of request. With no namespace it is for all, and with no name for any object."""

    verb: str
    resource: str  # It may have a subresource, as in `pods/eviction`.
    group: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        words = [self.verb, f"{self.resource}.{self.group}" if self.group else self.resource, self.name]
        return " ".join(filter(None, words)) + (
            f" in the namespace {self.namespace}" if self.namespace else ""
        )


async def is_allowed(client: Client, access: Access) -> bool:
    """Raises ApiError."""
    resource, _, subresource = access.resource.partition("/")
    attributes = {**access._asdict(), "resource": resource, "subresource": subresource}
    review = await client.request(
        "POST", _REVIEWS, body={"spec": {"resourceAttributes": attributes}}, timeout=4
    )
    return bool(review["status"]["allowed"])
