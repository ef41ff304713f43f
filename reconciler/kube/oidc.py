"""The `oidc` auth-provider: an id-token in the kubeconfig, refreshed at its issuer."""

import asyncio
import base64
import os
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import aiohttp
import anyio
import orjson
import structlog
import yaml
from pydantic import ConfigDict

from reconciler.kube.kubeconfig import Base64, Entry, User, data_or_file, read_document
from reconciler.kube.proxies import proxy_for
from reconciler.kube.tls import Tls
from reconciler.wire.documents import YamlReader, decode

log = structlog.get_logger()

MARGIN_SECONDS = 10.0
_REQUEST_SECONDS = 10.0
_TEXT = "tag:yaml.org,2002:str"
# Only these are shown: anything else in a refusal may repeat what we sent.
_OAUTH_ERRORS = (
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
)


class _Settings(Entry):
    """The provider's `config`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    idp_issuer_url: str = ""
    client_id: str = ""
    client_secret: str = ""
    idp_certificate_authority: Path | None = None
    idp_certificate_authority_data: Base64 | None = None
    id_token: str = ""
    refresh_token: str = ""


class OidcLogin:
    """A user's login, which is shared with kubectl through the kubeconfig.

    An issuer may accept each refresh token only once. So none is spent unless the next can be saved.
    """

    def __init__(self, config: dict[str, Any], user: str, file: Path) -> None:
        self._user, self._file = user, file
        self._settings = self._in_file = _Settings.read(config, f'the oidc config of user "{user}"')

    async def token(self) -> tuple[str, float]:
        """An id-token, and the epoch at which it expires. Raises ValueError."""
        if self._is_expired():
            self._take_newer_login()
        if self._is_expired():
            refresh = asyncio.create_task(self._refresh())
            try:
                await asyncio.shield(refresh)
            finally:
                with anyio.CancelScope(shield=True):  # Stopping halfway would lose the new refresh token.
                    await asyncio.gather(refresh, return_exceptions=True)
        return self._settings.id_token, _expiry(self._settings.id_token)

    def _is_expired(self) -> bool:
        token = self._settings.id_token
        return not token or _expiry(token) <= time.time() + MARGIN_SECONDS

    def _take_newer_login(self) -> None:
        """Read the login again. kubectl or another replica may have spent the refresh token that we hold."""
        entries = read_document(self._file).get("users") or ()
        raw = next((entry.get("user") for entry in entries if entry["name"] == self._user), None)
        provider = User.read(raw or {}, f'user "{self._user}"').auth_provider
        if not provider:
            raise ValueError(f'the oidc login of user "{self._user}" is no longer in {self._file}')
        in_file = _Settings.read(provider.config, f'the oidc config of user "{self._user}"')
        if in_file != self._in_file:
            self._settings = self._in_file = in_file

    async def _refresh(self) -> None:
        settings = self._settings
        if not settings.refresh_token:
            raise ValueError("the OIDC id-token is missing or expired, with no refresh-token; log in again")
        if not (settings.idp_issuer_url and settings.client_id):
            raise ValueError(
                "the OIDC id-token has expired, and a refresh needs idp-issuer-url and client-id"
            )
        if not os.access(self._file, os.W_OK):
            raise ValueError(
                f"the OIDC id-token is missing or expired, and a new login could not be saved in"
                f" {self._file}; make that file writable, or use a service account or an exec plugin"
            )
        reply = await _ask_issuer(settings)
        fresh = {key: reply[key] for key in ("id_token", "refresh_token") if _is_text(reply.get(key))}
        self._settings = settings.model_copy(update=fresh)
        try:
            _save(self._file, self._user, {key.replace("_", "-"): token for key, token in fresh.items()})
        except (OSError, LookupError, ValueError, yaml.YAMLError) as error:
            log.warning(
                "Cannot save the refreshed OIDC login; log in again once this process has ended",
                kubeconfig=str(self._file),
                error=error.strerror if isinstance(error, OSError) else "the file has changed",
            )
        if "id_token" not in fresh:
            raise ValueError("the OIDC issuer gave no id_token; log in again, with the scope openid")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value)


def _expiry(token: str) -> float:
    try:
        _, claims, _ = token.split(".")
        return float(orjson.loads(base64.urlsafe_b64decode(f"{claims}==")).get("exp") or 0)
    except (AttributeError, TypeError, ValueError):
        raise ValueError("the OIDC id-token is not a JWT") from None


async def _ask_issuer(settings: _Settings) -> dict[str, Any]:
    authority = data_or_file(settings.idp_certificate_authority_data, settings.idp_certificate_authority)
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=Tls(authority).context()),
        timeout=aiohttp.ClientTimeout(total=_REQUEST_SECONDS),
    ) as http:
        discovery = f"{settings.idp_issuer_url.removesuffix('/')}/.well-known/openid-configuration"
        status, reply = await _call(http, "GET", discovery, "idp-issuer-url")
        endpoint: Any = reply.get("token_endpoint")
        if status != 200 or not _is_text(endpoint):
            raise ValueError(f"the OIDC issuer names no token_endpoint (HTTP {status}); check idp-issuer-url")

        # Some issuers take the client's identity only in the header, and some only in the form.
        grant = {"grant_type": "refresh_token", "refresh_token": settings.refresh_token}
        pair = f"{quote_plus(settings.client_id)}:{quote_plus(settings.client_secret)}"
        header = {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
        client = {"client_id": settings.client_id, "client_secret": settings.client_secret}
        for headers, form in ((header, grant), ({}, grant | {k: v for k, v in client.items() if v})):
            status, reply = await _call(http, "POST", endpoint, "token_endpoint", headers=headers, data=form)
            if status == 200 and "error" not in reply:
                return reply
    cause = f", {reply['error']}" if reply.get("error") in _OAUTH_ERRORS else ""
    advice = "" if status >= 500 else "; log in again"
    raise ValueError(f"the OIDC issuer did not refresh the login (HTTP {status}{cause}){advice}")


async def _call(
    http: aiohttp.ClientSession, method: str, url: str, setting: str, **options: Any
) -> tuple[int, dict[str, Any]]:
    if not url.lower().startswith("https://"):
        raise ValueError(f"the OIDC {setting} is not an https URL, so the refresh-token is not sent")
    try:
        async with http.request(method, url, proxy=proxy_for(url), allow_redirects=False, **options) as reply:
            body = await reply.read()
    except aiohttp.ClientConnectorCertificateError as error:
        raise ValueError(
            f"TLS with the OIDC issuer failed: {error.certificate_error}; check idp-certificate-authority"
        ) from None
    except aiohttp.ClientConnectorError as error:
        raise ValueError(f"cannot reach the OIDC issuer: {error}") from None
    except (aiohttp.ClientError, OSError) as error:  # Their text may show a proxy's password.
        raise ValueError(f"cannot reach the OIDC issuer: {type(error).__name__}") from None
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        document = None
    return reply.status, document if isinstance(document, dict) else {}


def _save(file: Path, user: str, tokens: dict[str, str]) -> None:
    """Write the tokens into the kubeconfig.

    It edits the YAML's nodes, since loading and dumping would unquote strings that Go then reads as numbers.
    """
    # The file is rewritten in place, as by kubectl, so that links, mounts, owner and mode stay.
    with file.open("r+b") as stream:
        root, *others = YamlReader(decode(stream.read())).documents()
        entries = [each for each in _child(root, "users").value if _child(each, "name").value == user]
        config = _child(_child(_child(entries[0], "user"), "auth-provider"), "config")
        config.value = [(key, value) for key, value in config.value if key.value not in tokens]
        config.value += [tuple(yaml.ScalarNode(_TEXT, t, style='"') for t in pair) for pair in tokens.items()]
        content = yaml.serialize_all([root, *others], width=1 << 30, allow_unicode=True).encode()
        stream.seek(0)
        stream.write(content)
        stream.truncate()


def _child(node: yaml.Node | None, key: str) -> Any:
    if not isinstance(node, yaml.MappingNode):
        raise KeyError(key)
    yaml.constructor.SafeConstructor().flatten_mapping(node)  # It may come from `<<: *anchor`.
    return {name.value: value for name, value in node.value}[key]
