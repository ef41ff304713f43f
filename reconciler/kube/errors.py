"""What can go wrong between this program and the API server."""

from collections.abc import Mapping

import orjson
from google.protobuf.message import DecodeError

from reconciler.model.errors import UserError
from reconciler.wire.protobuf.framing import MAGIC, read_status
from reconciler.wire.values import MALFORMED


class ConnectError(UserError):
    """The program cannot work with this cluster. The message says why, and holds no credential."""


class Withdrawn(Exception):
    """The request was no longer wanted when it was about to leave, so it had no effect."""


class ApiError(Exception):
    """A failed request. `status` is the HTTP status, or 0 when no usable reply came."""

    def __init__(
        self,
        status: int,
        reason: str,
        message: str,
        *,
        causes: tuple[str, ...] = (),
        retry_after: float | None = None,
        maybe_applied: bool = False,
    ) -> None:
        super().__init__(f"{message} (HTTP {status})" if status else message)
        self.status = status
        self.reason = reason
        self.message = message
        self.causes = causes  # Each is the `reason` of a cause, such as "DisruptionBudget".
        self.retry_after = retry_after
        self.maybe_applied = maybe_applied  # It is False when the request surely had no effect.

    @property
    def is_denial(self) -> bool:
        """Whether an admission webhook or policy has refused the request. Either can pick any status."""
        is_webhook = "admission webhook" in self.message and "denied the request" in self.message
        return is_webhook or "ValidatingAdmissionPolicy" in self.message

    @property
    def transient(self) -> bool:
        return self.status in (0, 429) or self.status >= 500


def error_from_reply(code: int, headers: Mapping[str, str], body: bytes) -> ApiError:
    """Read an error reply: a Status, or plain text when it comes from throttling or a proxy."""
    try:
        status = read_status(body) if body.startswith(MAGIC) else orjson.loads(body)
    except (orjson.JSONDecodeError, DecodeError):
        status = None
    if not isinstance(status, dict) or status.get("kind") != "Status":
        status = {"message": " ".join(body[:300].decode(errors="replace").split())}
    try:
        details = status.get("details") or {}
        causes = tuple(cause.get("reason", "") for cause in details.get("causes") or ())
        retry_after = float(details.get("retryAfterSeconds") or 0) or None
    except MALFORMED:
        causes, retry_after = (), None
    wait = headers.get("Retry-After", "")
    return ApiError(
        code,
        status.get("reason") or "",
        status.get("message") or "the server gave no reason",
        causes=causes,
        retry_after=float(wait) if wait.isdecimal() else retry_after,
        maybe_applied=code >= 500,
    )
