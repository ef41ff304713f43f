"""The ConfigMaps that carry the ledger and the history across restarts and failovers."""

import uuid

import anyio

from reconciler.kube.client import Client, Raw
from reconciler.kube.errors import ApiError

_WRITER = "reconciler.descheduler.io/writer"
_ATTEMPTS = 3
_JSON = "application/json"
# The reply to a write would otherwise repeat the text, which can be large.
_METADATA_ONLY = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1, {_JSON}"


class LedgerConflict(Exception):
    """A write that failed because someone else wrote the ledger since we last loaded or saved it."""


class LedgerForbidden(Exception):
    """A lack of permission to keep the ledger. The message says what would allow it."""


def rules_needed(what: str, namespace: str, *names: str) -> str:
    listed = ", ".join(f'"{name}"' for name in names)
    return (
        f"in namespace {namespace} the {what} needs the RBAC rules "
        '{apiGroups: [""], resources: ["configmaps"], verbs: ["create"]} and '
        f'{{apiGroups: [""], resources: ["configmaps"], resourceNames: [{listed}], verbs: ["get", "update"]}}'
    )


class LedgerStore:
    """The ConfigMap that holds the ledger's text."""

    _what, _section, _key = "ledger", "data", "ledger.json"

    def __init__(self, client: Client, namespace: str, name: str) -> None:
        self._client = client
        self._namespace = namespace
        self._name = name
        self._maps = f"/api/v1/namespaces/{namespace}/configmaps"
        self._writer = str(uuid.uuid4())
        self._known: Raw | None = None
        self._in_doubt = False  # A write of ours may have been applied, though we got no reply.
        self._lock = anyio.Lock()

    async def load(self) -> str | None:
        async with self._lock:
            self._known = await self._read()
            return self._content(self._known)[1]

    async def save(self, text: str) -> None:
        """Write unless someone else has. After an ApiError it is safe to save again."""
        async with self._lock:
            for attempts_left in reversed(range(_ATTEMPTS)):
                try:
                    await self._write(text)
                except ApiError as error:
                    if error.status not in (404, 409) or not attempts_left:
                        raise
                    await self._catch_up()
                else:
                    return

    async def _write(self, text: str) -> None:
        known = self._known or {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self._name}}
        annotations = {**known["metadata"].get("annotations", {}), _WRITER: self._writer}
        body = {
            **known,
            "metadata": {**known["metadata"], "annotations": annotations},
            self._section: {**known.get(self._section, {}), self._key: text},
        }
        method, path = ("PUT", f"{self._maps}/{self._name}") if self._known else ("POST", self._maps)
        was_in_doubt, self._in_doubt = self._in_doubt, True  # The request may be cancelled.
        try:
            reply = await self._request(method, path, body, _METADATA_ONLY)
        except ApiError as error:
            self._in_doubt = was_in_doubt or error.maybe_applied
            if method == "POST" and error.status == 404:
                raise LedgerForbidden(
                    f"the {self._what}'s namespace {self._namespace} does not exist"
                ) from None
            raise
        self._known, self._in_doubt = {**body, "metadata": reply["metadata"]}, False

    async def _catch_up(self) -> None:
        """Read the ConfigMap again. Raises LedgerConflict if someone else has written its text."""
        current = await self._read()
        ours = self._in_doubt and self._content(current)[0] == self._writer
        if current and not ours and self._content(current) != self._content(self._known):
            raise LedgerConflict(f"someone else wrote the ConfigMap {self._namespace}/{self._name}")
        self._known = current

    async def _read(self) -> Raw | None:
        try:
            return await self._request("GET", f"{self._maps}/{self._name}")
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def _request(self, method: str, path: str, body: Raw | None = None, accept: str = _JSON) -> Raw:
        try:
            return await self._client.request(method, path, body=body, throttle=False, accept=accept)
        except ApiError as error:
            if error.status != 403:
                raise
            needs = rules_needed(self._what, self._namespace, self._name)
            raise LedgerForbidden(f"{error.message}; {needs}") from None

    def _content(self, config_map: Raw | None) -> tuple[str | None, str | None]:
        """Who wrote it, and its text."""
        if config_map is None:
            return None, None
        writer = config_map["metadata"].get("annotations", {}).get(_WRITER)
        return writer, config_map.get(self._section, {}).get(self._key)


class HistoryStore(LedgerStore):
    """The ConfigMap that holds the history, as base64."""

    _what, _section, _key = "history", "binaryData", "history.json.gz"
